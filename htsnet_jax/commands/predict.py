"""htsnet predict"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from htsnet_jax.commands.outcome import Outcome, score_all
from htsnet_jax.data.sources import find_inputs
from htsnet_jax.evaluation.record import hash_weights
from htsnet_jax.run import Run
from htsnet_jax.scoring.folder import Provenance, require_free
from htsnet_jax.scoring.scorer import Scorer


def predict(
    run: str | Path,
    inputs: Sequence[str | Path],
    out: str | Path,
    fps: float | None = None,
    frames_per_row: int | None = None,
) -> Outcome:
    """Scores video files, frame folders, or folders of these. Frame folders need `fps`."""
    opened, out = Run.open(run), Path(out)
    threshold, per_row = opened.threshold(), frames_per_row or opened.config.frames_per_row
    sources = [replace(s, frames_per_row=per_row) for s in find_inputs(map(Path, inputs), fps)]
    scorer = Scorer(opened)
    weights, digests = hash_weights(scorer.variables), {s.name: s.digest() for s in sources}
    require_free(out, Provenance(weights, digests))
    videos, events, failures = score_all(scorer, sources, threshold)
    outcome = Outcome(out, videos, events, None, failures, opened.origin.data is None)
    return outcome.write(Provenance(weights, {v.video: digests[v.video] for v in videos}))
