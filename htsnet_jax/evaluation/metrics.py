"""Frame-level metrics. Scores count as they are: none is rescaled per video."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Real
from sklearn import metrics

from htsnet_jax.data.flags import runs
from htsnet_jax.scoring.results import Event, FrameScores

Truths = Mapping[str, Bool[np.ndarray, " _frames"]]

MEANINGS = {
    "auc": "How often an anomalous frame outscores a normal one",
    "auc_encoder_only": "The same for the encoder without the graphs",
    "auc_anomalous_videos": "The same within the videos that hold an anomaly",
    "auc_macro": "The same within each video, averaged",
    "auc_video_oracle": "What knowing only each video's label would score",
    "ap": "Flags that are right, averaged over thresholds",
    "eer": "The error rate where misses equal false alarms",
    "false_alarm_rate": "Normal frames inside an event",
    "ranges_hit": "Labelled ranges that an event touches",
    "pattern_accuracy": "Anomalous videos whose kind is named rightly",
}


def auc(truth: Bool[np.ndarray, " n"], scores: Real[np.ndarray, " n"]) -> float | None:
    return float(metrics.roc_auc_score(truth, scores)) if _has_both(truth) else None


def equal_error_rate(truth: Bool[np.ndarray, " n"], scores: Float[np.ndarray, " n"]) -> float:
    """Where the ROC curve, with straight lines between its points, has as many misses as alarms."""
    false, true, _ = metrics.roc_curve(truth, scores)
    return float(np.interp(1.0, false + true, false))


def measure(
    videos: Sequence[FrameScores],
    truths: Truths,
    events: Sequence[Event] | None,
    classes: Mapping[str, str | None] | None = None,
) -> dict[str, Any]:
    """None stands for undefined. Without events there are no alarm rates.

    `classes` holds the class of each anomalous video that has one.
    """
    each = [truths[video.video] for video in videos]
    truth, scores = np.concatenate(each), np.concatenate([video.scores for video in videos])
    oracle = np.concatenate([np.full(len(t), t.any()) for t in each])
    encoders = [video.encoder for video in videos if video.encoder is not None]
    within = [auc(t, video.scores) for t, video in zip(each, videos, strict=True)]
    defined = [value for value in within if value is not None]
    known = classes or {}
    named = [
        v.pattern == known[v.video] for v in videos if v.video in known and v.pattern is not None
    ]
    both = _has_both(truth)
    rates: dict[str, float | None] = {"false_alarm_rate": None, "ranges_hit": None}
    if events is not None:
        rates = alarm_rates(alarms_of(videos, events).values(), each)
    return {
        "auc": auc(truth, scores),
        "auc_encoder_only": (
            auc(truth, np.concatenate(encoders)) if len(encoders) == len(videos) else None
        ),
        "auc_macro": float(np.mean(defined)) if defined else None,
        "auc_anomalous_videos": auc(truth[oracle], scores[oracle]),
        "auc_video_oracle": auc(truth, oracle.astype(float)),
        "ap": float(metrics.average_precision_score(truth, scores)) if truth.any() else None,
        "eer": equal_error_rate(truth, scores) if both else None,
        **rates,
        "pattern_accuracy": float(np.mean(named)) if named else None,
        "frames": len(truth),
        "anomalous_frames": int(truth.sum()),
    }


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
    hits = [alarm[a:b].any() for alarm, truth in pairs for a, b in runs(truth)]
    return {
        "false_alarm_rate": float(normal.mean()) if len(normal) else None,
        "ranges_hit": float(np.mean(hits)) if hits else None,
    }


def _has_both(truth: Bool[np.ndarray, " n"]) -> bool:
    return bool(truth.any() and not truth.all())
