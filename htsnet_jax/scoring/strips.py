"""Packs consecutive segments into strips of frames, in which those that overlap share frames."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int, Shaped


class Strip(NamedTuple):
    frames: Shaped[np.ndarray, "m ..."]
    starts: Int[np.ndarray, " size"]
    """Each segment's first frame. It is 0 for an invalid one, and after the last."""
    segments: int


def strips_of(
    segments: Sequence[np.ndarray | None], blank: np.ndarray, size: int, stride: int
) -> Iterator[Strip]:
    """Each has room for `size` segments that start `stride` frames apart, so all have one shape.

    `blank` has a segment's shape. One that does not continue the last takes more room.
    """
    length = len(blank)
    shared = max(0, length - stride)
    room = shared + size * (length - shared)

    def strip() -> Strip:
        frames = np.concatenate([*parts, np.zeros((room - used, *blank.shape[1:]), blank.dtype)])
        return Strip(
            frames, np.pad(np.array(starts, np.int32), (0, size - len(starts))), len(starts)
        )

    parts: list[np.ndarray] = []
    starts: list[int] = []
    used, last = 0, blank
    for values in segments:
        if values is not None:
            continues = used and np.array_equal(last[length - shared :], values[:shared])
            new = values[shared:] if continues else values
            if used + len(new) > room:
                yield strip()
                parts, starts, used, new = [], [], 0, values
            parts.append(new)
            used, last = used + len(new), values
        starts.append(0 if values is None else used - length)
    yield strip()
