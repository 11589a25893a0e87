"""Scores many videos and writes their results, for train, eval, predict and calibrate."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from htsnet_jax.console import log, progress_bar
from htsnet_jax.errors import UserError
from htsnet_jax.results.folder import Provenance, write_results
from htsnet_jax.results.outcome import Outcome
from htsnet_jax.results.record import hash_weights
from htsnet_jax.results.report.pictures import Painter
from htsnet_jax.scoring.model import Model
from htsnet_jax.scoring.videos import score_video
from htsnet_jax.video.sources import Source


@dataclass(frozen=True)
class Batch:
    model: Model
    sources: Sequence[Source]
    report: bool = False
    overlay: bool = False

    def __post_init__(self) -> None:
        if self.overlay and not self.model.detector.spec.is_video:
            raise UserError("The run takes features, so there is nothing for --overlay to draw on.")

    def provenance(self, labels: str | None = None) -> Provenance:
        """A source that cannot be read is left out. Scoring it reports why."""
        digests = {}
        for source in self.sources:
            with suppress(UserError, OSError):
                digests[source.name] = source.timed_digest()
        return Provenance(hash_weights(self.model.variables), digests, labels)

    def score(self, out: Path = Path(), masked: Collection[str] = ()) -> Outcome:
        """Scores every video, even after one fails. The `masked` ones keep their heat maps."""
        videos, events, failures = [], [], {}
        with progress_bar("Scoring", len(self.sources)) as update:
            for done, source in enumerate(self.sources):
                try:
                    update(completed=done, note=source.name)

                    def advance(share: float, done: int = done) -> None:
                        update(completed=done + share)

                    heat = self.overlay or source.name in masked
                    video, found = score_video(self.model, source, self.report, heat, advance)
                    videos.append(video)
                    events += found
                except (UserError, OSError) as error:
                    if len(self.sources) == 1:
                        raise
                    log.error(str(error))
                    failures[source.name] = str(error)
        if not videos:
            raise UserError("None of the videos could be scored.")
        return Outcome(out, videos, self.model.threshold, events, failures)

    def write(self, outcome: Outcome, provenance: Provenance) -> Outcome:
        scored = {video.video: provenance.videos[video.video] for video in outcome.videos}
        return write_results(
            outcome,
            Provenance(provenance.method, scored, provenance.labels),
            self.report,
            Painter(self.model.config.footage, self.model.detector.spec),
            self.sources if self.overlay else (),
        )
