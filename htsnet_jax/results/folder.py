"""Writes an evaluation's tables without overwriting another run's, then the report and overlays.

If the report, its clips or an overlay fails, the scores and the others stand.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from htsnet_jax.files import atomic_folder, read_record, write_json
from htsnet_jax.messages import UserError, log, without_warnings
from htsnet_jax.results.outcome import Outcome
from htsnet_jax.results.report.clips import (
    CLIPS,
    Clip,
    FootageOf,
    clips_of,
    file_name,
    remove_clips,
    stored_clips,
)
from htsnet_jax.results.report.overlay import Painter, write_overlay
from htsnet_jax.results.report.page import write_page
from htsnet_jax.results.score_files import (
    EVENTS,
    FAULTS,
    SCORES,
    write_events,
    write_faults,
    write_scores,
)
from htsnet_jax.scoring.events import Event
from htsnet_jax.scoring.frames import FrameScores
from htsnet_jax.scoring.stream import TrainedModel
from htsnet_jax.video.sources import Source
from htsnet_jax.video.tree import RESULTS_RECORD

REPORT = "report.html"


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
    covered = old["videos"].items() <= new.videos.items()
    for same, what in (
        (old["method"] == new.method, "another run or method"),
        (covered and not old.get("more_videos"), "other videos"),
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


def overlay_name(video: str) -> str:
    return f"{file_name(video)}.overlay.mp4"


def add_overlay(
    out: Path, model: TrainedModel, source: Source, video: FrameScores
) -> dict[str, str]:
    """Gives the file's name and the cause if it could not be written."""
    name = overlay_name(source.name)
    unwritten: dict[str, str] = {}
    with _reporting(out / name, unwritten), atomic_folder(out) as folder:
        painter = Painter(model.config.footage, model.detector.spec)
        write_overlay(painter, source, video, model.threshold, folder / name)
    return unwritten


def add_report(outcome: Outcome, footage_of: FootageOf | None) -> dict[str, str]:
    """Gives the name and the cause of what could not be written."""
    unwritten: dict[str, str] = {}
    clips: dict[Event, Clip] = {}
    if footage_of:
        with _reporting(outcome.out / CLIPS, unwritten), without_warnings():
            clips = clips_of(outcome.events or (), outcome.out, footage_of)
    with _reporting(outcome.out / REPORT, unwritten), atomic_folder(outcome.out) as folder:
        write_page(folder / REPORT, outcome, clips)
    return unwritten


@contextmanager
def _reporting(path: Path, unwritten: dict[str, str]) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Whatever went wrong, the rest can still be written.
        unwritten[path.name] = str(error)
        log.error(f"{path} could not be written: {error}")
