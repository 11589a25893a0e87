"""What eval, predict and calibrate share: scoring many videos, and writing the results."""

from collections.abc import Sequence
from contextlib import suppress

from htsnet_jax.console import log, progress_bar
from htsnet_jax.data.decode import stated_duration
from htsnet_jax.data.sources import Source
from htsnet_jax.errors import UserError
from htsnet_jax.evaluation.outcome import Outcome
from htsnet_jax.files import write_json
from htsnet_jax.report.overlay import write_overlay
from htsnet_jax.report.page import ranked, write_page
from htsnet_jax.report.pictures import peak_pictures
from htsnet_jax.scoring.folder import Provenance, results_folder
from htsnet_jax.scoring.results import Event, FrameScores, write_events, write_scores
from htsnet_jax.scoring.scorer import Scorer


def digests_of(sources: Sequence[Source]) -> dict[str, str]:
    """A source that cannot be read is left out: scoring it reports why."""
    digests = {}
    for source in sources:
        with suppress(UserError, OSError):
            digests[source.name] = source.digest()
    return digests


def refuse_overlay_of_features(sources: Sequence[Source], overlay: bool) -> None:
    if overlay and sources[0].is_features:
        raise UserError(
            f"{sources[0].path} holds features, so there is nothing for --overlay to draw on."
        )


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
            except (UserError, OSError) as error:
                if len(sources) == 1:
                    raise
                log.error(str(error))
                failures[source.name] = str(error)
    if not videos:
        raise UserError("None of the videos could be scored.")
    return videos, events, failures


def write_outcome(
    outcome: Outcome,
    provenance: Provenance,
    report: bool,
    overlay: bool = False,
    scorer: Scorer | None = None,
    sources: Sequence[Source] = (),
) -> Outcome:
    by_name = {source.name: source for source in sources if not source.is_features}
    footage = [(by_name[video.video], video) for video in outcome.videos if video.video in by_name]
    with results_folder(outcome.out, provenance) as folder:
        write_scores(folder / "scores.csv", outcome.videos)
        if outcome.events is not None:
            write_events(folder / "events.csv", outcome.events)
        if outcome.metrics is not None:
            write_json(folder / "metrics.json", outcome.metrics)
        if report:
            pictures = _pictures(scorer, footage, outcome.events or []) if scorer else {}
            write_page(folder / "report.html", outcome, pictures)
        if overlay and scorer and outcome.threshold is not None:
            for source, video in footage:
                path = folder / f"{source.name}.overlay.mp4"
                write_overlay(path, scorer, source, video, outcome.threshold)
    return outcome


def _pictures(
    scorer: Scorer, footage: Sequence[tuple[Source, FrameScores]], events: Sequence[Event]
) -> dict[Event, str]:
    shown, pictures = ranked(events), {}
    with progress_bar("Drawing the report", len(footage)) as update:
        for source, video in footage:
            if own := [event for event in shown if event.video == video.video]:
                pictures.update(peak_pictures(scorer, source, video, own))
            update(advance=1)
    return pictures
