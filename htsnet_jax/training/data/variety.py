"""Keeps a bounded, varied sample, so that rare states survive among many common ones."""

import numpy as np
from jaxtyping import Float, Int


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
        self._distances[slot, : len(distances)] = self._distances[: len(distances), slot] = (
            distances
        )
        self._distances[slot, slot] = np.inf
        return int(slot)
