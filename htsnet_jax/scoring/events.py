"""Finds events: ranges of scores that reach a threshold and last long enough (eq. 11-13)."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple, TypeVar

import numpy as np
from jaxtyping import Bool, Float, Int

from htsnet_jax.scoring.frames import FrameScores
from htsnet_jax.video.clock import true_ranges
from htsnet_jax.video.faults import Fault
from htsnet_jax.video.recorder import clock_text

MIN_THRESHOLD = 0.5
"""Training sets none lower, since a score below this is within what it found normal."""

_MAX_ALARM_SHARE = 0.1
"""A calibrated threshold leaves at most this share of the footage in alarm."""
_LEVELS = 1000
"""Thresholds to try. They are spaced more closely near the top, where the answer usually is."""


@dataclass(frozen=True)
class Event:
    """Frames count from 1, and both ends are included."""

    video: str
    start_frame: int
    end_frame: int
    start_s: float
    end_s: float
    peak_frame: int
    peak_score: float
    strength: float
    """How far its cue rises above normal, in logits. It has no upper limit."""
    pattern: str = ""
    cue: str = ""
    """The cue that is stronger for most of it. Empty without a heat map."""
    box: tuple[int, int, int, int] | None = None
    """Left, top, right and bottom of the anomaly at its strongest, in the input's pixels."""
    box_s: float | None = None
    """The time of that moment."""
    start_time: str = ""
    end_time: str = ""
    """The clock times in ISO 8601, where they are known."""

    def shifted(self, frames: int, seconds: float) -> "Event":
        return replace(
            self,
            start_frame=self.start_frame + frames,
            end_frame=self.end_frame + frames,
            peak_frame=self.peak_frame + frames,
            start_s=self.start_s + seconds,
            end_s=self.end_s + seconds,
            box_s=None if self.box_s is None else self.box_s + seconds,
        )


Timed = TypeVar("Timed", Event, Fault)


def with_clock(item: Timed, start: datetime | None) -> Timed:
    """An event or a fault with its clock times, in a video that began at `start`."""
    times = clock_text(start, item.start_s), clock_text(start, item.end_s)
    return replace(item, start_time=times[0], end_time=times[1])


def kept_ranges(
    scores: Float[np.ndarray, " n"],
    threshold: float,
    min_segments: int,
    centres: Int[np.ndarray, " segments"] | None = None,
) -> Int[np.ndarray, "ranges 2"]:
    """Eq. 11-13: the ranges that reach the threshold and hold K segments, or all that there are.

    If the scores are of frames, `centres` has the index of each segment's middle frame.
    """
    centres = np.arange(len(scores)) if centres is None else centres
    ranges = true_ranges(scores >= threshold)
    first, after = np.searchsorted(centres, ranges).T
    return ranges[after - first >= min(min_segments, len(centres))]


def event_ranges(
    video: FrameScores, threshold: float, min_segments: int
) -> Int[np.ndarray, "ranges 2"]:
    """The kept ranges of a video's frames. None spans a gap in the recording."""
    if video.unbroken is None:
        return kept_ranges(video.scores, threshold, min_segments, video.centres)
    centres = np.arange(len(video.scores)) if video.centres is None else video.centres
    pieces = (
        start + kept_ranges(video.scores[start:stop], threshold, min_segments, centres - start)
        for start, stop in video.unbroken
    )
    return np.concatenate([np.zeros((0, 2), int), *pieces])


def find_events(video: FrameScores, threshold: float, min_segments: int) -> list[Event]:
    """The events that the scores alone show. Their strength is their peak score."""
    events = []
    for start, stop in event_ranges(video, threshold, min_segments).tolist():
        peak = start + int(video.scores[start:stop].argmax())
        times = float(video.times[start]), float(video.times[stop - 1])
        score = float(video.scores[peak])
        events.append(Event(video.video, start + 1, stop, *times, peak + 1, score, score))
    return events


def join_events(events: Sequence[Event], join_s: Mapping[str, float]) -> list[Event]:
    """Joins each event of the cues in `join_s` to its neighbours at the same place.

    The motion that brought an object belongs to its event, and a passer-by may hide it for a time.
    """
    joined: list[Event] = []
    for event in events:
        if joined and _continues(joined[-1], event, join_s):
            last = joined.pop()
            main = max(last, event, key=lambda each: (each.cue in join_s, each.strength))
            event = merge(last, event, main)
        joined.append(event)
    return joined


def merge(first: Event, second: Event, main: Event) -> Event:
    """One event from the start of the first to the end of the second, described as `main` is."""
    peak = max(first, second, key=lambda event: event.peak_score)
    return replace(
        main,
        video=first.video,
        start_frame=first.start_frame,
        start_s=first.start_s,
        end_frame=second.end_frame,
        end_s=second.end_s,
        peak_frame=peak.peak_frame,
        peak_score=peak.peak_score,
    )


def _continues(first: Event, second: Event, join_s: Mapping[str, float]) -> bool:
    limits = [join_s[event.cue] for event in (first, second) if event.cue in join_s]
    if not (limits and first.box and second.box):
        return False
    starts, ends = np.array([first.box, second.box]).reshape(2, 2, 2).swapaxes(0, 1)
    overlap = (starts.max(axis=0) < ends.min(axis=0)).all()
    return bool(overlap) and second.start_s - first.end_s <= max(limits)


def kept_segments(
    scores: Float[np.ndarray, " n"], threshold: float, min_segments: int
) -> Bool[np.ndarray, " n"]:
    """Marks the segments inside events, which are all that the pattern classifier sees."""
    kept = np.zeros(len(scores), bool)
    for start, stop in kept_ranges(scores, threshold, min_segments):
        kept[start:stop] = True
    return kept


def best_range(scores: Float[np.ndarray, " n"], min_segments: int) -> slice:
    """The K consecutive segments that would become an event first if the threshold fell."""
    length = min(min_segments, len(scores))
    start = int(np.lib.stride_tricks.sliding_window_view(scores, length).min(axis=1).argmax())
    return slice(start, start + length)


class HeldOutScores(NamedTuple):
    """The scores of the normal footage that training held out."""

    parts: list[Float[np.ndarray, " _segments"]]
    segments: float
    """The length of that footage. Of sampled footage, the parts hold the most varied moments."""

    def threshold(self, allowed: int, min_segments: int) -> float:
        videos = [FrameScores("", p * np.nan, p, centres=np.arange(len(p))) for p in self.parts]

        def count(level: float) -> int:
            return sum(len(event_ranges(video, level, min_segments)) for video in videos)

        return threshold_for(videos, allowed, count)


def threshold_for(
    videos: Sequence[FrameScores], allowed: int, count: Callable[[float], int]
) -> float:
    """Lowers the threshold for as long as the `count` of these videos' events is at most `allowed`.

    The search starts at the top, since a threshold below every score gives just one event a video.
    """
    scores = np.concatenate([v.scores[v.centres][v.eligible[v.centres]] for v in videos])
    levels = np.sort(scores)[::-1][: int(len(scores) * _MAX_ALARM_SHARE) + 1]
    ranks = np.unique(np.geomspace(1, len(levels), _LEVELS).round().astype(int)) - 1
    threshold = float(np.nextafter(levels[0], 2))
    for level in levels[ranks].tolist():
        if count(level) > allowed:
            break
        threshold = level
    return threshold
