"""Writes a folder of results, and keeps it from overwriting the results of another run."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from htsnet_jax.errors import UserError
from htsnet_jax.files import atomic_folder, read_record, write_json
from htsnet_jax.results.outcome import Outcome
from htsnet_jax.results.report.overlay import write_overlay
from htsnet_jax.results.report.page import write_page
from htsnet_jax.results.report.pictures import Painter, event_pictures
from htsnet_jax.results.score_files import write_events, write_scores
from htsnet_jax.video.sources import Source

_RECORD = "provenance.json"


@dataclass(frozen=True)
class Provenance:
    """Hashes of what the results were computed from."""

    method: str
    """Of the weights, or of the file of scores."""
    videos: dict[str, str]
    labels: str | None = None


def require_replaceable(
    out: Path, new: Provenance, advice: str = "Choose another --out, or remove it."
) -> list[str]:
    """Refuses `out` unless it is free, or the new results cover those in it.

    They cover them if the method and the labels are the same and no video is lost. Gives the names
    of the files that they would replace.
    """
    if (old := read_record(out, _RECORD, "results")) is None:
        return []
    for same, what in (
        (old["method"] == new.method, "another run or method"),
        (old["videos"].items() <= new.videos.items(), "other videos"),
        (old["labels"] in (None, new.labels), "other labels"),
    ):
        if not same:
            raise UserError(f"{out} holds results for {what}. {advice}")
    return list(old["files"])


def write_results(
    outcome: Outcome,
    provenance: Provenance,
    report: bool,
    painter: Painter | None = None,
    overlays: Sequence[Source] = (),
) -> None:
    """The files appear together, once all are written. Pictures and overlays need a `painter`."""
    with atomic_folder(outcome.out) as folder:
        write_scores(folder / "scores.csv", outcome.videos)
        if outcome.events is not None:
            write_events(folder / "events.csv", outcome.events)
        if outcome.metrics is not None:
            write_json(folder / "metrics.json", outcome.metrics)
        if report:
            pictures = event_pictures(painter, outcome) if painter else {}
            write_page(folder / "report.html", outcome, pictures)
        scored = {video.video: video for video in outcome.videos}
        for source in overlays:
            if painter and outcome.threshold is not None and source.name in scored:
                path = folder / f"{source.name}.overlay.mp4"
                write_overlay(path, painter, source, scored[source.name], outcome.threshold)
        earlier = require_replaceable(outcome.out, provenance)
        files = sorted(path.name for path in folder.iterdir())
        write_json(folder / _RECORD, asdict(provenance) | {"files": files})
    for path in outcome.out.iterdir():
        if path.name in earlier and path.name not in files:
            path.unlink()
