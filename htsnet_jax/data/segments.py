"""Ticks to segments, one at a time, so that memory does not grow with a video's length."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
from jaxtyping import Shaped

from htsnet_jax.config import Footage
from htsnet_jax.data.ticks import Tick


@dataclass(frozen=True)
class Segment:
    time_s: float
    """The time of its middle frame."""
    values: Shaped[np.ndarray, "frames ..."] | None
    """None where it would span a hole."""


def segments_of(ticks: Iterable[Tick], footage: Footage) -> Iterator[Segment]:
    """A clip shorter than a segment gives one all the same, with its end frames repeated."""
    recent: deque[Tick] = deque(maxlen=footage.frames)
    count = 0
    for count, tick in enumerate(ticks, start=1):
        recent.append(tick)
        if count >= footage.frames and (count - footage.frames) % footage.stride == 0:
            yield _segment(list(recent))
    if 0 < count < footage.frames:
        around = np.arange(footage.frames) - footage.frames // 2 + count // 2
        yield _segment([recent[i] for i in around.clip(0, count - 1)])


def _segment(ticks: list[Tick]) -> Segment:
    pixels = [tick.pixels for tick in ticks if tick.pixels is not None]
    whole = len(pixels) == len(ticks)
    return Segment(ticks[len(ticks) // 2].time_s, np.stack(pixels) if whole else None)


def in_batches(values: Iterable[np.ndarray], size: int) -> Iterator[tuple[np.ndarray, int]]:
    """Batches of one shape, and how many in each are not padding."""
    values = iter(values)
    while batch := list(islice(values, size)):
        yield np.stack(batch + batch[-1:] * (size - len(batch))), len(batch)
