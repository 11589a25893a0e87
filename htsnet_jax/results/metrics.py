"""Frame-level metrics. Scores are never rescaled per video."""

from collections.abc import Iterable, Mapping, Sequence
from importlib import import_module
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Real

from htsnet_jax.datasets.benchmarks import ANOMALOUS
from htsnet_jax.scoring.events import Event
from htsnet_jax.scoring.frames import FrameScores
from htsnet_jax.video.clock import true_ranges
from htsnet_jax.video.sources import Source

Truths = Mapping[str, Bool[np.ndarray, " _frames"]]

Scored = tuple[Bool[np.ndarray, " _frames"], Real[np.ndarray, " _frames"]]
"""One video's truth and scores."""

MEANINGS = {
    "auc": "Area under the ROC curve, over all frames",
    "auc_encoder_only": "AUC of the encoder alone",
    "auc_anomalous_videos": "AUC over the videos that have an anomaly",
    "auc_macro": "Mean of each video's own AUC",
    "auc_video_oracle": "AUC from knowing only which videos have an anomaly",
    "auc_video": "AUC of telling the videos apart by their highest scores",
    "auc_pixel": "AUC by UCSD's pixel-level criterion",
    "rbdc": "Region-based detection criterion",
    "ap": "Average precision",
    "eer": "Equal error rate",
    "false_alarm_rate": "Share of normal frames inside an event",
    "ranges_hit": "Share of labelled ranges that overlap an event",
    "frames_found": "Share of anomalous frames inside an event",
    "pattern_accuracy": "Share of anomalous videos given the right class",
}
ALARM_RATES = "false_alarm_rate", "ranges_hit", "frames_found"


def auc(truth: Bool[np.ndarray, " n"], scores: Real[np.ndarray, " n"]) -> float | None:
    return float(_sklearn().roc_auc_score(truth, scores)) if _has_both(truth) else None


def pool(videos: Iterable[Scored]) -> list[np.ndarray]:
    """All videos' truth, and all their scores, end to end."""
    return [np.concatenate(column) for column in zip(*videos, strict=True)]


def pooled_auc(videos: Iterable[Scored]) -> float | None:
    return auc(*columns) if (columns := pool(videos)) else None


def anomalous_videos_auc(videos: Iterable[Scored]) -> float | None:
    return pooled_auc((truth, scores) for truth, scores in videos if truth.any())


def oracle_auc(videos: Iterable[Scored]) -> float | None:
    """The AUC of giving each frame its video's true label."""
    return pooled_auc((truth, np.full(len(truth), float(truth.any()))) for truth, _ in videos)


def defined_mean(values: Iterable[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return float(np.mean(defined)) if defined else None


def equal_error_rate(truth: Bool[np.ndarray, " n"], scores: Float[np.ndarray, " n"]) -> float:
    """The rate at which misses equal false alarms, interpolated on the ROC curve."""
    false, true, _ = _sklearn().roc_curve(truth, scores)
    return float(np.interp(1.0, false + true, false))


def measure(
    videos: Sequence[FrameScores],
    truths: Truths,
    events: Sequence[Event] | None,
    classes: Mapping[str, str | None] | None = None,
) -> dict[str, Any]:
    """All metrics, with None for one that is undefined. The alarm rates need events."""
    each = [truths[video.video] for video in videos]
    scored = [(truths[video.video], video.scores) for video in videos]
    truth, scores = pool(scored)
    encoders = [video.encoder for video in videos if video.encoder is not None]
    both = _has_both(truth)
    rates: dict[str, float | None] = dict.fromkeys(ALARM_RATES)
    if events is not None:
        rates = alarm_rates(alarms_of(videos, events).values(), each)
    return {
        "auc": auc(truth, scores),
        "auc_encoder_only": (
            auc(truth, np.concatenate(encoders)) if len(encoders) == len(videos) else None
        ),
        "auc_macro": defined_mean(auc(*video) for video in scored),
        "auc_anomalous_videos": anomalous_videos_auc(scored),
        "auc_video_oracle": oracle_auc(scored),
        "ap": float(_sklearn().average_precision_score(truth, scores)) if truth.any() else None,
        "eer": equal_error_rate(truth, scores) if both else None,
        **rates,
        **measure_videos(videos, truths, classes or {}),
        "frames": len(truth),
        "anomalous_frames": int(truth.sum()),
    }


def measure_videos(
    videos: Sequence[FrameScores], truths: Truths, classes: Mapping[str, str | None]
) -> dict[str, float | None]:
    """The metrics that need only one label for each video."""
    anomalous = np.array([truths[video.video].any() for video in videos])
    named = (v for v in videos if v.video in classes and v.pattern is not None)
    return {
        "auc_video": auc(anomalous, np.array([video.scores.max() for video in videos])),
        "pattern_accuracy": defined_mean(video.pattern == classes[video.video] for video in named),
    }


def classes_of(sources: Iterable[Source]) -> dict[str, str | None]:
    """The class of each anomalous video that has one."""
    return {s.name: s.category for s in sources if s.anomalous and s.category != ANOMALOUS}


def alarms_of(
    videos: Sequence[FrameScores], events: Sequence[Event]
) -> dict[str, Bool[np.ndarray, " _frames"]]:
    """The frames that are inside an event."""
    alarms = {video.video: np.zeros(len(video.scores), bool) for video in videos}
    for event in events:
        alarms[event.video][event.start_frame - 1 : event.end_frame] = True
    return alarms


def alarm_rates(
    alarms: Iterable[Bool[np.ndarray, " _frames"]], truths: Iterable[Bool[np.ndarray, " _frames"]]
) -> dict[str, float | None]:
    pairs = list(zip(alarms, truths, strict=True))
    normal = np.concatenate([alarm[~truth] for alarm, truth in pairs])
    anomalous = np.concatenate([alarm[truth] for alarm, truth in pairs])
    hits = [alarm[a:b].any() for alarm, truth in pairs for a, b in true_ranges(truth)]
    return {
        "false_alarm_rate": float(normal.mean()) if len(normal) else None,
        "ranges_hit": float(np.mean(hits)) if hits else None,
        "frames_found": float(anomalous.mean()) if len(anomalous) else None,
    }


def _sklearn() -> Any:
    """`predict` needs no metric, and this import would be a quarter of its start."""
    return import_module("sklearn.metrics")


def _has_both(truth: Bool[np.ndarray, " n"]) -> bool:
    return bool(truth.any() and not truth.all())
