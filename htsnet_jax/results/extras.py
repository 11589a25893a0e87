"""Writes the report, its clips and the overlays. If one fails, the scores and the others stand."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from htsnet_jax.console import log, without_warnings
from htsnet_jax.files import atomic_folder
from htsnet_jax.results.outcome import Outcome
from htsnet_jax.results.report.clips import CLIPS, Clip, FootageOf, clips_of, file_name
from htsnet_jax.results.report.overlay import write_overlay
from htsnet_jax.results.report.page import write_page
from htsnet_jax.results.report.painter import Painter
from htsnet_jax.scoring.events import Event
from htsnet_jax.scoring.frames import FrameScores
from htsnet_jax.scoring.stream import TrainedModel
from htsnet_jax.video.sources import Source

REPORT = "report.html"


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
