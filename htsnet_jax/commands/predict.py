"""`htsnet predict`: scores videos that have no labels, and adds them to a folder of results."""

from pathlib import Path

import flax.linen as nn

from htsnet_jax.checks import PathArgument, PathArguments, Positive, PositiveShare, as_list, checked
from htsnet_jax.commands.evaluation import require_drawable, score_each
from htsnet_jax.commands.inputs import model_at, open_inputs
from htsnet_jax.messages import UserError
from htsnet_jax.results.archive.archive import Archive
from htsnet_jax.results.archive.store import Store
from htsnet_jax.results.outcome import Outcome
from htsnet_jax.runs.folder import RunFolder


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
) -> Outcome:
    """Scores video files, frame folders, or folders of these. Frame folders need `fps`.

    Videos that `out` has already are not scored again, and the outcome covers all of them. With no
    `inputs`, it only finds the events again, at the run's threshold or the one given.
    """
    folder, out = RunFolder.open(run, encoder), Path(out)
    sources = open_inputs(folder, inputs, fps, frames_per_row) if as_list(inputs) else []
    model = model_at(folder, threshold)
    require_drawable(model, overlay)
    with Store.open(out, model) as store:
        if not (sources or store.entries):
            raise UserError("There is no input. Name a video file or a folder.")
        archive = Archive(store, date_order, overlay)
        pending = archive.pending(sources)
        failures = score_each(
            model,
            [new.source for new in pending],
            lambda i, progress, reading: archive.add(pending[i], progress, reading),
            alone=not store.entries,
        )
        demonstration = folder.tested_on.data is None
        return archive.write(
            report, failures=failures, demonstration=demonstration, run=folder.name
        )
