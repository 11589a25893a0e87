"""Finds the top of what is normal for each cue, and sets the alarm threshold.

With an hour of footage or more, both aim for a rate of false events. With less, a rate per hour
cannot be measured, so they follow quantiles of the held-out footage.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from htsnet_jax.model.cue import Variables
from htsnet_jax.model.head import centre_of, with_centre
from htsnet_jax.scoring.events import MIN_THRESHOLD, HeldOutScores
from htsnet_jax.scoring.stream import SegmentScores, TrainedModel, score_segments
from htsnet_jax.training.data.training_set import TrainingSet

_MIN_HOURS = 1.0
_NORMAL_QUANTILE = 0.9
"""With little footage, this quantile of the held-out logits is the top of what is normal."""
_MARGIN = 6.0
"""With n held-out segments, their logits are raised by this over the square root of n."""
_CUE_SHARE = 0.5
"""Each cue may raise this share of the false events."""
_NEAR_SHARE, _NEAR_LIMITS_S = 1 / 24, (8, 3600)
"""Moments count as close in time within this share of the footage's length, within these limits."""
_EPISODE_SEGMENTS = 50
"""High logits within this many segments count as one false event."""
_SUSTAINED_SEGMENTS = 5
"""The head smooths away a peak that does not fill most of this many segments."""
_PIECE_SAMPLES = 3000
"""Footage is scored in pieces of at most this length, so that each has its own neighbours."""


class Threshold(NamedTuple):
    value: float
    method: dict[str, Any]
    """What it is based on, to store with it."""
    held_out: HeldOutScores | None
    caution: str = ""


def calibrate_cue(model: TrainedModel, data: TrainingSet, name: str) -> Variables:
    """The model's variables, with the centre of the named cue set from the normal footage."""

    def logits(held_out: bool) -> list[np.ndarray]:
        parts = _scores(model, data, held_out)
        return [model.detector.logits(part.cue_logits)[name] for part in parts]

    held_out = logits(held_out=True)
    if (rate := _target_rate(model, data)) is None:
        normal = float(np.quantile(np.concatenate(held_out), _NORMAL_QUANTILE))
    else:
        # The held-out hours are unseen, but few. All hours together also have the rarer moments.
        allowed = _CUE_SHARE * rate
        normal = max(
            _level_for(held_out, int(allowed * data.hours(held_out=True))),
            _level_for(
                held_out + logits(held_out=False), int(allowed * data.hours(held_out=False))
            ),
        )
    return model.detector.cue(name).calibrated(model.variables, normal, data.held_out_segments)


def find_threshold(model: TrainedModel, data: TrainingSet) -> Threshold:
    hours, parts = data.hours(held_out=True), [p.scores for p in _scores(model, data, True)]
    held_out = HeldOutScores(parts, 3600 * hours / model.config.footage.segment_period_s)
    if (rate := _target_rate(model, data)) is None:
        return _threshold_from_quantile(model, data, held_out)
    value = held_out.threshold(int(rate * hours), model.config.alarm.min_segments)
    method = {"false_events_per_hour": rate, "hours": data.hours(held_out=False)}
    return Threshold(max(MIN_THRESHOLD, value), method, held_out)


def _threshold_from_quantile(
    model: TrainedModel, data: TrainingSet, held_out: HeldOutScores
) -> Threshold:
    """A high quantile of the held-out scores, with a margin since few segments underestimate it."""
    margin, alarm = _MARGIN / data.held_out_segments**0.5, model.config.alarm
    variables = with_centre(model.variables, float(centre_of(model.variables)) - margin)
    scores = SegmentScores.of_valid(_scores(model.with_variables(variables), data, True)).scores
    return Threshold(
        max(MIN_THRESHOLD, float(np.quantile(scores, alarm.quantile))),
        {"quantile": alarm.quantile, "segments": len(scores)},
        held_out,
        f"The alarm threshold is based on only {len(scores)} held-out segments, so normal footage "
        "may raise many events an hour. For a camera in daily use, train on a whole day of "
        "footage, or set the threshold with `htsnet calibrate`.",
    )


def _target_rate(model: TrainedModel, data: TrainingSet) -> float | None:
    """False events an hour, if there is enough video to measure that. Features have no clock."""
    enough = model.detector.spec.is_video and data.hours(held_out=False) >= _MIN_HOURS
    return model.config.alarm.false_events_per_hour if enough else None


def _level_for(parts: Iterable[np.ndarray], allowed: int) -> float:
    """The lowest logit that at most `allowed` episodes stay above."""
    peaks = []
    for logits in parts:
        sustained = ndimage.median_filter(logits, _SUSTAINED_SEGMENTS, mode="mirror")
        episodes = np.arange(0, len(logits), _EPISODE_SEGMENTS)
        peaks += np.maximum.reduceat(sustained, episodes).tolist()
    return sorted(peaks, reverse=True)[min(allowed, len(peaks) - 1)]


def near_in_time_s(data: TrainingSet) -> float:
    """Moments this close in time are near copies, and say nothing of how another day will look."""
    return float(np.clip(3600 * data.hours(held_out=False) * _NEAR_SHARE, *_NEAR_LIMITS_S))


def hidden_near(times: Any, start: Any, stop: Any, near_s: Any) -> Any:
    """1 for each of a memory's moments that is close in time to a period."""
    return ((times > start - near_s) & (times < stop + near_s)).astype(np.float32)


def _scores(model: TrainedModel, data: TrainingSet, held_out: bool) -> Iterator[SegmentScores]:
    """Scores normal footage as if it were another day's: with no memory of the time around it."""
    near_s, dated = near_in_time_s(data), [cue for cue in model.detector.cues if cue.dated_memory]
    for video, start, stop, clock in data.normal_parts(held_out):
        length = _PIECE_SAMPLES if dated else stop
        for first in range(start, stop - video.span + 1, length):
            last, variables = min(stop, first + length), model.variables
            for cue in dated:
                times = np.asarray(cue.memory(variables)["times"])
                hidden = hidden_near(times, clock[first], clock[last - 1], near_s)
                variables = cue.with_memory(variables, hidden=hidden)
            yield score_segments(replace(model, variables=variables), video.segments(first, last))
