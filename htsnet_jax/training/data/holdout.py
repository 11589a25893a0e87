"""Chooses the normal footage that is held out of training, to set the threshold."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool

_BLOCK_SEGMENTS = 24
"""The length to aim for in each held-out block."""


def hold_out(
    lengths: Sequence[int], share: float, span: int, stride: int
) -> list[Bool[np.ndarray, " _samples"]]:
    """Marks blocks spread evenly over the videos laid end to end; no block crosses two videos.

    `span` is a segment's length and `stride` the distance between segments, in the same unit as
    `lengths`. However short the footage, a block holds three segments where its video allows.
    """
    ends = np.cumsum(lengths)
    wanted = share * ends[-1]
    blocks = max(1, round(wanted / (_BLOCK_SEGMENTS * stride)))
    length = max(round(wanted / blocks), span + 2 * stride)
    held = [np.zeros(n, bool) for n in lengths]
    for block in range(1, blocks + 1):
        end = round(block * ends[-1] / blocks)
        video = int(np.searchsorted(ends, end))
        stop = max(end - (ends[video] - lengths[video]), length)
        held[video][stop - length : stop] = True
    return held
