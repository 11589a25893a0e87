"""Finds the moments of the normal footage from which the appearance cues make their stills."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int, UInt8

from htsnet_jax.model.appearance.stills import StillMaker
from htsnet_jax.model.operations import scoring_batch_size
from htsnet_jax.training.data.cache import CachedVideo
from htsnet_jax.training.data.training_set import TrainingSet
from htsnet_jax.video.segments import in_batches

_MAX_CANDIDATES = 4096


class Moment(NamedTuple):
    """Where the frames of one still are in the training footage."""

    video: CachedVideo
    samples: Int[np.ndarray, " frames"]
    time_s: float
    held_out: bool

    def pictures(self) -> UInt8[np.ndarray, "frames height width"]:
        return np.concatenate([self.video.read(i, i + 1) for i in self.samples])

    def colours(self) -> UInt8[np.ndarray, "frames rows columns 2"]:
        return np.stack([self.video.colour(i) for i in self.samples])


def moments_of(data: TrainingSet, maker: StillMaker) -> list[Moment]:
    """Moments from all over the normal footage."""
    parts = [(part, held) for held in (False, True) for part in data.normal_parts(held)]
    total = sum(len(part.video.segment_starts(part.start, part.stop)) for part, _ in parts)
    every, moments = math.ceil(total / _MAX_CANDIDATES), []
    for (video, start, stop, clock), held in parts:
        middles = video.segment_starts(start, stop) + video.span // 2
        at = np.arange(min(every // 2, len(middles) // 2), len(middles), every)
        windows = middles[maker.window(at, 0, len(middles) - 1)]
        for middle, samples in zip(middles[at], windows, strict=True):
            moments.append(Moment(video, samples, clock[middle], held))
    return moments


def apply_to_all(
    function: Callable[..., Any], moments: list[Moment], *reads: Callable[[Moment], np.ndarray]
) -> Any:
    """Calls a jitted function on batches of what is read of each moment, and joins its results."""
    batches: Iterable[Any] = zip(
        *(in_batches(map(read, moments), scoring_batch_size()) for read in reads), strict=True
    )
    results = [jax.device_get(function(*batch)) for batch in batches]
    return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(moments)], *results)
