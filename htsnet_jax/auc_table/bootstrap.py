"""Bootstraps a pooled AUC. A video's frames are correlated, so whole videos are resampled."""

from collections.abc import Mapping, Sequence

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


def interval(samples: Sequence[ScoredVideos]) -> tuple[float, float] | None:
    """The 95% interval of the samples' mean AUC. None for too few videos to estimate it."""
    names = {name: i for i, name in enumerate(sorted({name for s in samples for name in s}))}
    if (count := len(names)) < _MIN_VIDEOS:
        return None
    copies = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _RESAMPLES)
    each = [resampled_auc(videos, copies[:, [names[n] for n in videos]]) for videos in samples]
    low, high = np.nanquantile(np.mean(each, axis=0), [0.025, 0.975])
    return float(low), float(high)
