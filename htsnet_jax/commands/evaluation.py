"""Scores many videos in memory, for eval, calibrate and validation."""

from collections.abc import Callable, Collection, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import zip_longest
from pathlib import Path

from htsnet_jax.messages import UserError, log, progress_bar
from htsnet_jax.results.folder import (
    REPORT,
    Provenance,
    add_overlay,
    add_report,
    overlay_name,
    write_tables,
)
from htsnet_jax.results.outcome import Outcome, Summary
from htsnet_jax.results.report.clips import FootagePart
from htsnet_jax.runs.checkpoints import hash_weights
from htsnet_jax.scoring.reading import Reading, read_ahead
from htsnet_jax.scoring.stream import TrainedModel
from htsnet_jax.scoring.tracker import Progress, score_video
from htsnet_jax.video.decode import recording_of
from htsnet_jax.video.sources import Source


def score_each(
    model: TrainedModel,
    sources: Sequence[Source],
    score: Callable[[int, Progress, Reading | None], object],
    alone: bool = True,
    tracked: Sequence[bool] = (),
) -> dict[str, str]:
    """Calls `score` with each source's index, even after one fails. Gives each failure's cause.

    If these sources are `alone`, with no earlier results beside them, at least one must be scored.
    Those that are `tracked` go on from the video before, so they are not read ahead.
    """
    failures = {}
    separate = [None if own else source for source, own in zip_longest(sources, tracked)]
    with (
        progress_bar("Scoring", len(sources)) as update,
        closing(read_ahead(model, separate)) as each,
    ):

        def advance(done: int, share: float) -> None:
            update(completed=done + share)

        for done, (source, reading) in enumerate(zip(sources, each, strict=True)):
            update(completed=done, note=source.name)
            try:
                score(done, partial(advance, done), reading)
            except (UserError, OSError) as error:
                failures[source.name] = str(error)
                if len(sources) == 1 and alone:
                    raise
                log.error(str(error))
    if alone and sources and len(failures) == len(sources):
        raise UserError("None of the videos could be scored.")
    return failures


def require_drawable(model: TrainedModel, overlay: bool) -> None:
    if overlay and not model.detector.spec.is_video:
        raise UserError("The run takes features, so there is nothing for --overlay to draw on.")


@dataclass(frozen=True)
class Evaluation:
    model: TrainedModel
    sources: Sequence[Source]
    report: bool = False
    overlay: bool = False

    def __post_init__(self) -> None:
        require_drawable(self.model, self.overlay)

    def provenance(self, labels: str | None = None) -> Provenance:
        """A source that cannot be read is left out. Scoring it reports why."""
        digests = {}
        for source in self.sources:
            with suppress(UserError, OSError):
                digests[source.name] = source.timed_digest()
        return Provenance(hash_weights(self.model.variables), digests, labels)

    def score(self, out: Path = Path(), masked: Collection[str] = ()) -> Outcome:
        """Scores each video by itself. The `masked` ones keep their heat maps."""
        videos, events, summaries = [], [], []

        def score(index: int, progress: Progress, reading: Reading | None) -> None:
            source = self.sources[index]
            heat, recording = self.overlay or source.name in masked, recording_of(source)
            video, found = score_video(self.model, source, heat, progress, reading)
            videos.append(video)
            events.extend(found)
            summary = Summary.of(video)
            summaries.append(replace(summary, start=recording.start, camera=recording.camera))

        failures = score_each(self.model, self.sources, score)
        return Outcome(out, videos, self.model.threshold, events, failures, summaries=summaries)

    def write(self, outcome: Outcome, provenance: Provenance) -> Outcome:
        sources = {source.name: source for source in self.sources}
        digests = {video.video: provenance.videos[video.video] for video in outcome.videos}
        lengths = {video.video: video.end_s for video in outcome.videos}
        extras = [REPORT] if self.report else []
        if self.overlay:
            extras += map(overlay_name, digests)
        write_tables(outcome, replace(provenance, videos=digests), extras)

        def footage_of(name: str, _until_s: float) -> list[FootagePart]:
            return [FootagePart(sources[name], 0.0, lengths[name], digests[name])]

        footage = footage_of if self.model.detector.spec.is_video else None
        unwritten = add_report(outcome, footage) if self.report else {}
        for video in outcome.videos if self.overlay else ():
            unwritten |= add_overlay(outcome.out, self.model, sources[video.video], video)
        return replace(outcome, unwritten=unwritten)
