"""Chooses the normal footage that is held out of training, to set the threshold."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool

_BLOCK_SEGMENTS = 24
"""The length of a held-out block, until there are as many blocks as allowed."""


def hold_out(
    lengths: Sequence[int], share: float, span: int, stride: int, most: int | None = None
) -> list[Bool[np.ndarray, " _samples"]]:
    """Marks up to `most` blocks spread evenly over the videos laid end to end.

    `span` is a segment's length and `stride` the distance between segments, in the same unit as
    `lengths`. However short the footage, a block holds three segments where its video allows.
    """
    ends = np.cumsum(lengths)
    wanted = share * ends[-1]
    blocks = max(1, round(wanted / (_BLOCK_SEGMENTS * stride)))
    blocks = min(blocks, most or blocks)
    length = max(round(wanted / blocks), span + 2 * stride)
    held = [np.zeros(n, bool) for n in lengths]
    for block in range(1, blocks + 1):
        end = round(block * ends[-1] / blocks)
        video = int(np.searchsorted(ends, end))
        stop = max(end - (ends[video] - lengths[video]), length)
        held[video][stop - length : stop] = True
        if most and length > lengths[video]:
            # A block that is longer than its video goes on into the videos before it.
            first = np.maximum(ends[video] - length - (ends - lengths), 0)
            for earlier in range(video):
                held[earlier][first[earlier] :] = True
    return held
