"""Sets each cue's centre, which is the top of what is normal for it, and the alarm threshold.

The normal footage is scored as if it were another day's. The level that a cue reaches there is
trusted more, the longer the footage is. With an hour or more, that level aims for a rate of false
events. With less, a rate per hour cannot be measured, so it is a quantile.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from htsnet_jax.model.cue import Variables
from htsnet_jax.model.detector import Detector
from htsnet_jax.scoring.events import MIN_THRESHOLD, HeldOutScores
from htsnet_jax.scoring.stream import SegmentScores, TrainedModel, score_segments
from htsnet_jax.training.data.training_set import Part, TrainingSet

MIN_HOURS = 1.0
_QUANTILE_SEGMENTS = 800
"""A quantile is found on a sample of about this many segments."""
_ODD_MOMENTS_S, _LOWEST_QUANTILE = 20.0, 0.75
"""The quantile leaves out this much footage, so that one odd moment does not set the level."""
_NEAR_SHARE, _NEAR_LIMITS_S = 1 / 24, (8, 3600)
"""Moments count as close in time within this share of the footage's length, within these limits."""
_EPISODE_SEGMENTS = 50
"""High logits within this many segments count as one false event."""
_SUSTAINED_SEGMENTS = 5
"""The head smooths away a peak that does not fill most of this many segments."""
_PIECE_SAMPLES, _MIN_PIECES = 3000, 3
"""Footage is scored in pieces, each with the memory of its own time hidden."""
_MOST_NEAR = 1 / 8
"""In very short footage, only this share counts as close, so that some of the memory is left."""


class Threshold(NamedTuple):
    value: float
    method: dict[str, Any]
    """What it is based on, to store with it."""
    held_out: HeldOutScores | None
    caution: str = ""


def calibrate_cue(model: TrainedModel, data: TrainingSet, name: str) -> Variables:
    """The model's variables, with the centre of the named cue set from the normal footage."""
    cue, alarm, rate = model.detector.cue(name), model.config.alarm, _target_rate(model, data)
    # Each cue gets an equal share of the rate, also those that this phase's model leaves out.
    cues = len(Detector.build(model.config, model.detector.spec).cues)
    most = cue.calibration_segments if rate else _QUANTILE_SEGMENTS

    def level(held_out: bool) -> float:
        pieces = list(_pieces(data, held_out))
        segments = sum(piece.stop - piece.start for piece in pieces) / data.videos[0].stride
        every = max(1, math.ceil(segments / most))
        scored = (_scores(model, data, piece) for piece in pieces[::every])
        logits = [model.detector.logits(part.cue_logits)[name] for part in scored]
        if rate is None:
            quantile = max(_LOWEST_QUANTILE, 1 - _ODD_MOMENTS_S / (3600 * data.hours(held_out)))
            return float(np.quantile(np.concatenate(logits), min(quantile, alarm.quantile)))
        # The episode that just reaches the level raises an event too.
        allowed = int(rate / cues * data.hours(held_out) / every) - 1
        return _level_for(logits, max(0, allowed))

    normal, seconds = level(held_out=False), 3600 * data.hours(held_out=False)
    # The held-out footage lacks the rarer moments, but the networks have not learnt it by heart.
    if 3600 * data.hours(held_out=True) > _ODD_MOMENTS_S:
        normal = max(normal, level(held_out=True))
    return cue.calibrated(model.variables, normal, seconds / (seconds + alarm.trust_s))


def find_threshold(model: TrainedModel, data: TrainingSet) -> Threshold:
    """The score of a cue at its centre, or more if the cues together would exceed the rate."""
    hours = data.hours(held_out=True)
    parts = [_scores(model, data, piece).scores for piece in _pieces(data, held_out=True)]
    held_out = HeldOutScores(parts, 3600 * hours / model.config.footage.segment_period_s)
    if (rate := _target_rate(model, data)) is None:
        caution = (
            "There is too little footage to measure a rate of false events, so normal footage may "
            "raise many an hour. For a camera in daily use, train on a whole day of footage, or "
            "set the threshold with `htsnet calibrate`."
        )
        method = {"quantile": model.config.alarm.quantile, "segments": sum(map(len, parts))}
        return Threshold(MIN_THRESHOLD, method, held_out, caution)
    value = held_out.threshold(int(rate * hours), model.config.alarm.min_segments)
    method = {"false_events_per_hour": rate, "hours": data.hours(held_out=False)}
    return Threshold(max(MIN_THRESHOLD, value), method, held_out)


def _target_rate(model: TrainedModel, data: TrainingSet) -> float | None:
    """False events an hour, if there is enough video to measure that. Features have no clock."""
    enough = model.detector.spec.is_video and data.hours(held_out=False) >= MIN_HOURS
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
    seconds = 3600 * data.hours(held_out=False)
    return float(min(np.clip(seconds * _NEAR_SHARE, *_NEAR_LIMITS_S), seconds * _MOST_NEAR))


def _pieces(data: TrainingSet, held_out: bool) -> Iterator[Part]:
    longest = min(_PIECE_SAMPLES, data.normal_seconds / data.sample_period_s / _MIN_PIECES)
    for part in data.normal_parts(held_out):
        length = part.stop - part.start
        count = min(max(1, round(length / longest)), length // part.video.span)
        for start, stop in pairwise(part.start + np.arange(count + 1) * length // count):
            yield part._replace(start=int(start), stop=int(stop))


def _scores(model: TrainedModel, data: TrainingSet, piece: Part) -> SegmentScores:
    """Scores normal footage as if it were another day's: with no memory of the time around it."""
    (video, start, stop, clock), near_s, variables = piece, near_in_time_s(data), model.variables
    for cue in model.detector.cues:
        variables = cue.forgetting(variables, clock[start] - near_s, clock[stop - 1] + near_s)
    return score_segments(replace(model, variables=variables), video.segments(start, stop))
