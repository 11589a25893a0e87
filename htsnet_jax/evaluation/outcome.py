"""What eval and predict give back."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from htsnet_jax.evaluation.metrics import Truths
from htsnet_jax.scoring.results import Event, FrameScores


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
