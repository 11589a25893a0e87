"""The return value of eval and predict."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from htsnet_jax.results.metrics import Truths
from htsnet_jax.scoring.events import Event
from htsnet_jax.scoring.frames import FrameScores


@dataclass(frozen=True)
class Outcome:
    out: Path
    videos: list[FrameScores]
    threshold: float | None
    events: list[Event] | None
    """None without a threshold."""
    failures: dict[str, str] = field(default_factory=dict)
    """Why each input that was not scored failed."""
    truths: Truths | None = None
    metrics: dict[str, Any] | None = None
    demonstration: bool = False
