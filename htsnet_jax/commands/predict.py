"""htsnet predict"""

from collections.abc import Sequence
from pathlib import Path

from htsnet_jax.commands import batch
from htsnet_jax.commands.datasets import open_inputs
from htsnet_jax.evaluation.outcome import Outcome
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
    report: bool = True,
    overlay: bool = False,
) -> Outcome:
    """Scores video files, frame folders, or folders of these. Frame folders need `fps`."""
    opened, out = Run.open(run), Path(out)
    threshold, sources = opened.threshold(), open_inputs(opened, inputs, fps, frames_per_row)
    # The results may lie among the inputs, and an overlay is no footage.
    sources = [s for s in sources if s.path.resolve().parent != out.resolve()] or sources
    batch.refuse_overlay_of_features(sources, overlay)
    scorer = Scorer(opened)
    weights, digests = hash_weights(scorer.variables), batch.digests_of(sources)
    require_free(out, Provenance(weights, digests))
    videos, events, failures = batch.score_all(scorer, sources, threshold)
    demonstration = opened.origin.data is None
    outcome = Outcome(out, videos, threshold, events, failures, demonstration=demonstration)
    provenance = Provenance(weights, {video.video: digests[video.video] for video in videos})
    return batch.write_outcome(outcome, provenance, report, overlay, scorer, sources)
