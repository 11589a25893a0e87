"""Cuts a video's segments into windows of one size, and blends the windows' outputs again."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from htsnet_jax.config import Graph


class Windows(NamedTuple):
    segment: Int[np.ndarray, "windows size"]
    real: Bool[np.ndarray, "windows size"]
    """False for padding."""
    weight: Float[np.ndarray, "windows size"]
    """Sums to 1 over the places where a segment appears."""


def plan_windows(count: int, graph: Graph) -> Windows:
    """With a bounded reach the blend equals one graph over the whole video, exactly.

    Complete graphs have no such equal, so their windows overlap by half and cross-fade.
    """
    size = graph.window
    # Two layers, and one more hop for the degree of the farthest sender.
    halo = 3 * (graph.reach or 0)
    hop = size - 2 * halo if graph.reach else size // 2
    last = max(0, count - size)
    index = np.array([*range(0, last, hop), last])[:, None] + np.arange(size)
    before = np.where(index[:, :1] > 0, np.arange(size), size)
    after = np.where(index[:, -1:] < count - 1, np.arange(size)[::-1], size)
    margin = np.minimum(before, after)
    real = index < count
    weight = real * (margin >= halo if graph.reach else margin + 1)
    index = index.clip(max=count - 1)
    total = np.bincount(index.ravel(), weight.ravel())
    return Windows(index, real, (weight / total[index]).astype(np.float32))
