"""Writes the tables of an evaluation, and keeps them from overwriting those of another run."""

from dataclasses import asdict, dataclass
from pathlib import Path

from htsnet_jax.errors import UserError
from htsnet_jax.files import atomic_folder, read_record, write_json
from htsnet_jax.results.outcome import Outcome
from htsnet_jax.results.report.clips import remove_clips, stored_clips
from htsnet_jax.results.score_files import (
    EVENTS,
    FAULTS,
    SCORES,
    write_events,
    write_faults,
    write_scores,
)
from htsnet_jax.video.sources import RESULTS_RECORD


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
    if (old := read_record(out, RESULTS_RECORD, "results")) is None:
        return []
    for same, what in (
        (old["method"] == new.method, "another run or method"),
        (old["videos"].items() <= new.videos.items(), "other videos"),
        (old["labels"] in (None, new.labels), "other labels"),
    ):
        if not same:
            raise UserError(f"{out} holds results for {what}. {advice}")
    return list(old["files"])


def write_tables(outcome: Outcome, provenance: Provenance, extras: list[str]) -> None:
    """They appear together. `extras` names the files that will follow."""
    with atomic_folder(outcome.out) as folder:
        write_scores(folder / SCORES, outcome.videos)
        write_faults(folder / FAULTS, outcome.faults)
        if outcome.events is not None:
            write_events(folder / EVENTS, outcome.events)
        if outcome.metrics is not None:
            write_json(folder / "metrics.json", outcome.metrics)
        earlier = require_replaceable(outcome.out, provenance)
        tables = [path.name for path in folder.iterdir()]
        write_json(folder / RESULTS_RECORD, asdict(provenance) | {"files": sorted(tables + extras)})
    for path in outcome.out.iterdir():
        if path.name in earlier and path.name not in tables:
            path.unlink()
    for clips in stored_clips(outcome.out).values():
        remove_clips(clips)
