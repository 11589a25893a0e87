"""Bootstraps a pooled AUC. A video's frames are correlated, so whole videos are resampled."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from jaxtyping import Float, Real

from htsnet_jax.results.metrics import Scored

ScoredVideos = Mapping[str, Scored]

_RESAMPLES = 2000
_MIN_VIDEOS = 5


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
    """Resamples of a set of videos. Rows that share them can be compared in pairs."""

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
