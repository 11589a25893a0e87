"""The return value of eval and predict, with a summary of each video."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from htsnet_jax.messages import counted
from htsnet_jax.results.metrics import Truths
from htsnet_jax.scoring.events import Event
from htsnet_jax.scoring.frames import FrameScores
from htsnet_jax.video.faults import MEANINGS, Fault

STEP_S = 20.0
_MAX_S = 31 * 24 * 3600


@dataclass(frozen=True)
class Summary:
    """What the report needs of a video. It is small, so a month of them fits in memory."""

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
        rounded = peaks.round(2).tolist()
        return Summary(video.video, *sizes, rounded, video.other_camera, video.faults)


@dataclass(frozen=True)
class Outcome:
    out: Path
    videos: Sequence[FrameScores]
    """Those of `predict` are read from its folder when they are used."""
    threshold: float | None
    events: list[Event] | None
    """None without a threshold."""
    failures: dict[str, str] = field(default_factory=dict)
    """Why each input that was not scored failed."""
    truths: Truths | None = None
    metrics: dict[str, Any] | None = None
    demonstration: bool = False
    unwritten: dict[str, str] = field(default_factory=dict)
    """Why each report or overlay that is missing could not be written."""
    run: str = ""
    """The name of the run's folder."""
    summaries: list[Summary] = field(default_factory=list, repr=False)
    reused: int = 0
    """The number of videos whose scores were in the folder already."""
    unread: list[Fault] = field(default_factory=list)
    """The videos of this or an earlier `predict` into the folder that could not be scored."""

    def __post_init__(self) -> None:
        if not self.summaries:
            object.__setattr__(self, "summaries", [Summary.of(video) for video in self.videos])

    @property
    def frames(self) -> int:
        return sum(video.frames for video in self.summaries)

    @property
    def faults(self) -> list[Fault]:
        return [fault for video in self.summaries for fault in video.faults] + self.unread

    def describe_faults(self) -> str:
        """How much of the footage has each kind of fault, in words. Empty if none has."""
        total, parts = self.frames, []
        for kind, meaning in MEANINGS.items():
            if own := [fault for v in self.summaries for fault in v.faults if fault.kind == kind]:
                frames = sum(fault.frames for fault in own)
                seconds = sum(fault.end_s - fault.start_s for fault in own)
                length = f" ({seconds:,.0f} s)" if seconds >= 1 else ""
                parts.append(f"{meaning} in {frames:,} of {total:,} frames{length}")
        if self.unread:
            parts.append(f"{counted(len(self.unread), 'video')} could not be read")
        return "; ".join(parts).capitalize()
