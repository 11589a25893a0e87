"""Finds the stretches of a video whose scores say little, such as frozen or dark ones."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Bool, Float, Int, UInt8

from htsnet_jax.video.clock import MIN_GAP_S, true_ranges

NOT_EXAMINED, FROZEN, DARK = "not_examined", "frozen", "dark"
NO_PICTURE, MOVED, UNREADABLE = "no_picture", "moved", "unreadable"
MEANINGS = {
    NOT_EXAMINED: "motion was not examined",
    FROZEN: "the picture was frozen",
    DARK: "the picture was dark or blank",
    NO_PICTURE: "the camera gave no picture",
    MOVED: "the view was not the run's",
    UNREADABLE: "the file could not be read",
}

Period = tuple[float, float]
"""A start and an end in seconds, both included."""

_MIN_DARK_S, _MIN_FROZEN_S = 1.0, 4.0
_SURELY_FROZEN_S = 30.0
"""A picture that has stopped at once for this long is frozen, however it goes on."""
_CHECKED_PIXELS = 4096
_CAPTION_SHARE = 0.125
"""A recorder writes its clock within this share of the height from the top or the bottom."""
_BLACK, _BLANK = 16, 3
"""In a dark picture, 99% of the pixels are below the first, or all but 2% lie within the second."""
_HISTORY = 6
_STOPPED = 0.08
"""A freeze cuts the mean squared change between pictures to this share, at once."""
_RESUMED = 0.8
"""It ends with at least this share of the largest change before it. A pause in motion does not."""
_STEADY = 0.75
_SLOWING = 0.6
"""Motion that has fallen to this share just before it stops has come to rest, as a door does."""
_MIN_CHANGE, _MAX_DRIFT = 0.5, 16.0
"""As mean squares: the least change before a freeze, and the most that a codec adds during one."""
_STRONG = 24
_MIN_MOVER = 0.001
"""As a share of the pixels."""


@dataclass(frozen=True)
class Fault:
    """Frames count from 1, and both ends are included."""

    video: str
    start_frame: int
    end_frame: int
    start_s: float
    end_s: float
    kind: str
    start_time: str = ""
    end_time: str = ""
    """The clock times in ISO 8601, where they are known."""

    @property
    def frames(self) -> int:
        return self.end_frame - self.start_frame + 1

    def shifted(self, frames: int, seconds: float) -> "Fault":
        return replace(
            self,
            start_frame=self.start_frame + frames,
            end_frame=self.end_frame + frames,
            start_s=self.start_s + seconds,
            end_s=self.end_s + seconds,
        )


def between_captions(rows: int) -> slice:
    margin = round(_CAPTION_SHARE * rows)
    return slice(margin, rows - margin)


def is_dark(pixels: UInt8[np.ndarray, " n"]) -> bool:
    low, high = np.bincount(pixels).cumsum().searchsorted([0.01 * len(pixels), 0.99 * len(pixels)])
    return bool(high < _BLACK or high - low < _BLANK)


class PictureCheck:
    """Collects the periods in which a video's pictures are dark or frozen.

    A quiet scene may give identical pictures too. So a picture is frozen only if it stops at once,
    with its sensor noise or with something in mid-motion, and if it ends with a jump.
    """

    def __init__(self, ignored: Bool[np.ndarray, "height width"]) -> None:
        outside = np.ones_like(ignored)
        outside[between_captions(len(ignored))] = False
        self._watched, self._inner = _some_pixels(ignored), _some_pixels(ignored | outside)
        self.dark: list[Period] = []
        self.frozen: list[Period] = []
        self._recent: deque[tuple[float, np.ndarray, float]] = deque(maxlen=_HISTORY)
        """Times, pixels, and their mean squared change from the picture before."""
        self._dark_since: float | None = None
        self._freeze: tuple[float, np.ndarray, list[float]] | None = None
        """The time, the pixels, and the mean squared changes before it."""

    def push(self, time_s: float, picture: UInt8[np.ndarray, "height width"]) -> None:
        x = picture.take(self._inner).astype(np.float32)
        if not (dark := is_dark(picture.take(self._watched))):
            self._end_dark()
        elif self._dark_since is None:
            self._dark_since = time_s
        change = _mean_square(x - self._recent[-1][1]) if self._recent else 0.0
        if self._recent and time_s - self._recent[-1][0] > MIN_GAP_S:
            self._end_freeze(confirmed=False)  # Nothing is known of the time in between.
        elif self._freeze:
            _, held, before = self._freeze
            if _mean_square(x - held) > min(min(before) / 2, _MAX_DRIFT):
                abrupt = self._recent[-1][2] <= _STOPPED * min(before)
                self._end_freeze(confirmed=abrupt and change >= _RESUMED * max(before))
        elif not dark and (before := self._stopped_from(change)):
            self._freeze = *self._recent[-1][:2], before
        self._recent.append((time_s, x, change))

    @property
    def in_darkness(self) -> bool:
        return self._dark_since is not None

    @property
    def dark_so_far(self) -> list[Period]:
        """With the darkness that has not ended yet."""
        since = self._dark_since
        lasting = since is not None and self._recent[-1][0] - since >= _MIN_DARK_S
        return self.dark + [(since or 0.0, self._recent[-1][0])] if lasting else self.dark

    @property
    def frozen_so_far(self) -> list[Period]:
        """With a freeze that has not ended yet, once it has lasted long enough to be sure."""
        if self._freeze and self._recent[-1][0] - self._freeze[0] >= _SURELY_FROZEN_S:
            return [*self.frozen, (self._freeze[0], self._recent[-1][0])]
        return self.frozen

    @property
    def in_doubt_since(self) -> float:
        """When the picture stopped, if that may yet turn out to be a freeze."""
        sure = len(self.frozen_so_far) > len(self.frozen)
        return self._freeze[0] if self._freeze and not sure else np.inf

    def flush(self) -> None:
        self._end_dark()
        if self._freeze:
            # No jump confirms this one, so the motion before it must not have been slowing at all.
            earlier, later = np.reshape(self._freeze[2], (2, -1)).min(axis=1)
            self._end_freeze(confirmed=later >= _STEADY * earlier)
        self._recent.clear()

    def _stopped_from(self, change: float) -> list[float]:
        """The changes between the last pictures, if they have stopped at once. Otherwise none."""
        # The last change may be a partial one.
        before = [step for _, _, step in self._recent][1:-1]
        if len(self._recent) < _HISTORY or min(before) < max(_MIN_CHANGE, change / _STOPPED):
            return []
        if before[-1] < _SLOWING * np.median(before):
            return []
        *earlier, held = (pixels for _, pixels, _ in self._recent)
        noisy = np.median(abs(np.diff(earlier, axis=0)), axis=1).min() >= 1
        # Something that has left the picture covers no new pixels.
        covered = (abs(np.array(earlier[:-1]) - held).min(axis=0) > _STRONG).mean()
        return before if noisy or covered > _MIN_MOVER else []

    def _end_dark(self) -> None:
        self.dark, self._dark_since = self.dark_so_far, None

    def _end_freeze(self, confirmed: bool) -> None:
        least_s = _MIN_FROZEN_S if confirmed else _SURELY_FROZEN_S
        if self._freeze and self._recent[-1][0] - self._freeze[0] >= least_s:
            self.frozen.append((self._freeze[0], self._recent[-1][0]))
        self._freeze = None


def frames_in(
    times: Float[np.ndarray, " frames"], periods: Iterable[Period], slack_s: float = 0.0
) -> Bool[np.ndarray, " frames"]:
    """Marks the frames in the periods, and up to `slack_s` after them."""
    edges = np.array(list(periods)).reshape(-1, 2) + np.array([-1e-6, slack_s + 1e-6])
    starts, stops = (
        np.bincount(index, minlength=len(times) + 1) for index in np.searchsorted(times, edges.T)
    )
    return np.cumsum(starts - stops)[:-1] > 0


def faults_of(
    video: str, times: Float[np.ndarray, " frames"], flags: dict[str, Bool[np.ndarray, " frames"]]
) -> list[Fault]:
    """A fault for each range of flagged frames, by kind."""
    faults = [
        Fault(video, start + 1, stop, float(times[start]), float(times[stop - 1]), kind)
        for kind, flagged in flags.items()
        for start, stop in true_ranges(flagged).tolist()
    ]
    return sorted(faults, key=lambda fault: fault.start_frame)


def _mean_square(x: Float[np.ndarray, " n"]) -> float:
    return float(x @ x) / len(x)


def _some_pixels(ignored: Bool[np.ndarray, "height width"]) -> Int[np.ndarray, " n"]:
    watched = np.flatnonzero(~ignored | ignored.all())
    return watched[:: len(watched) // _CHECKED_PIXELS | 1]
