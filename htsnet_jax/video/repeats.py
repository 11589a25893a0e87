"""Drops the frames that only repeat a picture, as when a slow camera is padded to a higher rate."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Int16
from scipy import ndimage

from htsnet_jax.config import Footage
from htsnet_jax.video.clock import MAX_SLOW_STEP_S
from htsnet_jax.video.decode.frame import Frame
from htsnet_jax.video.working_frames import part_in_use

_CODEC_NOISE, _STRONG = 6, 24
"""In grey levels: what encoding a picture again may change, and what only motion or light does."""
_REPEAT = 0.05
"""A repeat changes by at most this share of the energy of the last real change."""
_FEW_PIXELS = 3
_LARGE, _VERY_LARGE = 0.0025, 0.01
"""Shares of strongly changed pixels. A ticking clock stays below the first."""
_SLOW_AFTER = 4
"""A camera counts as slow after this many large changes with no quick change among them."""
_JUMP = 2.5
"""Frames are lost if a change has this many times the energy of those on both sides of it."""


class Picked(NamedTuple):
    frame: Frame
    stalled_since: float | None = None
    """Set if the frame ends a stall: a picture that stayed too long between two large changes."""


def change_between(first: np.ndarray, second: np.ndarray) -> tuple[float, int]:
    """The energy of the change beyond a codec's noise, and how many pixels changed strongly."""
    difference = abs(first - second)
    excess = (difference[difference > _CODEC_NOISE] - _CODEC_NOISE).astype(float)
    return float(excess @ excess), int(np.count_nonzero(excess > _STRONG - _CODEC_NOISE))


def glance_at(frame: Frame, footage: Footage) -> Int16[np.ndarray, "rows columns"]:
    assert frame.picture
    return part_in_use(frame.picture.glance(), footage).astype(np.int16)


def frames_are_lost(before: Sequence[np.ndarray], after: Sequence[np.ndarray]) -> bool:
    """Whether moving things jump from the last glances at one file to the first at the next."""
    if len({glance.shape for glance in (*before, *after)}) > 1:
        return True
    steps = [
        max((change_between(*pair)[0] for pair in pairwise(side)), default=0.0)
        for side in (before, after)
    ]
    if not min(steps):
        return False
    # Something that appears at the join and stays is no sign of lost frames.
    moving = np.any([np.ptp(side, axis=0) > _STRONG for side in (before, after)], axis=0)
    near = ndimage.binary_dilation(moving, iterations=2)
    energy, strong = change_between(before[-1][near], after[0][near])
    return strong > _FEW_PIXELS and energy > _JUMP * max(steps)


class RepeatFilter:
    """Picks each picture's first frame. If a picture stays for over `longest_s`, all its frames."""

    def __init__(self, footage: Footage, longest_s: float) -> None:
        self._footage, self._longest_s = footage, longest_s
        self._picture = np.zeros(0, np.int16)
        self._since = 0.0
        self._energy, self._share = 0.0, 0.0
        """Of the change that brought the picture: its energy, and the strongly changed pixels."""
        self._slow_changes = _SLOW_AFTER
        self.waiting: list[Frame] = []
        """The repeats so far."""

    def push(self, frame: Frame) -> list[Picked]:
        new, repeat, energy, share = glance_at(frame, self._footage), False, 0.0, 0.0
        stayed_s = frame.time_s - self._since
        long = stayed_s > self._longest_s
        if new.shape == self._picture.shape:
            energy, strong = change_between(new, self._picture)
            repeat = strong <= _FEW_PIXELS and energy <= _REPEAT * self._energy
            share = strong / new.size
        if repeat and not long:
            self.waiting.append(frame)
            return []
        repeats = self.flush()
        # In front of a fast camera, small movements with a pause between them are real.
        least = _LARGE if self._slow_changes >= _SLOW_AFTER else _VERY_LARGE
        both = min(share, self._share)
        stalled = long and both > least and stayed_s <= MAX_SLOW_STEP_S
        picked = Picked(frame, self._since if stalled else None)
        if both:
            self._slow_changes = self._slow_changes + (both > _LARGE) if long else 0
        if not repeat:
            self._picture, self._since, self._energy, self._share = new, frame.time_s, energy, share
        return [*repeats, picked] if long else [picked]

    def flush(self) -> list[Picked]:
        repeats, self.waiting = self.waiting, []
        return [Picked(frame) for frame in repeats]
