"""The pattern classifier of eq. 13, which names the class of an anomaly from its segments.

It is linear, since a class often has only a handful of videos.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import softmax

from htsnet_jax.model.cue import Variables
from htsnet_jax.scoring.events import best_range, kept_segments
from htsnet_jax.scoring.stream import SegmentScores, TrainedModel

_LAYER = "Dense_0"
"""The stored name of its weights."""

Evidence = Mapping[str, Float[np.ndarray, " n"]]


def summarise(
    descriptors: Float[np.ndarray, "n d"], logits: Float[np.ndarray, " n"]
) -> Float[np.ndarray, "3 d"]:
    """The classifier's input: the mean of segments in time order, their trend and their deviation.

    The mean and the deviation weigh the segments by the softmax of `logits`.
    """
    time = np.linspace(-1, 1, len(descriptors)) if len(descriptors) > 1 else np.zeros(1)
    weights = softmax(logits)
    mean = weights @ descriptors
    deviation = np.sqrt(weights @ (descriptors - mean) ** 2)
    return np.stack([mean, time @ descriptors / len(time), deviation]).astype(np.float32)


def classify(model: TrainedModel, descriptors: Float[np.ndarray, "n d"], evidence: Evidence) -> str:
    """The class of the anomaly in these segments. Empty if no class had an example."""
    pattern = jax.device_get(model.variables.get("pattern"))
    if not pattern or not pattern["statistics"]["taught"].any():
        return ""
    statistics, layer = pattern["statistics"], pattern["params"][_LAYER]
    (inputs,) = _inputs(model, statistics, _summary(model, descriptors, evidence)[None])
    logits = np.where(statistics["taught"] > 0, inputs @ layer["kernel"] + layer["bias"], -np.inf)
    return model.classes[logits.argmax()]


def classify_video(model: TrainedModel, segments: SegmentScores) -> str:
    """Names a video's anomaly from all its events, or from its best range if it has no event."""
    kept = in_events(model, segments)
    best = best_range(segments.scores, model.config.alarm.min_segments)
    chosen = segments[kept if kept.any() else best]
    return classify(model, chosen.descriptors, chosen.evidence)


def in_events(model: TrainedModel, segments: SegmentScores) -> Bool[np.ndarray, " n"]:
    return kept_segments(segments.scores, model.threshold, model.config.alarm.min_segments)


def fit_patterns(
    model: TrainedModel, videos: Sequence[SegmentScores], classes: Sequence[str]
) -> Variables:
    """The model's variables with a new classifier. A video with no event is not used."""
    events = [video[in_events(model, video)] for video in videos]
    used = [i for i, event in enumerate(events) if len(event.times)]
    if not used:
        return {name: part for name, part in model.variables.items() if name != "pattern"}
    summaries = np.stack([_summary(model, events[i].descriptors, events[i].evidence) for i in used])
    targets = np.array([model.classes.index(classes[i]) for i in used])
    spread = summaries[:, 0].std(axis=0)
    statistics = {
        "centre": summaries[:, 0].mean(axis=0),
        "spread": spread + 0.1 * spread.mean() + 1e-6,
        "deviation": summaries[:, 2].mean(axis=0),
        "taught": np.bincount(targets, minlength=len(model.classes)).astype(np.float32),
    }
    penalty = model.config.weak.pattern_penalty * summaries.shape[-1]
    layer = _regress(_inputs(model, statistics, summaries), targets, len(model.classes), penalty)
    return model.variables | {"pattern": {"statistics": statistics, "params": {_LAYER: layer}}}


def _regress(
    inputs: Float[np.ndarray, "n d"], targets: Int[np.ndarray, " n"], classes: int, penalty: float
) -> dict[str, np.ndarray]:
    """Each class weighs the same, since its number of videos says little about what comes next."""
    from sklearn.linear_model import LogisticRegression

    kernel, bias = np.zeros((inputs.shape[1], classes), np.float32), np.zeros(classes, np.float32)
    # With two classes, scikit-learn fits only the difference of their weights.
    taught = np.unique(targets)
    fitted, strength = (taught[1:], penalty) if len(taught) <= 2 else (taught, 2 * penalty)
    if len(fitted):
        regression = LogisticRegression(C=1 / strength, class_weight="balanced", max_iter=1000)
        regression.fit(inputs, targets)
        kernel[:, fitted], bias[fitted] = regression.coef_.T, regression.intercept_
    return {"kernel": kernel, "bias": bias}


def _summary(model: TrainedModel, descriptors: np.ndarray, evidence: Evidence) -> np.ndarray:
    strongest = np.max(list(evidence.values()), axis=0)
    return summarise(descriptors, model.config.weak.pattern_focus * strongest)


def _inputs(
    model: TrainedModel, statistics: Any, summaries: Float[np.ndarray, "n 3 d"]
) -> np.ndarray:
    weak, (mean, trend, deviation) = model.config.weak, summaries.swapaxes(0, 1)
    parts = [mean - statistics["centre"], weak.pattern_trend * trend]
    if weak.pattern_deviation:
        parts.append(weak.pattern_deviation * (deviation - statistics["deviation"]))
    return np.hstack([part / statistics["spread"] for part in parts])
