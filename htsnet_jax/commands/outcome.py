"""What eval and predict give back, and write."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from htsnet_jax.console import log, progress_bar
from htsnet_jax.data.decode import stated_duration
from htsnet_jax.data.sources import Source
from htsnet_jax.errors import UserError
from htsnet_jax.files import write_json
from htsnet_jax.scoring.folder import Provenance, results_folder
from htsnet_jax.scoring.results import Event, FrameScores, write_events, write_scores
from htsnet_jax.scoring.scorer import Scorer


@dataclass(frozen=True)
class Outcome:
    out: Path
    videos: list[FrameScores]
    events: list[Event] | None
    """None without a threshold."""
    metrics: dict[str, Any] | None = None
    failures: dict[str, str] = field(default_factory=dict)
    """Why each input that was not scored failed."""
    demonstration: bool = False

    def write(self, provenance: Provenance) -> "Outcome":
        with results_folder(self.out, provenance) as folder:
            write_scores(folder / "scores.csv", self.videos)
            if self.events is not None:
                write_events(folder / "events.csv", self.events)
            if self.metrics is not None:
                write_json(folder / "metrics.json", self.metrics)
        return self


def score_all(
    scorer: Scorer, sources: Sequence[Source], threshold: float
) -> tuple[list[FrameScores], list[Event], dict[str, str]]:
    """One bad video does not stop the others."""
    videos, events, failures = [], [], {}
    with progress_bar("Scoring", len(sources)) as update:
        for done, source in enumerate(sources):
            try:
                length = (None if source.is_features else stated_duration(source)) or float("inf")

                def advance(time_s: float, done: int = done, length: float = length) -> None:
                    update(completed=done + min(1, time_s / length))

                update(completed=done, note=source.name)
                video, found = scorer.score(source, threshold, advance)
                videos.append(video)
                events += found
            except UserError as error:
                if len(sources) == 1:
                    raise
                log.error(str(error))
                failures[source.name] = str(error)
    if not videos:
        raise UserError("None of the videos could be scored.")
    return videos, events, failures
