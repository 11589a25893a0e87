"""What the report needs of a video. It is small, so a month of them fits in memory."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np

from htsnet_jax.scoring.frames import FrameScores
from htsnet_jax.video.faults import Fault

STEP_S = 20.0
_MAX_S = 31 * 24 * 3600


@dataclass(frozen=True)
class Summary:
    video: str
    frames: int
    end_s: float
    peak: float
    peaks: list[float]
    """The highest score in each STEP_S seconds, and -1 where there is no frame."""
    other_camera: str | None
    faults: list[Fault]
    start: datetime | None = None
    camera: str = ""

    @staticmethod
    def of(video: FrameScores) -> "Summary":
        peaks = np.zeros(0)
        if np.isfinite(video.times).all() and 0 <= video.times.min() <= video.times.max() < _MAX_S:
            steps = (video.times // STEP_S).astype(int)
            np.maximum.at(peaks := np.full(steps.max() + 1, -1.0), steps, video.scores)
        sizes = len(video.scores), video.end_s, float(video.scores.max())
        return Summary(
            video.video, *sizes, peaks.round(2).tolist(), video.other_camera, video.faults
        )
