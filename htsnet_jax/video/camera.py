"""Finds where footage does not show the scene that a model was trained on."""

from collections.abc import Iterable

import numpy as np
from jaxtyping import Float, Float32, UInt8
from PIL import Image
from scipy import ndimage

from htsnet_jax.video.faults import Period, between_captions, is_dark
from htsnet_jax.video.segments import Segment

Signatures = Float32[np.ndarray, "n d"]
"""For frames, the distinct backgrounds. For features, the least and the greatest scale."""

_SIZE = (48, 32)
_MIN_SIMILARITY = 0.5
"""A background less similar than this to every known one is from another camera."""
_DUPLICATE = 0.95
"""A background at least this similar to a known one is not stored."""
_SEGMENTS_PER_CHECK = 12
_FAILED_CHECKS = 8
"""The view has changed if this many checks in a row fail, or half of a short video's. Light that
is switched, or someone close to the lens, spoils only a few."""
_MIN_TURN, _MAX_TURN = 2, 12
"""In a signature's pixels."""
_BETTER_TURNED = 1.15
"""A camera has been turned if undoing that raises the similarity by this factor."""
_SAME_HALF = 0.7
"""If half of the view is this similar, something hides the rest, and the camera has not moved."""
_CARD_SHARE, _CARD_LEVELS = 0.8, 3
"""A recorder's card has this share of its pixels within this many grey levels of one value."""
_NOTICE_CONTRAST = 32
_CARD_CHANGE = 0.005
"""At most this share of its pixels change within a segment."""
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


def _when_turned(known: Float32[np.ndarray, " d"], new: Float32[np.ndarray, " d"]) -> float:
    """The greatest similarity of two signatures, over the turns that the camera may have made."""
    first, second = (x[:-1].reshape(_SIZE[::-1]) for x in (known, new))
    shape = 2 * _SIZE[1] - 1, 2 * _SIZE[0] - 1
    match = np.fft.irfft2(
        np.fft.rfft2(first, shape) * np.fft.rfft2(second[::-1, ::-1], shape), shape
    )
    right, down = (abs(np.arange(1 - side, side)) for side in _SIZE)
    turn = np.maximum(down[:, None], right)
    return float(match[(turn >= _MIN_TURN) & (turn <= _MAX_TURN)].max() + known[-1] * new[-1])


def _best_half(known: Float32[np.ndarray, " d"], new: Float32[np.ndarray, " d"]) -> float:
    """The greatest similarity of two signatures in the left, right, top or bottom half."""
    both = np.stack([known, new])[:, :-1].reshape(2, *_SIZE[::-1])
    halves = [half.reshape(2, -1) for axis in (1, 2) for half in np.split(both, 2, axis)]
    return max(float(a @ b / (np.linalg.norm(a) * np.linalg.norm(b) + 1e-6)) for a, b in halves)


def share_a_scene(first: Signatures, second: Signatures) -> bool:
    """Also true if the camera has been turned a little."""
    turned = (_when_turned(known, new) for known in first for new in second)
    return bool((first @ second.T).max() >= _MIN_SIMILARITY) or any(
        similarity >= _MIN_SIMILARITY for similarity in turned
    )


class CameraCheck:
    """Collects the periods in which the view is not the run's, or is a recorder's card."""

    def __init__(self, known: Signatures, half_segment_s: float) -> None:
        self._known, self._half_s = known, half_segment_s
        self.cards: list[Period] = []
        self.moved: list[Period] = []
        self.warning: str | None = None
        self._recent: list[tuple[float, np.ndarray]] = []
        self._checks, self._failed = 0, 0
        """The number of checks so far, and of the latest ones that have failed in a row."""
        self._failing_since = self._now = 0.0

    @property
    def moved_so_far(self) -> list[Period]:
        if self._failed >= _FAILED_CHECKS:
            return [*self.moved, (self._failing_since, np.inf)]
        return self.moved

    @property
    def in_doubt_since(self) -> float:
        return self._failing_since if 0 < self._failed < _FAILED_CHECKS else np.inf

    def push(self, segment: Segment) -> None:
        if segment.values is None:
            return
        start, self._now = segment.time_s - self._half_s, segment.time_s + self._half_s
        if self._is_card(segment.values):
            continues = self.cards and start <= self.cards[-1][1] + 1e-6
            self.cards.append((self.cards.pop()[0] if continues else start, self._now))
            self._recent = []
            return
        self._recent.append((start, segment.values[0]))
        if len(self._recent) == _SEGMENTS_PER_CHECK:
            self._check()

    def flush(self) -> None:
        if self._recent and not self._checks:
            self._check()
        if self._failed and 2 * self._failed >= self._checks:
            self._failed = max(self._failed, _FAILED_CHECKS)
            self._set_warning()

    def _is_card(self, frames: UInt8[np.ndarray, "frames height width"]) -> bool:
        """True for a still notice on a plain ground, unless the scene itself is like that."""
        first, last = frames[[0, -1], between_captions(frames.shape[1])][:, ::3, ::3].astype(int)
        levels = np.convolve(np.bincount(first.ravel()), np.ones(2 * _CARD_LEVELS + 1))
        return bool(
            levels.max() >= _CARD_SHARE * first.size
            and np.ptp(first) > _NOTICE_CONTRAST
            and (abs(last - first) > _CARD_LEVELS).mean() <= _CARD_CHANGE
            and (self._known @ signature(frames[0])).max() < _MIN_SIMILARITY
        )

    def _check(self) -> None:
        times, frames = zip(*self._recent[::4], strict=True)
        self._recent, background = [], _middle(*frames)
        if is_dark(background[::2, ::2].ravel()):
            return
        self._checks += 1
        if self._is_known(signature(background)):
            if self._failed >= _FAILED_CHECKS:
                self.moved.append((self._failing_since, times[0]))
            self._failed = 0
            return
        if not self._failed:
            self._failing_since = times[0]
        self._failed += 1
        if self._failed == _FAILED_CHECKS:
            self._set_warning()

    def _is_known(self, new: Float32[np.ndarray, " d"]) -> bool:
        similarities = self._known @ new
        nearest, best = self._known[similarities.argmax()], similarities.max()
        if _when_turned(nearest, new) >= _BETTER_TURNED * max(best, _MIN_SIMILARITY):
            return False
        return bool(best >= _MIN_SIMILARITY) or _best_half(nearest, new) >= _SAME_HALF

    def _set_warning(self) -> None:
        self.warning = (
            "it looks like another camera, or one that has been turned. Its view matches none in "
            "the training footage, so its scores mean little. If the camera has only been turned, "
            "add some of this footage with `htsnet train --from`. Otherwise train a run on it."
        )


def feature_scale(rows: Float[np.ndarray, "rows ..."]) -> float:
    """The median over the rows of their root mean square."""
    return float(np.median(np.sqrt(np.square(rows.reshape(len(rows), -1), dtype=float).mean(1))))


def check_scale(rows: Float[np.ndarray, "rows ..."], known: Signatures) -> str | None:
    """The warning for features that are far larger or smaller than every training video's."""
    scale, low, high = feature_scale(rows), known.min(), known.max()
    if low / _SCALE_FACTOR <= scale <= high * _SCALE_FACTOR:
        return None
    return (
        f"its features look like those of another camera or extractor. Their root mean square is "
        f"{scale:.3g}, against {low:.3g} to {high:.3g} in training, so its scores mean little. "
        "Extract and normalise them as the training features were."
    )
