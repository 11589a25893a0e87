"""What the held-out normal footage settles: the head's centre, then the alarm threshold."""

from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Bool

from htsnet_jax.data.flags import runs
from htsnet_jax.data.store import Stored
from htsnet_jax.model.detector import Variables
from htsnet_jax.run import Run
from htsnet_jax.scoring.scorer import Scorer, SegmentScores

HeldOut = Sequence[tuple[Stored, Bool[np.ndarray, " _ticks"]]]

_CENTRE_QUANTILE = 0.9
_MARGIN = 6.0
"""Over the root of the number of held-out segments, a margin on the encoder's logits."""
_LEAST_THRESHOLD = 0.5


def recentred(run: Run, variables: Variables, held: HeldOut) -> Variables:
    """Moves the steep part of the head's squashing up to the top of the held-out logits.

    The head has only met footage that the encoder was trained on. Unseen normal footage scores
    higher, the more so the less there was, and would be squashed together with the anomalies.
    """
    if not run.config.graph.anchored:
        return variables
    logits = np.concatenate([part.encoder for part in _scores(run, variables, held)])
    return _with_centre(variables, max(0.0, float(np.quantile(logits, _CENTRE_QUANTILE))))


def find_threshold(run: Run, variables: Variables, held: HeldOut) -> tuple[float, int]:
    """A quantile of the held-out scores, and their count. Few understate it, hence the margin."""
    config = run.config
    if config.graph.anchored:
        count = sum(flags.sum() / video.stride for video, flags in held)
        centre = float(variables["params"]["head"]["centre"])
        variables = _with_centre(variables, centre - _MARGIN / count**0.5)
    scores = np.concatenate([part.scores for part in _scores(run, variables, held)])
    threshold = max(_LEAST_THRESHOLD, float(np.quantile(scores, config.alarm.quantile)))
    return threshold, len(scores)


def _with_centre(variables: Variables, centre: float) -> Variables:
    head = {**variables["params"]["head"], "centre": np.asarray(centre, np.float32)}
    return {**variables, "params": {**variables["params"], "head": head}}


def _scores(run: Run, variables: Variables, held: HeldOut) -> Iterator[SegmentScores]:
    scorer = Scorer(run, variables)
    for video, flags in held:
        for start, stop in runs(flags & video.sound):
            yield scorer.score_segments(video.segments(start, stop))
