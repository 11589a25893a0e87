"""The uncertainty of a pooled AUC. Frames of one video go together, so videos are resampled."""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Bool, Float, Real

Scored = Mapping[str, tuple[Bool[np.ndarray, " _frames"], Real[np.ndarray, " _frames"]]]
"""Each video's truth and scores."""

_RESAMPLES = 2000
_LEAST_VIDEOS = 5


def resampled_auc(videos: Scored, copies: Real[np.ndarray, "n videos"]) -> Float[np.ndarray, " n"]:
    """The AUC with each video taken so many times; NaN where one kind of frame is then missing.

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


def interval(samples: Sequence[Scored]) -> tuple[float, float] | None:
    """The middle 95% of the samples' mean AUC. Very few videos would make it look far too sure."""
    names = {name: i for i, name in enumerate(sorted({name for s in samples for name in s}))}
    if (count := len(names)) < _LEAST_VIDEOS:
        return None
    copies = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _RESAMPLES)
    each = [resampled_auc(videos, copies[:, [names[n] for n in videos]]) for videos in samples]
    low, high = np.nanquantile(np.mean(each, axis=0), [0.025, 0.975])
    return float(low), float(high)
