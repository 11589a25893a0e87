"""Finds the places where the normal footage shows traffic in one direction only."""

import numpy as np
from jaxtyping import Bool, Float

from htsnet_jax.config import CELL
from htsnet_jax.video.working_frames import Size

_PERIOD_S = 10
"""Blobs within one such period are mostly the same objects, so periods count as the evidence."""
_SMALLEST_REGION = 16
_MIN_SPEED = 0.4
"""In pixels a sample. A slower blob has no reliable direction."""
_OPPOSITE = -0.3
"""A direction whose cosine with the main one is below this goes against it."""
_MAX_OPPOSED = 0.03
"""The share of blobs that may go against the main direction, since velocities are estimates."""


def one_way_cells(
    centres: Float[np.ndarray, "n 2"],
    velocities: Float[np.ndarray, "n 2"],
    times: Float[np.ndarray, " n"],
    size: Size,
    min_periods: int,
) -> Bool[np.ndarray, "rows columns"]:
    """Tests squares of every size from 16 pixels up. A small one may have too little traffic."""
    speeds = np.hypot(*velocities.T)
    moving = speeds > _MIN_SPEED
    centres, periods = centres[moving], times[moving] // _PERIOD_S
    directions = velocities[moving] / speeds[moving, None]
    one_way, side = np.zeros((size[0] // CELL, size[1] // CELL), bool), _SMALLEST_REGION
    while side < 2 * max(size):
        squares, owner = np.unique(centres // side, axis=0, return_inverse=True)
        for i, square in enumerate(squares.astype(int) * (side // CELL)):
            inside = owner.ravel() == i
            main = directions[inside].sum(axis=0)
            opposed = directions[inside] @ main <= _OPPOSITE * np.hypot(*main)
            if opposed.mean() <= _MAX_OPPOSED and len(np.unique(periods[inside])) >= min_periods:
                one_way[tuple(slice(start, start + side // CELL) for start in square)] = True
        side *= 2
    return one_way
