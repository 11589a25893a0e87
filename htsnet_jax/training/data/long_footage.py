"""Samples long normal footage down to a fixed size, in one pass over it.

The videos are divided into a few groups, which are decoded in parallel. Each group is cut into
excerpts of 20 s, and keeps those that differ most in appearance and motion. It is cached as one
video, with an invalid sample between the excerpts. Held-out stretches are sampled separately.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from PIL import Image

from htsnet_jax.config import Config
from htsnet_jax.messages import UserError, log
from htsnet_jax.model.appearance.stills import MIN_DEVIATION
from htsnet_jax.training.data.cache import (
    BACKGROUND_SAMPLES,
    CacheEntry,
    Files,
    frames_entry,
    index_frames,
    sampler_for,
)
from htsnet_jax.training.data.selection import VariedSample
from htsnet_jax.video.decode import duration
from htsnet_jax.video.resample import SampledFrame
from htsnet_jax.video.sources import Source
from htsnet_jax.video.working_frames import Size

_GROUPS = 6
_SLOT = BACKGROUND_SAMPLES + 1
_HELD_OUT_SLOTS = 0.25
"""The held-out stretches' share of the slots. The threshold needs their unusual moments."""
_MIN_SLOTS, _MAX_SLOTS = 2, 512
_DESCRIPTOR_SIZE = (24, 16)
_DESCRIPTOR_FRAMES = 20


@dataclass(frozen=True)
class _Group:
    sources: Sequence[Source]
    slots: int
    period: int
    """One stretch is held out in every this many excerpts."""


def sampled_entries(
    sources: Sequence[Source], config: Config, size: Size
) -> list[CacheEntry] | None:
    """The cache entries for these normal videos, or None if they are short enough to keep whole."""
    if (budget := config.training.max_footage_mb) is None:
        return None
    seconds = np.array([duration(source) for source in sources])
    excerpts = seconds / config.footage.gap_s / BACKGROUND_SAMPLES
    slots = budget * 2**20 / ((_SLOT + 1) * size[0] * size[1])
    if excerpts.sum() <= slots:
        return None
    log.info(
        f"The normal footage lasts {seconds.sum() / 3600:.1f} hours, so training keeps the most "
        f"varied {slots / excerpts.sum():.0%} of it (training.max_footage_mb)."
    )
    count = max(1, min(_GROUPS, int(slots // (2 * _MIN_SLOTS))))
    numbers = ((np.cumsum(excerpts) - excerpts / 2) / excerpts.sum() * count).astype(int)
    entries = []
    for number in np.unique(numbers):
        own = np.flatnonzero(numbers == number)
        share = excerpts[own].sum() / excerpts.sum()
        stretches = max(1, round((config.alarm.stretches or excerpts.sum()) * share))
        period = max(2, int(excerpts[own].sum() / stretches))
        group = _Group([sources[i] for i in own.tolist()], int(slots * share), period)
        method = [group.slots, period, config.alarm.holdout]
        write = partial(_write, group, config, size)
        entries.append(frames_entry(group.sources, config, size, write, method))
    return entries


def _write(group: _Group, config: Config, size: Size, files: Files) -> dict[str, Any]:
    held_slots, trained_slots = (
        int(np.clip(group.slots * share, _MIN_SLOTS, _MAX_SLOTS))
        for share in (_HELD_OUT_SLOTS, 1 - _HELD_OUT_SLOTS)
    )
    samples = {False: VariedSample(trained_slots), True: VariedSample(held_slots)}
    held_excerpts, gap_s = max(1, round(group.period * config.alarm.holdout)), config.footage.gap_s
    places: dict[tuple[bool, int], int] = {}
    kept: dict[int, tuple[float, np.ndarray, bool]] = {}
    seconds = {False: 0.0, True: 0.0}
    for number, excerpt in enumerate(_excerpts(group.sources, config, size)):
        held, start = number % group.period >= group.period - held_excerpts, sum(seconds.values())
        frames = [sample.pixels for sample in excerpt if sample.pixels is not None]
        seconds[held] += len(frames) * gap_s
        if sum(sample.trainable for sample in excerpt) < 2 * config.footage.frames:
            continue
        if (slot := samples[held].offer(_describe(frames))) is None:
            continue
        place, pixels = places.setdefault((held, slot), len(places)), frames[0]
        valid = np.zeros(_SLOT, bool)
        for i in range(_SLOT):
            # An invalid sample repeats the last picture, which keeps it from looking like motion.
            if i < len(excerpt) and (new := excerpt[i].pixels) is not None:
                pixels, valid[i] = new, excerpt[i].trainable
            colour = excerpt[min(i, len(excerpt) - 1)].colour
            files.write_frame(place * _SLOT + i, pixels, colour)
        kept[place] = start, valid, held
    if not kept:
        raise UserError(f"{group.sources[0].path} and the videos after it are too short to use.")
    starts, flags, held_out = map(np.array, zip(*(kept[i] for i in sorted(kept)), strict=True))
    ends = [place * _SLOT + np.flatnonzero(valid)[-1] + 1 for place, valid in enumerate(flags)]
    count = len(kept) * _SLOT
    return index_frames(files.samples, size, count, range(0, count, _SLOT), ends) | {
        "times": (starts[:, None] + np.arange(_SLOT) * gap_s).ravel(),
        "valid": flags.ravel(),
        "held_out": held_out.repeat(_SLOT),
        "sampled_from_s": [seconds[False], seconds[True]],
    }


def _excerpts(
    sources: Sequence[Source], config: Config, size: Size
) -> Iterator[list[SampledFrame]]:
    for source in sources:
        samples = iter(sampler_for(source, config, size))
        while excerpt := list(islice(samples, BACKGROUND_SAMPLES)):
            yield excerpt


def _describe(frames: list[np.ndarray]) -> np.ndarray:
    """A thumbnail of the excerpt's median, and of how far each place strays from that."""
    some = frames[:: math.ceil(len(frames) / _DESCRIPTOR_FRAMES)]
    images = map(Image.fromarray, some)
    small = np.array([image.resize(_DESCRIPTOR_SIZE, Image.Resampling.BOX) for image in images])
    usual = np.median(small, axis=0)
    both = np.stack([usual - usual.mean(), abs(small - usual).max(axis=0)])
    return (both / (usual.std() + MIN_DEVIATION)).ravel().astype(np.float32)
