"""The return value of eval and predict."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from htsnet_jax.results.metrics import Truths
from htsnet_jax.results.summary import Summary
from htsnet_jax.scoring.events import Event
from htsnet_jax.scoring.frames import FrameScores
from htsnet_jax.video.faults import MEANINGS, Fault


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
                length = f" ({seconds:,.0f} s)" * (seconds >= 1)
                parts.append(f"{meaning} in {frames:,} of {total:,} frames{length}")
        if count := len(self.unread):
            parts.append(f"{count:,} video{'s' * (count > 1)} could not be read")
        return "; ".join(parts).capitalize()
