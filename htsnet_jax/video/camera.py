"""Warns when footage does not show the scene that a model was trained on."""

from collections import deque
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from jaxtyping import Float, Float32, UInt8
from PIL import Image
from scipy import ndimage

from htsnet_jax.messages import log
from htsnet_jax.video.faults import is_dark
from htsnet_jax.video.segments import Segment

Signatures = Float32[np.ndarray, "n d"]
"""For frames, the distinct backgrounds. For features, the least and the greatest scale."""

_SIZE = (48, 32)
_MIN_SIMILARITY = 0.5
"""A background less similar than this to every known one is from another camera."""
_DUPLICATE = 0.95
"""A background at least this similar to a known one is not stored."""
_SEGMENTS_PER_CHECK = 12
_RECENT_CHECKS = 24
"""It is another camera if half of this many consecutive checks fail, or half of a short video's.
Light that is switched, or someone close to the lens, spoils only a few."""
_SCALE_FACTOR = 2.0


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


def _middle(*frames: np.ndarray) -> np.ndarray:
    """The median of one to three frames, or the higher of two. Sorting is far slower."""
    first, second, third = frames[0], frames[len(frames) // 2], frames[-1]
    return np.clip(third, np.minimum(first, second), np.maximum(first, second))


def share_a_scene(first: Signatures, second: Signatures) -> bool:
    return bool((first @ second.T).max() >= _MIN_SIMILARITY)


class CameraCheck:
    """Compares a video's background with the known ones every few seconds, and warns once."""

    def __init__(self, path: Path, known: Signatures) -> None:
        self.warning: str | None = None
        self._path, self._known = path, known
        self._recent: list[tuple[float, np.ndarray]] = []
        self._checks: deque[tuple[float, bool]] = deque(maxlen=_RECENT_CHECKS)
        """The time of each recent check, and whether it failed."""

    def push(self, segment: Segment) -> None:
        if segment.values is not None and not self.warning:
            self._recent.append((segment.time_s, segment.values[0]))
        if len(self._recent) == _SEGMENTS_PER_CHECK:
            self._check()
            if len(self._checks) == _RECENT_CHECKS:
                self._judge()

    def flush(self) -> None:
        if self._recent and not self._checks:
            self._check()
        if not self.warning:
            self._judge()

    def _check(self) -> None:
        times, frames = zip(*self._recent[::4], strict=True)
        self._recent, background = [], _middle(*frames)
        if not is_dark(background[::2, ::2].ravel()):
            failed = not share_a_scene(self._known, signature(background))
            self._checks.append((times[0], failed))

    def _judge(self) -> None:
        failed = [time for time, bad in self._checks if bad]
        if failed and 2 * len(failed) >= len(self._checks):
            self.warning = (
                f"from {int(failed[0])} s it looks like another camera. Its background matches "
                "none in the training footage, so its scores mean little. Train a run on this "
                "camera's normal footage."
            )
            log.warning(f"{self._path}: {self.warning}")


def feature_scale(rows: Float[np.ndarray, "rows ..."]) -> float:
    """The median over the rows of their root mean square."""
    return float(np.median(np.sqrt(np.square(rows.reshape(len(rows), -1), dtype=float).mean(1))))


def check_scale(path: Path, rows: Float[np.ndarray, "rows ..."], known: Signatures) -> str | None:
    """Warns of features that are far larger or smaller than every training video's."""
    scale, low, high = feature_scale(rows), known.min(), known.max()
    if low / _SCALE_FACTOR <= scale <= high * _SCALE_FACTOR:
        return None
    warning = (
        f"its features look like those of another camera or extractor. Their root mean square is "
        f"{scale:.3g}, against {low:.3g} to {high:.3g} in training, so its scores mean little. "
        "Extract and normalise them as the training features were."
    )
    log.warning(f"{path}: {warning}")
    return warning
