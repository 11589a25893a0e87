"""Chooses the normal stills for the memory, and those that the edge function trains on."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from htsnet_jax.model.appearance.cue import AppearanceCue
from htsnet_jax.model.appearance.stills import StillMaker, describe, median, standardise
from htsnet_jax.model.operations import scoring_batch_size
from htsnet_jax.training.data.training_set import Part, TrainingSet
from htsnet_jax.training.data.variety import farthest_points
from htsnet_jax.video.segments import in_batches

_MAX_CANDIDATES = 4096
_ADDED_AT_ONCE, _MAX_ADDED = 128, 768
_TRAINING_STILLS = 1024
"""Half of them are the most varied, and half are drawn at random."""


class NormalStills(NamedTuple):
    memory: dict[str, Any]
    stills: Float[np.ndarray, "n h w"]
    """To train on. None of them is held out."""
    times: Float[np.ndarray, " n"]


def choose_stills(data: TrainingSet, cue: AppearanceCue, seed: int) -> NormalStills:
    """The memory takes the most varied stills, so it keeps rare states, also held-out ones."""
    stills, points, clock, trains = _candidates(data, cue)
    usable = np.flatnonzero(trains)
    kept = farthest_points(points, cue.settings.memory)
    varied = usable[farthest_points(points[usable], _TRAINING_STILLS // 2)]
    drawn = np.concatenate([varied, np.random.default_rng(seed).choice(usable, len(varied))])
    return NormalStills({"stills": stills[kept], "times": clock[kept]}, stills[drawn], clock[drawn])


def extended_memory(memory: Any, data: TrainingSet, cue: AppearanceCue) -> dict[str, Any]:
    """The memory, with the stills of more footage that are least like those in it."""
    stills, points, clock, _ = _candidates(data, cue)
    known = np.asarray(describe(standardise(jnp.asarray(memory["stills"]))))
    first = cue.settings.memory
    count = min(len(known) + int(np.clip(len(stills) // 8, 1, _ADDED_AT_ONCE)), first + _MAX_ADDED)
    # Once there is no room, the added stills are chosen again from the old and the new.
    given = len(known) if count < first + _MAX_ADDED else first
    kept = farthest_points(np.concatenate([known, points]), count, given)
    columns = {"stills": stills, "times": clock, "hidden": np.zeros_like(clock)}
    return memory | {k: np.concatenate([memory[k], new])[kept] for k, new in columns.items()}


def _candidates(data: TrainingSet, cue: AppearanceCue) -> tuple[np.ndarray, ...]:
    """Stills from all over the footage, their descriptors and times, and which are not held out."""
    parts = [(part, held) for held in (False, True) for part in data.normal_parts(held)]
    total = sum(len(part.video.segment_starts(part.start, part.stop)) for part, _ in parts)
    every = math.ceil(total / _MAX_CANDIDATES)
    frames, times, trains = [], [], []
    for part, held in parts:
        for middle, samples in _still_samples(part, cue.stills, every):
            frames.append((part.video, samples))
            times.append(part.clock[middle])
            trains.append(not held)
    pixels = (np.concatenate([video.read(i, i + 1) for i in own]) for video, own in frames)
    batches = [_stills(cue.stills, batch) for batch in in_batches(pixels, scoring_batch_size())]
    stills, points = (np.concatenate(column)[: len(times)] for column in zip(*batches, strict=True))
    return stills, points, np.array(times, np.float32), np.array(trains)


def _still_samples(part: Part, maker: StillMaker, every: int) -> list[tuple[int, np.ndarray]]:
    """For some of a part's segments: the middle sample, and the samples that make its still."""
    middles = part.video.segment_starts(part.start, part.stop) + part.video.span // 2
    at = np.arange(min(every // 2, len(middles) // 2), len(middles), every)
    return list(zip(middles[at], middles[maker.window(at, 0, len(middles) - 1)], strict=True))


@partial(jax.jit, static_argnums=0)
def _stills(
    maker: StillMaker, frames: UInt8[Array, "n frames height width"]
) -> tuple[Float[Array, "n h w"], Float[Array, "n d"]]:
    stills = median(jax.vmap(maker.thumbnails)(frames))
    return stills, describe(standardise(stills))
