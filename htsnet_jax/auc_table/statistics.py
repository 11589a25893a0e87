"""The table's statistics: a bootstrap of the pooled AUC, and the best Gaussian smoothing."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
from jaxtyping import Float, Real
from scipy.signal import convolve
from scipy.special import logit

from htsnet_jax.auc_table.folder import Frames
from htsnet_jax.results.metrics import Scored

ScoredVideos = Mapping[str, Scored]

_RESAMPLES = 2000
_MIN_VIDEOS = 5
ScoreOf = Callable[[Frames], Float[np.ndarray, " frames"]]

_WIDTHS = (0.5, 1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 12)
"""The standard deviations tried, in segments."""
_EPSILON = 1e-15


def resampled_auc(
    videos: ScoredVideos, copies: Real[np.ndarray, "n videos"]
) -> Float[np.ndarray, " n"]:
    """The AUC of each resample, given its copies of each video. NaN if it has only one label.

    The pairs of frames are counted once for each pair of videos, so a resample costs no sort.
    """
    positives = [scores[truth] for truth, scores in videos.values()]
    negatives = [np.sort(scores[~truth]) for truth, scores in videos.values()]
    counts = np.array([[len(x) for x in kind] for kind in (positives, negatives)])
    pooled, owner = np.concatenate(positives), np.repeat(np.arange(len(videos)), counts[0])
    wins = [
        np.bincount(owner, n.searchsorted(pooled) + n.searchsorted(pooled, "right"), len(videos))
        for n in negatives
    ]
    pairs = 2 * (copies @ counts.T).prod(axis=1)
    return ((copies @ np.array(wins)) * copies).sum(axis=1) / np.where(pairs, pairs, np.nan)


class Bootstrap:
    """Resamples whole videos, since a video's frames are correlated.

    Rows that share the resamples can be compared in pairs.
    """

    def __init__(self, names: Iterable[str]) -> None:
        self._numbers = {name: i for i, name in enumerate(sorted(set(names)))}
        count, rng = len(self._numbers), np.random.default_rng(0)
        self._copies = rng.multinomial(count, np.full(count, 1 / count), _RESAMPLES)

    def mean_auc(self, samples: Sequence[ScoredVideos]) -> Float[np.ndarray, " resamples"]:
        columns = ([self._numbers[name] for name in videos] for videos in samples)
        each = map(resampled_auc, samples, (self._copies[:, own] for own in columns))
        return np.mean(list(each), axis=0)

    def interval(
        self, values: Float[np.ndarray, " resamples"]
    ) -> tuple[float | None, float | None]:
        """The middle 95%. None for too few videos to estimate it."""
        if len(self._numbers) < _MIN_VIDEOS:
            return None, None
        low, high = np.nanquantile(values, [0.025, 0.975])
        return float(low), float(high)


def best_smoothing(auc_of: Callable[[ScoreOf], float]) -> tuple[ScoreOf, str]:
    """The smoothing with the best AUC on the scored videos, and a note that says so."""
    ways = ((width, of_logits) for width in _WIDTHS for of_logits in (False, True))
    width, of_logits = max(ways, key=lambda way: auc_of(_smoothing(*way)))
    return _smoothing(width, of_logits), (
        f"The Gaussian smooths {'logits' if of_logits else 'probabilities'} with a deviation of "
        f"{width:g} segments. It is the best of {len(_WIDTHS)} widths, on logits or probabilities. "
        "It was chosen on these same videos, so its AUC is optimistic."
    )


def _smoothing(width: float, of_logits: bool) -> ScoreOf:
    def read(video: Frames) -> Float[np.ndarray, " frames"]:
        values = logit(video.encoder.clip(_EPSILON, 1 - _EPSILON)) if of_logits else video.encoder
        deviation = width * len(values) / video.segments
        radius = int(4 * deviation + 0.5)
        kernel = np.exp(-0.5 * (np.arange(-radius, radius + 1) / deviation) ** 2)
        # A row of features can cover thousands of frames, and this then uses the FFT.
        return convolve(np.pad(values, radius, "edge"), kernel / kernel.sum(), "valid")

    return read
