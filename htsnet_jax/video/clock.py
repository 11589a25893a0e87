"""Repairs impossible timestamps, and finds the gaps in a recording."""

import statistics
from collections import deque
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

_MIN_STEP_S = 1 / 400
"""No camera's frames are closer together than this."""
_BURST_STEP_S = 1 / 70
"""Frames closer than this are a burst, if the video's mean rate is under a third of theirs."""
_CATCH_UP = 1 / 3
"""After a late frame, steps under this share of the usual one are of frames that were held up."""
_MAX_LATE_S = 1.0
_JUMP_BACK_S = 0.5
_FIRST_STEP_S, _RECENT_STEPS = 0.04, 15
MIN_GAP_S = 2.0
MAX_SLOW_STEP_S = 20.0
"""Even a slow camera gives a new picture this often."""
_MAX_LIVE_STEP_S = 60.0
_GAP_PERIODS = 5
"""A step between frames counts towards a video's length for at most this many usual steps."""
_SLOWING = 3
"""A step is a pause, and not a slower rate, if it is over this many times the step before."""


class Repair(NamedTuple):
    times: Float[np.ndarray, " frames"]
    """In seconds from the first frame."""
    crowded: Int[np.ndarray, "ranges 2"]
    """The frames that came impossibly soon after the one before."""


def jumps_back(stamps: Float[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
    """What to add to each stamp, so that a clock that was set back goes on from where it was."""
    steps = np.diff(stamps, prepend=stamps[0])
    usual = np.median(steps[steps > 0]) if (steps > 0).any() else 0.0
    return np.cumsum(np.where(steps < -_JUMP_BACK_S, usual - steps, 0))


def spread(stamps: Float[np.ndarray, " frames"]) -> Repair | None:
    """Spreads crowded frames out at the video's usual rate. None if it has no possible rate.

    They take the time from a pause beside them. Where there is none, the video gets longer.
    """
    steps = np.diff(stamps)
    mean = steps.clip(max=MIN_GAP_S).sum() / max(1, len(steps))
    crowded = _is_crowded(steps, mean) | _catching_up(steps)
    if not crowded.any():
        return Repair(stamps - stamps[0], np.zeros((0, 2), int))
    regular = steps[np.convolve(crowded, np.ones(3))[1:-1] == 0]
    owed, ranges = 0.0, true_ranges(crowded)
    if len(regular) < 3:  # There are only bursts, so the rate shows from one to the next.
        starts = ranges[:, 0]
        regular = np.diff(stamps[starts]) / np.diff(starts) if len(starts) > 1 else np.array([mean])
    if (period := np.median(regular)) < _MIN_STEP_S:
        return None
    for start, stop in ranges.tolist():
        owed += (period - steps[start:stop]).sum()
        steps[start:stop] = period
        for pause in (i for i in (start - 1, stop) if 0 <= i < len(steps)):
            steps[pause], owed = _repay(steps[pause], period, owed)
    return Repair(np.append(0, np.cumsum(steps)), ranges + 1)


def _catching_up(steps: Float[np.ndarray, " n"]) -> Bool[np.ndarray, " n"]:
    """The quick steps that make up for a late frame just before, as when a key frame is slow."""
    usual = np.median(steps) if len(steps) else 0.0
    quick = steps < _CATCH_UP * usual
    for start, stop in true_ranges(quick).tolist():
        gained = (usual - steps[start:stop]).sum()
        late = steps[start - 1] - usual if start else gained
        quick[start:stop] = usual < late + usual / 2 and gained - usual / 2 <= late <= _MAX_LATE_S
    return quick


class LiveClock:
    """Applies the rules of `spread` to a stream, whose usual rate and later pauses are unknown."""

    def __init__(self, fps: float = 0.0) -> None:
        """`fps` is a guess, for the first step: over RTSP, the first frame has no stamp."""
        self._stamp: float | None = None
        self._time, self._owed, self._started = 0.0, 0.0, False
        self._late = False
        first = 1 / fps if 1 <= fps <= 1 / _BURST_STEP_S else _FIRST_STEP_S
        self._steps: deque[float] = deque([first], maxlen=_RECENT_STEPS)

    def push(self, stamp: float | None) -> float:
        """The frame's time in seconds from the first."""
        last, self._stamp = self._stamp, stamp
        if not self._started:
            self._started = True
            return 0.0
        step = -np.inf if stamp is None or last is None else stamp - last
        usual = statistics.median_low(self._steps)
        catches_up = self._late and step < _CATCH_UP * usual
        self._late = catches_up or 2 * usual < step <= usual + _MAX_LATE_S
        if step > _MAX_LIVE_STEP_S:  # No stream is waited for so long, so its stamps are wrong.
            step = usual
        elif catches_up or _is_crowded(step, usual):
            # A burst takes its time from the next pause. A jump back has none to take.
            self._owed += usual - step if step > -_JUMP_BACK_S else 0
            step = usual
        else:
            step, self._owed = _repay(step, usual, self._owed)
            self._steps.append(step)
        self._time += step
        return self._time


def _is_crowded(step_s: Any, usual_s: float) -> Any:
    return step_s < np.clip(usual_s / 3, _MIN_STEP_S, _BURST_STEP_S)


def _repay(pause_s: float, usual_s: float, owed_s: float) -> tuple[float, float]:
    """Shortens a pause by the time that crowded frames were given. Also gives the rest of it."""
    taken = max(0.0, min(owed_s, pause_s - usual_s))
    return pause_s - taken, owed_s - taken


def true_ranges(flags: Bool[np.ndarray, " n"]) -> Int[np.ndarray, "ranges 2"]:
    """The start and the stop (excluded) of each range of consecutive True values."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)


def is_pause(step_s: np.ndarray | float, before_s: np.ndarray | float) -> Bool[np.ndarray, "*n"]:
    """Whether a long step between frames is a pause in the recording, or just its slow rate."""
    return np.greater(step_s, np.minimum(_SLOWING * before_s, MAX_SLOW_STEP_S))


def recorded_seconds(times: Float[np.ndarray, " frames"]) -> float:
    """A video's length, without any gaps in the recording."""
    if not len(steps := np.diff(times)):
        return 0.0
    return float(np.minimum(steps, _GAP_PERIODS * np.median(steps)).mean() * len(times))


def unbroken_ranges(
    times: Float[np.ndarray, " frames"], readable: Bool[np.ndarray, " frames"]
) -> Int[np.ndarray, "ranges 2"]:
    """The ranges of frames between the gaps, in which there is no picture for over 2 s."""
    index = np.flatnonzero(readable)
    steps = np.diff(times[index])
    gaps = np.flatnonzero((steps > MIN_GAP_S) & is_pause(steps, np.append(np.inf, steps)[:-1]))
    return np.column_stack([index[np.append(0, gaps + 1)], index[np.append(gaps, -1)] + 1])
