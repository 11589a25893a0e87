"""Eq. 11-13: the runs that reach the threshold and last long enough."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

from htsnet_jax.data.flags import runs
from htsnet_jax.scoring.results import Event, FrameScores


def find_events(video: FrameScores, threshold: float, min_segments: int) -> list[Event]:
    """A run of frames counts if it holds the middles of K segments, or of all that there are."""
    centres = np.arange(len(video.scores)) if video.centres is None else video.centres
    events = []
    for start, stop in runs(video.scores >= threshold).tolist():
        first, after = np.searchsorted(centres, [start, stop])
        if after - first >= min(min_segments, len(centres)):
            peak = start + int(video.scores[start:stop].argmax())
            times = float(video.times[start]), float(video.times[stop - 1])
            events.append(
                Event(video.video, start + 1, stop, *times, peak + 1, float(video.scores[peak]))
            )
    return events


def kept_segments(
    scores: Float[np.ndarray, " n"], threshold: float, min_segments: int
) -> Bool[np.ndarray, " n"]:
    """Eq. 13: what the pattern classifier sees of a video."""
    kept = np.zeros(len(scores), bool)
    for start, stop in runs(scores >= threshold):
        kept[start:stop] = stop - start >= min(min_segments, len(scores))
    return kept


def best_run(scores: Float[np.ndarray, " n"], min_segments: int) -> slice:
    """The K consecutive segments that a falling threshold would keep first."""
    length = min(min_segments, len(scores))
    start = int(np.lib.stride_tricks.sliding_window_view(scores, length).min(axis=1).argmax())
    return slice(start, start + length)


def threshold_for(videos: Sequence[FrameScores], allowed: int, min_segments: int) -> float:
    """Lowers the threshold for as long as these videos give no more events than allowed.

    It must come from above, since a threshold below every score gives just one event a video.
    It stops where a tenth of the footage would be in alarm, however few the events.
    """
    scores = np.concatenate([video.scores[video.centres] for video in videos])
    levels = np.sort(scores)[::-1][: len(scores) // 10 + 1]
    # Every level near the top, where the answer usually lies; further down, steps of 1%.
    ranks = np.unique(np.geomspace(1, len(levels), 1000).round().astype(int)) - 1
    threshold = float(np.nextafter(levels[0], 2))
    for level in levels[ranks].tolist():
        if sum(len(find_events(video, level, min_segments)) for video in videos) > allowed:
            break
        threshold = level
    return threshold
