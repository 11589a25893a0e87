"""Drops the frames that only repeat a picture, as when a slow camera is padded to a higher rate."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from htsnet_jax.video.clock import MAX_SLOW_STEP_S
from htsnet_jax.video.decode.frame import Frame

_CODEC_NOISE, _STRONG = 6, 24
"""In grey levels: what encoding a picture again may change, and what only motion or light does."""
_REPEAT = 0.05
"""A repeat changes by at most this share of the energy of the last real change."""
_FEW_PIXELS = 3
_LARGE, _VERY_LARGE = 0.0025, 0.01
"""Shares of strongly changed pixels. A ticking clock stays below the first."""
_SLOW_AFTER = 4
"""A camera counts as slow after this many large changes with no quick change among them."""


class Picked(NamedTuple):
    frame: Frame
    stalled_since: float | None = None
    """Set if the frame ends a stall: a picture that stayed too long between two large changes."""


def without_repeats(
    frames: Iterable[Frame], longest_s: float, watched: Callable[[np.ndarray], np.ndarray]
) -> Iterator[Picked]:
    """Each picture's first frame. If a picture stays for over `longest_s`, all of its frames.

    `watched` gives the part of a picture that is in use.
    """
    picture, since, energy, last_share = np.zeros(0, np.int16), 0.0, 0.0, 0.0
    slow_changes = _SLOW_AFTER
    waiting: list[Frame] = []
    for frame in frames:
        assert frame.picture
        new, repeat, share = watched(frame.picture.glance()).astype(np.int16), False, 0.0
        own_energy, long = 0.0, frame.time_s - since > longest_s
        if new.shape == picture.shape:
            difference = abs(new - picture)
            excess = (difference[difference > _CODEC_NOISE] - _CODEC_NOISE).astype(float)
            own_energy, strong = excess @ excess, np.count_nonzero(excess > _STRONG - _CODEC_NOISE)
            repeat = bool(strong <= _FEW_PIXELS and own_energy <= _REPEAT * energy)
            share = strong / new.size
        if repeat and not long:
            waiting.append(frame)
            continue
        if long:
            yield from map(Picked, waiting)
        waiting = []
        # In front of a fast camera, small movements with a pause between them are real.
        both, least = min(share, last_share), _LARGE if slow_changes >= _SLOW_AFTER else _VERY_LARGE
        stalled = long and both > least and frame.time_s - since <= MAX_SLOW_STEP_S
        yield Picked(frame, since if stalled else None)
        if both:
            slow_changes = slow_changes + (both > _LARGE) if long else 0
        if not repeat:
            picture, since, energy, last_share = new, frame.time_s, own_energy, share
    yield from map(Picked, waiting)
