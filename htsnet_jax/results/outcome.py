"""The return value of eval and predict, with a summary of each video."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from htsnet_jax.messages import counted
from htsnet_jax.results.metrics import Truths
from htsnet_jax.scoring.events import Event
from htsnet_jax.scoring.frames import FrameScores
from htsnet_jax.video.faults import MEANINGS, UNREADABLE, Fault

STEP_S = 20.0
CHARTED_VIDEOS, FEW_VIDEOS = 300, 48
"""With more than the second, a video that is on a day's timeline gets no chart of its own."""
_MAX_S = 31 * 24 * 3600


@dataclass(frozen=True)
class Summary:
    """What the report needs of a video. It may also stand for all the videos of an hour."""

    video: str
    frames: int
    end_s: float
    peak: float
    peaks: list[float]
    """The highest score in each STEP_S seconds, and -1 where there is no frame."""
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
        return Summary(video.video, *sizes, rounded)


@dataclass(frozen=True)
class Overview:
    """What the report and the terminal need of all videos. It stays small over a year of them."""

    videos: int
    frames: int
    faults: list[Fault]
    periods: list[Summary]
    """The footage that has clock times."""
    cameras: dict[str, str]
    """The camera of each video that has an event or a fault."""
    foreign: dict[str, str]
    """The warning for each video that does not look like the run's scene."""
    charted: Sequence[FrameScores]
    """The videos that get a chart of their own, highest score first."""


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
    summaries: Sequence[Summary] = field(default=(), repr=False)
    """By default they are made from the videos, with no clock times."""
    reused: int = 0
    """The number of videos whose scores were in the folder already."""
    given_overview: Overview | None = field(default=None, repr=False)

    @cached_property
    def overview(self) -> Overview:
        if self.given_overview:
            return self.given_overview
        summaries = self.summaries or [Summary.of(video) for video in self.videos]
        every = bool(self.truths) or len(summaries) <= FEW_VIDEOS
        numbers = [i for i, summary in enumerate(summaries) if every or not summary.start]
        numbers = sorted(numbers, key=lambda i: -summaries[i].peak)[:CHARTED_VIDEOS]
        return Overview(
            videos=len(summaries),
            frames=sum(summary.frames for summary in summaries),
            faults=[fault for video in self.videos for fault in video.faults],
            periods=[summary for summary in summaries if summary.start],
            cameras={summary.video: summary.camera for summary in summaries},
            foreign={
                video.video: video.other_camera for video in self.videos if video.other_camera
            },
            charted=[self.videos[i] for i in numbers],
        )

    @property
    def frames(self) -> int:
        return self.overview.frames

    @property
    def faults(self) -> list[Fault]:
        return self.overview.faults

    def describe_faults(self) -> str:
        """How much of the footage has each kind of fault, in words. Empty if none has."""
        parts = []
        for kind, meaning in MEANINGS.items():
            own = [fault for fault in self.faults if fault.kind == kind]
            if own and kind == UNREADABLE:
                parts.append(f"{counted(len(own), 'video')} could not be read")
            elif own:
                frames = sum(fault.frames for fault in own)
                seconds = sum(fault.end_s - fault.start_s for fault in own)
                length = f" ({seconds:,.0f} s)" if seconds >= 1 else ""
                parts.append(f"{meaning} in {frames:,} of {self.frames:,} frames{length}")
        return "; ".join(parts).capitalize()
