"""htsnet predict"""

from collections.abc import Sequence
from pathlib import Path

from htsnet_jax.commands.outcome import Outcome, score_all
from htsnet_jax.data.sources import find_inputs
from htsnet_jax.evaluation.record import hash_weights
from htsnet_jax.run import Run
from htsnet_jax.scoring.events import find_events
from htsnet_jax.scoring.folder import Provenance, require_free
from htsnet_jax.scoring.scorer import Scorer


def predict(
    run: str | Path, inputs: Sequence[str | Path], out: str | Path, fps: float | None = None
) -> Outcome:
    """Scores video files, frame folders, or folders of these. Frame folders need `fps`."""
    opened, out = Run.open(run), Path(out)
    threshold, least = opened.threshold(), opened.config.alarm.min_segments
    sources = find_inputs(map(Path, inputs), fps)
    scorer = Scorer(opened)
    weights, digests = hash_weights(scorer.variables), {s.name: s.digest() for s in sources}
    require_free(out, Provenance(weights, digests))
    videos, failures = score_all(scorer, sources)
    events = [event for video in videos for event in find_events(video, threshold, least)]
    outcome = Outcome(out, videos, events, None, failures, opened.origin.data is None)
    return outcome.write(Provenance(weights, {v.video: digests[v.video] for v in videos}))
