"""Chooses footage: the part that is held out, and varied samples in which rare states survive."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

_BLOCK_SEGMENTS = 24
"""The length of a held-out block, until there are as many blocks as allowed."""
_ROUND = 128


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


def farthest_points(
    points: Float[np.ndarray, "n d"], count: int, given: int = 1
) -> Int[np.ndarray, " count"]:
    """Picks, again and again, the point farthest from all picked so far. It repeats if it must.

    It starts with the first `given` points.
    """
    norms, nearest, picked = (points**2).sum(axis=1), np.full(len(points), np.inf), [0]
    while len(picked) < min(count, len(points)):
        last = picked[-1]
        nearest = np.minimum(nearest, norms + norms[last] - 2 * points @ points[last])
        nearest[last] = -np.inf
        picked.append(len(picked) if len(picked) < given else int(nearest.argmax()))
    return np.resize(picked, count)


def spread_sample(
    points: Float[np.ndarray, "n d"], count: int, rng: np.random.Generator
) -> Int[np.ndarray, " picked"]:
    """Picks up to `count` of very many points, in rounds. Each round favours the farthest.

    Those of the first round are drawn at random, so that the usual points are well covered too.
    """
    if len(points) <= count:
        return np.arange(len(points))
    norms, nearest = (points**2).sum(axis=1), np.full(len(points), np.inf)
    picked = [rng.choice(len(points), max(1, count // 4), replace=False)]
    while (left := count - sum(map(len, picked))) > 0:
        last = picked[-1]
        nearest = np.minimum(nearest, norms + (norms[last] - 2 * points @ points[last].T).min(1))
        weights = nearest**2 + 1e-12
        picked.append(rng.choice(len(points), min(left, _ROUND), False, weights / weights.sum()))
    return np.concatenate(picked)


class VariedSample:
    """The same for a stream. A new point replaces one of the two closest, if it is less alike."""

    def __init__(self, capacity: int) -> None:
        self._points: list[np.ndarray] = []
        self._distances = np.full((capacity, capacity), np.inf, np.float32)

    def offer(self, point: Float[np.ndarray, " d"]) -> int | None:
        """The slot in which the point is kept, or None."""
        distances = np.array([np.square(kept - point).sum() for kept in self._points])
        if (slot := len(self._points)) < len(self._distances):
            self._points.append(point)
        else:
            slot, other = divmod(int(self._distances.argmin()), len(self._distances))
            if distances.min() <= self._distances[slot, other]:
                return None
            self._points[slot] = point
        self._distances[slot, : len(distances)] = distances
        self._distances[: len(distances), slot] = distances
        self._distances[slot, slot] = np.inf
        return int(slot)
