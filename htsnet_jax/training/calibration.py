"""Finds the top of what is normal for each cue, and sets the alarm threshold.

With an hour of footage or more, both aim for a rate of false events. With less, a rate per hour
cannot be measured, so they follow quantiles of the held-out footage.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from htsnet_jax.model.detector import Variables, with_params
from htsnet_jax.scoring.model import Model
from htsnet_jax.scoring.stream import SegmentScores, score_segments
from htsnet_jax.scoring.thresholds import MIN_THRESHOLD, HeldOutScores
from htsnet_jax.training.appearance.memory import hidden_near, near_in_time_s
from htsnet_jax.training.data.training_set import TrainingSet

_MIN_HOURS = 1.0
_NORMAL_QUANTILE = 0.9
"""With little footage, this quantile of the held-out logits is the top of what is normal."""
_MARGIN = 6.0
"""With n held-out segments, their logits are raised by this over the square root of n."""
_FLOOR_BELOW_NORMAL = 4.0
"""The appearance cue's floor stays this far below the top of normal, so it raises no event."""
_EPISODE_SEGMENTS = 50
"""High logits within this many segments count as one false event."""
_SUSTAINED_SEGMENTS = 5
"""The head smooths away a peak that does not fill most of this many segments."""
_PIECE_SAMPLES = 3000
"""Footage is scored in pieces of at most this length, so that each has its own neighbours."""

Cue = Callable[[SegmentScores], np.ndarray]


class Threshold(NamedTuple):
    value: float
    method: dict[str, Any]
    """What it is based on, to store with it."""
    held_out: HeldOutScores | None
    caution: str = ""


def calibrate_motion(model: Model, data: TrainingSet) -> Variables:
    normal = _normal_level(model, data, lambda scores: scores.encoder + scores.novelty)
    head = model.detector.graph_head.calibrated(model.variables["params"]["head"], normal)
    return with_params(model.variables, head=head)


def calibrate_appearance(model: Model, data: TrainingSet) -> Variables:
    normal = _normal_level(model, data, lambda scores: scores.appearance)
    # Little footage shows few of the places where people may stand, so the margin is wide.
    margin = model.config.appearance.margin / data.held_out_segments**0.5
    centre, floor = np.float32(max(0.0, normal) + margin), np.float32(normal - _FLOOR_BELOW_NORMAL)
    return _with_memory(model.variables, centre=centre, floor=floor)


def find_threshold(model: Model, data: TrainingSet) -> Threshold:
    hours, parts = data.hours(held_out=True), [p.scores for p in _scores(model, data, True)]
    held_out = HeldOutScores(parts, 3600 * hours / model.config.footage.segment_period_s)
    if (rate := _target_rate(model, data)) is None:
        return _threshold_from_quantile(model, data, held_out)
    value = held_out.threshold(int(rate * hours), model.config.alarm.min_segments)
    method = {"false_events_per_hour": rate, "hours": data.hours(held_out=False)}
    return Threshold(max(MIN_THRESHOLD, value), method, held_out)


def _threshold_from_quantile(model: Model, data: TrainingSet, held_out: HeldOutScores) -> Threshold:
    """A high quantile of the held-out scores, with a margin since few segments underestimate it."""
    margin, variables = _MARGIN / data.held_out_segments**0.5, model.variables
    head = model.detector.graph_head.with_margin(variables["params"]["head"], margin)
    variables, alarm = with_params(variables, head=head), model.config.alarm
    scores = SegmentScores.of_valid(_scores(model.with_variables(variables), data, True)).scores
    return Threshold(
        max(MIN_THRESHOLD, float(np.quantile(scores, alarm.quantile))),
        {"quantile": alarm.quantile, "segments": len(scores)},
        held_out,
        f"The alarm threshold is based on only {len(scores)} held-out segments, so normal footage "
        "may raise many events an hour. For a camera in daily use, train on a whole day of "
        "footage, or set the threshold with `htsnet calibrate`.",
    )


def _target_rate(model: Model, data: TrainingSet) -> float | None:
    """False events an hour, if there is enough video to measure that. Features have no clock."""
    enough = model.detector.spec.is_video and data.hours(held_out=False) >= _MIN_HOURS
    return model.config.alarm.false_events_per_hour if enough else None


def _normal_level(model: Model, data: TrainingSet, cue: Cue) -> float:
    held_out = [cue(part) for part in _scores(model, data, held_out=True)]
    if (rate := _target_rate(model, data)) is None:
        return float(np.quantile(np.concatenate(held_out), _NORMAL_QUANTILE))
    # The held-out hours are unseen, but few. All hours together also have the rarer moments.
    everything = held_out + [cue(part) for part in _scores(model, data, held_out=False)]
    share = rate / 2  # Each cue gets half of the rate.
    return max(
        _level_for(held_out, int(share * data.hours(held_out=True))),
        _level_for(everything, int(share * data.hours(held_out=False))),
    )


def _level_for(parts: Iterable[np.ndarray], allowed: int) -> float:
    """The lowest logit that at most `allowed` episodes stay above."""
    peaks = []
    for logits in parts:
        sustained = ndimage.median_filter(logits, _SUSTAINED_SEGMENTS, mode="mirror")
        peaks += np.maximum.reduceat(
            sustained, np.arange(0, len(logits), _EPISODE_SEGMENTS)
        ).tolist()
    return sorted(peaks, reverse=True)[min(allowed, len(peaks) - 1)]


def _scores(model: Model, data: TrainingSet, held_out: bool) -> Iterator[SegmentScores]:
    """Scores normal footage as if it were another day's: without the stills close to it in time."""
    near_s, length = near_in_time_s(data), _PIECE_SAMPLES if model.detector.appearance else None
    for video, start, stop, clock in data.normal_parts(held_out):
        for first in range(start, stop - video.span + 1, length or stop):
            last, own = min(stop, first + (length or stop)), model
            if model.detector.appearance:
                times = np.asarray(model.variables["memory"]["times"])
                hidden = hidden_near(times, clock[first], clock[last - 1], near_s)
                own = replace(model, variables=_with_memory(model.variables, hidden=hidden))
            yield score_segments(own, video.segments(first, last))


def _with_memory(variables: Variables, **changes: Any) -> Variables:
    return variables | {"memory": variables["memory"] | changes}
