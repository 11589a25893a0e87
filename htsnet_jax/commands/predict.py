"""`htsnet predict`: scores videos that have no labels, and adds them to a folder of results."""

from collections.abc import Sequence
from pathlib import Path

import flax.linen as nn

from htsnet_jax.checks import PathArgument, PathArguments, Positive, PositiveShare, as_list, checked
from htsnet_jax.commands.evaluation import require_drawable, score_each
from htsnet_jax.commands.inputs import model_at, name_inputs
from htsnet_jax.messages import UserError, log
from htsnet_jax.results.archive.archive import Archive
from htsnet_jax.results.archive.folder import open_store
from htsnet_jax.results.outcome import Outcome
from htsnet_jax.runs.folder import RunFolder
from htsnet_jax.video.cameras import of_camera, refuse_several_cameras
from htsnet_jax.video.recorder import TimeOptions
from htsnet_jax.video.sources import Source, find_videos


@checked
def predict(
    run: PathArgument,
    inputs: PathArguments,
    out: PathArgument,
    fps: Positive[float | None] = None,
    frames_per_row: Positive[int | None] = None,
    report: bool = True,
    overlay: bool = False,
    threshold: PositiveShare[float | None] = None,
    date_order: str | None = None,
    encoder: nn.Module | None = None,
    timezone: str | None = None,
    names_in: str | None = None,
    camera: str | None = None,
    keep_days: Positive[float | None] = None,
) -> Outcome:
    """Scores video files, frame folders, or folders of these. Frame folders need `fps`.

    Videos that `out` has already are not scored again, and the outcome covers all of them. With no
    `inputs`, it only finds the events again, at the run's threshold or the one given.
    """
    folder, out, paths = RunFolder.open(run, encoder), Path(out), [*map(Path, as_list(inputs))]
    times, model = TimeOptions(date_order, timezone, names_in), model_at(folder, threshold)
    by_root = name_inputs(folder, find_videos(paths, fps), fps, frames_per_row)
    sources = [source for own in by_root.values() for source in own]
    if camera and paths:
        sources = of_camera(sources, camera)
    else:
        for root in by_root.keys() & paths:
            refuse_several_cameras(by_root[root], root)
    require_drawable(model, overlay)
    with open_store(out, model) as store:
        if not paths and store.is_empty:
            raise UserError("There is no input. Name a video file or a folder.")
        archive = Archive(out, store, times, keep_days, overlay)
        failures = add_videos(archive, archive.changed(sources))
        if paths and not archive.scored:
            log.warning(f"There is no new footage.{archive.last_footage(sources[-1])}")
        demonstration = folder.tested_on.data is None
        return archive.write(
            report, failures=failures, demonstration=demonstration, run=folder.name
        )


def add_videos(archive: Archive, sources: Sequence[Source]) -> dict[str, str]:
    """Gives the cause of each failure."""
    pending = archive.pending(sources)
    failures = score_each(
        archive.store.model,
        [new.source for new in pending],
        lambda i, progress, reading: archive.add(pending[i], progress, reading),
        alone=archive.store.is_empty,
        tracked=[new.is_tracked for new in pending],
    )
    archive.close_track()
    return failures
