"""`htsnet predict`: scores videos that have no labels."""

from dataclasses import replace
from pathlib import Path

import flax.linen as nn

from htsnet_jax.checks import PathArgument, PathArguments, checked
from htsnet_jax.commands.batch import Batch
from htsnet_jax.commands.inputs import open_inputs
from htsnet_jax.results.folder import require_replaceable
from htsnet_jax.results.outcome import Outcome
from htsnet_jax.runs.folder import RunFolder


@checked
def predict(
    run: PathArgument,
    inputs: PathArguments,
    out: PathArgument,
    fps: float | None = None,
    frames_per_row: int | None = None,
    report: bool = True,
    overlay: bool = False,
    encoder: nn.Module | None = None,
) -> Outcome:
    """Scores video files, frame folders, or folders of these. Frame folders need `fps`."""
    folder, out = RunFolder.open(run, encoder), Path(out)
    sources = open_inputs(folder, inputs, fps, frames_per_row)
    # `out` may be inside an input folder, and its overlay videos are not footage.
    sources = [s for s in sources if s.path.resolve().parent != out.resolve()] or sources
    batch = Batch(folder.model(), sources, report, overlay)
    provenance = batch.provenance()
    require_replaceable(out, provenance)
    outcome = replace(batch.score(out), demonstration=folder.tested_on.data is None)
    return batch.write(outcome, provenance)
