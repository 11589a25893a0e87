"""Warns when footage does not show the scene that a model was trained on."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from jaxtyping import Float32, UInt8
from PIL import Image
from scipy import ndimage

from htsnet_jax.console import log
from htsnet_jax.video.segments import Segment

Signatures = Float32[np.ndarray, "n d"]

_SIZE = (48, 32)
_MIN_SIMILARITY = 0.5
"""A background less similar than this to every known one is from another camera."""
_DUPLICATE = 0.95
"""A background at least this similar to a known one is not stored."""
_SEGMENTS_PER_CHECK = 12


def signature(frame: UInt8[np.ndarray, "height width"]) -> Float32[np.ndarray, " d"]:
    """A unit vector of a thumbnail's edges. Light and contrast change it little."""
    image = Image.fromarray(frame[::2, ::2]).resize(_SIZE, Image.Resampling.BOX)
    small = np.asarray(image, np.float32)
    edges = (small - ndimage.gaussian_filter(small, 3)).ravel()
    # Squashed, so that one high-contrast object counts for no more than its area.
    edges = np.tanh(edges / (np.median(abs(edges)) + 0.5))
    # The constant makes two blank pictures alike.
    edges = np.append(edges, np.float32(0.15 * len(edges) ** 0.5))
    return edges / np.linalg.norm(edges)


def distinct_signatures(backgrounds: Iterable[UInt8[np.ndarray, "height width"]]) -> Signatures:
    kept: list[np.ndarray] = []
    for new in map(signature, backgrounds):
        if not kept or (np.stack(kept) @ new).max() < _DUPLICATE:
            kept.append(new)
    return np.stack(kept)


class CameraCheck:
    """Compares a video's background with the known ones every few seconds, and warns once."""

    def __init__(self, path: Path, known: Signatures) -> None:
        self.warning: str | None = None
        self._path, self._known = path, known
        self._recent: list[tuple[float, np.ndarray]] = []
        self._checked = False

    def push(self, segment: Segment) -> None:
        if segment.values is not None and not self.warning:
            self._recent.append((segment.time_s, segment.values[0]))
        if len(self._recent) == _SEGMENTS_PER_CHECK:
            self._check()

    def flush(self) -> None:
        """Checks a video that was too short for a regular check."""
        if self._recent and not self._checked:
            self._check()

    def _check(self) -> None:
        times, frames = zip(*self._recent[::4], strict=True)
        self._recent, self._checked = [], True
        background = np.sort(frames, axis=0)[len(frames) // 2]
        if (self._known @ signature(background)).max() < _MIN_SIMILARITY:
            self.warning = (
                f"from {int(times[0])} s it looks like another camera. Its background matches "
                "none in the training footage, so its scores mean little. Train a run on this "
                "camera's normal footage."
            )
            log.warning(f"{self._path}: {self.warning}")
