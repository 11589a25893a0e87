"""Finds the threshold at which normal footage gives a chosen number of events."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from htsnet_jax.scoring.events import event_ranges
from htsnet_jax.scoring.frames import FrameScores

MIN_THRESHOLD = 0.5
"""Training sets none lower, since a score below this is within what it found normal."""

_MAX_ALARM_SHARE = 0.1
"""A calibrated threshold leaves at most this share of the footage in alarm."""
_LEVELS = 1000
"""Thresholds to try. They are spaced more closely near the top, where the answer usually is."""


class HeldOutScores(NamedTuple):
    """The scores of the normal footage that training held out."""

    parts: list[Float[np.ndarray, " _segments"]]
    segments: float
    """The length of that footage. Of sampled footage, the parts hold the most varied moments."""

    def threshold(self, allowed: int, min_segments: int) -> float:
        videos = [FrameScores("", p * np.nan, p, centres=np.arange(len(p))) for p in self.parts]
        return threshold_for(videos, allowed, min_segments)


def threshold_for(videos: Sequence[FrameScores], allowed: int, min_segments: int) -> float:
    """Lowers the threshold for as long as these videos give at most `allowed` events.

    The search starts at the top, since a threshold below every score gives just one event a video.
    """
    scores = np.concatenate([v.scores[v.centres][v.eligible[v.centres]] for v in videos])
    levels = np.sort(scores)[::-1][: int(len(scores) * _MAX_ALARM_SHARE) + 1]
    ranks = np.unique(np.geomspace(1, len(levels), _LEVELS).round().astype(int)) - 1
    threshold = float(np.nextafter(levels[0], 2))
    for level in levels[ranks].tolist():
        if sum(len(event_ranges(video, level, min_segments)) for video in videos) > allowed:
            break
        threshold = level
    return threshold
