"""Keeps a picture of each event's peak during scoring, so that the report decodes nothing again."""

import heapq
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image

from htsnet_jax.video.segments import Segment

MAX_SNAPSHOTS = 500
SNAPSHOT_SIDE = 360


@dataclass(frozen=True, order=True)
class Snapshot:
    strength: float
    time_s: float
    jpeg: bytes = field(repr=False, compare=False)
    heat_map: UInt8[np.ndarray, "rows columns"] = field(repr=False, compare=False)


def thumbnails(segments: Sequence[Segment]) -> np.ndarray:
    """Each segment's middle frame in colour, or None, as an array of objects."""
    small = (s.original.thumbnail(SNAPSHOT_SIDE) if s.original else None for s in segments)
    return np.fromiter(small, object)


class PeakSnapshots:
    """Keeps the strongest segment of each range in alarm, for the strongest ranges."""

    def __init__(self) -> None:
        self._kept: list[Snapshot] = []
        self._best: tuple[float, float, np.ndarray, np.ndarray] | None = None

    def push(
        self,
        times: Float[np.ndarray, " n"],
        strengths: Float[np.ndarray, " n"],
        pictures: np.ndarray,
        heat_maps: UInt8[np.ndarray, "n rows columns"],
    ) -> None:
        """A strength is NaN where the score is below the threshold."""
        for i, strength in enumerate(strengths.tolist()):
            if math.isnan(strength) or pictures[i] is None:
                self._end_range()
            elif self._best is None or strength > self._best[0]:
                self._best = strength, float(times[i]), pictures[i], heat_maps[i].copy()

    def collect(self) -> list[Snapshot]:
        self._end_range()
        return self._kept

    def _end_range(self) -> None:
        if self._best is None:
            return
        (strength, time_s, picture, heat_map), self._best = self._best, None
        Image.fromarray(picture).save(jpeg := io.BytesIO(), "JPEG", quality=90)
        push = heapq.heappush if len(self._kept) < MAX_SNAPSHOTS else heapq.heappushpop
        push(self._kept, Snapshot(strength, time_s, jpeg.getvalue(), heat_map))
