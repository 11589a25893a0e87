"""Eq. 11-13: the runs that reach the threshold and last long enough."""

import numpy as np

from htsnet_jax.data.holdout import runs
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
