"""Writes a folder of results, and keeps it from overwriting the results of another run."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

from htsnet_jax.console import log
from htsnet_jax.errors import UserError
from htsnet_jax.files import atomic_folder, read_record, write_json
from htsnet_jax.results.outcome import Outcome
from htsnet_jax.results.report.overlay import write_overlay
from htsnet_jax.results.report.page import write_page
from htsnet_jax.results.report.pictures import Painter, event_pictures
from htsnet_jax.results.score_files import write_events, write_faults, write_scores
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
) -> Outcome:
    """Writes the tables together, and then each extra. Pictures and overlays need a `painter`."""
    extras: dict[str, Callable[[Path], None]] = {}
    if report:
        extras["report.html"] = lambda path: write_page(
            path, outcome, event_pictures(painter, outcome) if painter else {}
        )
    scored = {video.video: video for video in outcome.videos}
    for source in overlays:
        if painter and outcome.threshold is not None and (video := scored.get(source.name)):
            extras[f"{source.name}.overlay.mp4"] = partial(
                write_overlay, painter, source, video, outcome.threshold
            )
    _write_tables(outcome, provenance, list(extras))
    for name, write in extras.items():
        try:
            with atomic_folder(outcome.out) as folder:
                write(folder / name)
        except Exception as error:  # Whatever went wrong, the scores and other extras stand.
            outcome = replace(outcome, unwritten=outcome.unwritten | {name: str(error)})
            log.error(f"{outcome.out / name} could not be written: {error}")
    return outcome


def _write_tables(outcome: Outcome, provenance: Provenance, extras: list[str]) -> None:
    with atomic_folder(outcome.out) as folder:
        write_scores(folder / "scores.csv", outcome.videos)
        write_faults(folder / "faults.csv", outcome.faults)
        if outcome.events is not None:
            write_events(folder / "events.csv", outcome.events)
        if outcome.metrics is not None:
            write_json(folder / "metrics.json", outcome.metrics)
        earlier = require_replaceable(outcome.out, provenance)
        tables = [path.name for path in folder.iterdir()]
        write_json(folder / _RECORD, asdict(provenance) | {"files": sorted(tables + extras)})
    for path in outcome.out.iterdir():
        if path.name in earlier and path.name not in tables:
            path.unlink()
