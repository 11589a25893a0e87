"""Tells whether footage shows the scene that a run was trained on."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float32, UInt8
from PIL import Image
from scipy import ndimage

from htsnet_jax.console import log
from htsnet_jax.data.segments import Segment
from htsnet_jax.data.store import Stored

_SIZE = (48, 32)
_LEAST_LIKENESS = 0.5
_SAME = 0.95
_STRETCH = 12
"""Segments whose median is a background."""


def signature(frame: UInt8[np.ndarray, "rows columns"]) -> Float32[np.ndarray, " d"]:
    """A thumbnail's edges at unit length, which the light and the contrast change little."""
    small = np.asarray(Image.fromarray(frame).resize(_SIZE, Image.Resampling.BOX), np.float32)
    edges = (small - ndimage.gaussian_filter(small, 3)).ravel()
    # Squashed, so that one stark object that lingers counts for no more than its area.
    edges = np.tanh(edges / (np.median(abs(edges)) + 0.5))
    # The constant makes two blank pictures alike.
    edges = np.append(edges, np.float32(0.15 * len(edges) ** 0.5))
    return edges / np.linalg.norm(edges)


def known_backgrounds(videos: Sequence[Stored]) -> Float32[np.ndarray, "n d"]:
    kept: list[np.ndarray] = []
    for video in videos:
        for row in np.unique(video.background):
            new = signature(video.read(row, row + 1)[0, ::2, ::2])
            if not kept or (np.stack(kept) @ new).max() < _SAME:
                kept.append(new)
    return np.stack(kept)


class Watch:
    """Compares each few seconds of a video with the known backgrounds, and warns once."""

    def __init__(self, path: Path, known: Float32[np.ndarray, "n d"]) -> None:
        self.path, self.known = path, known
        self.warning: str | None = None

    def over(self, segments: Iterable[Segment]) -> Iterator[Segment]:
        recent: list[Segment] = []
        checked = False
        for segment in segments:
            yield segment
            if segment.values is not None and not self.warning:
                recent.append(segment)
            if len(recent) == _STRETCH:
                self._check(recent)
                recent, checked = [], True
        if recent and not checked:
            self._check(recent)

    def _check(self, segments: list[Segment]) -> None:
        frames = [s.values[0, ::2, ::2] for s in segments[::4] if s.values is not None]
        background = np.sort(frames, axis=0)[len(frames) // 2]
        if (self.known @ signature(background)).max() < _LEAST_LIKENESS:
            self.warning = (
                f"from {int(segments[0].time_s)} s it looks like another camera: its background is "
                "unlike all that the run was trained on, so its scores mean little. Train a run "
                "on this camera's normal footage."
            )
            log.warning(f"{self.path}: {self.warning}")
