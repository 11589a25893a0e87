"""Computes the table's rows: measured methods, ablations of their runs, and published ones."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from jaxtyping import Float
from scipy.ndimage import gaussian_filter1d
from scipy.special import logit
from sklearn.metrics import roc_curve

from htsnet_jax.auc_table.bootstrap import ScoredVideos, interval
from htsnet_jax.auc_table.jobs import (
    ENCODER,
    MAIN,
    NO_MEMORY,
    NO_MOTION,
    SIMILARITY,
    SMOOTHED,
    TEMPORAL,
    Job,
)
from htsnet_jax.auc_table.published import Published
from htsnet_jax.auc_table.trials import Frames, Trial
from htsnet_jax.results import metrics
from htsnet_jax.results.metrics import defined_mean, pooled_auc
from htsnet_jax.video.sources import natural_key

MEASURED, PUBLISHED = "measured", "published"
FALSE_POSITIVE_RATES = np.linspace(0, 1, 501)
"""Where the samples' ROC curves are averaged."""

_WIDTHS = (0.5, 1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 12)
"""The standard deviations tried in smoothing, in segments."""
_EPSILON = 1e-15

Sample = dict[str, Frames]
"""The videos behind one AUC: those of a seed's folds together, or of one draw."""
Reading = Callable[[Frames], Float[np.ndarray, " frames"]]


@dataclass(frozen=True)
class Row:
    """Figures are fractions, and None where they are undefined or unknown."""

    method: str
    protocol: str
    source: str
    auc_mean: float
    auc_std: float | None = None
    """Over the seeds, and over the draws of a protocol that has them."""
    seeds: int | None = None
    auc_low: float | None = None
    auc_high: float | None = None
    auc_odd: float | None = None
    auc_even: float | None = None
    auc_anomalous_videos: float | None = None
    auc_video_oracle: float | None = None
    false_alarm_rate: float | None = None
    ranges_hit: float | None = None
    train_seconds: float | None = None
    """Of one run."""
    device: str | None = None
    note: str = ""
    roc: Float[np.ndarray, " rates"] | None = field(default=None, repr=False, compare=False)


def measured_rows(jobs: Sequence[Job], trials: Sequence[Trial | None], halves: bool) -> list[Row]:
    """The rows of the seeds whose folds are all done. `halves` adds odd and even videos' AUCs."""
    methods: dict[str, dict[object, list[Trial | None]]] = defaultdict(lambda: defaultdict(list))
    for job, trial in zip(jobs, trials, strict=True):
        methods[job.method][job.sample].append(trial)
    rows = []
    for method, groups in methods.items():
        done = {key: [t for t in group if t] for key, group in groups.items() if all(group)}
        if done:
            seeds = {job.config.seed for job in jobs if job.method == method and job.sample in done}
            rows += _rows_of(method, list(done.values()), len(seeds), halves)
    return rows


def published_rows(published: Published) -> list[Row]:
    return [
        Row(method, "unchecked", PUBLISHED, round(percent / 100, 6), note=published.source)
        for method, percent in published.auc_percent.items()
    ]


def _rows_of(method: str, groups: list[list[Trial]], seeds: int, halves: bool) -> list[Row]:
    trials = [trial for group in groups for trial in group]
    samples = [{k: v for trial in group for k, v in trial.videos.items()} for group in groups]
    common = Row(
        method,
        trials[0].protocol,
        MEASURED,
        np.nan,
        seeds=seeds,
        train_seconds=float(np.mean([trial.seconds for trial in trials])),
        device=", ".join(sorted({trial.device for trial in trials})),
    )

    def row(name: str, read: Reading, note: str = "") -> Row:
        scored = [_scored(sample, read) for sample in samples]
        return _measure(replace(common, method=name, note=note), scored, halves)

    rates = [
        metrics.alarm_rates([v.alarm for v in s.values()], [v.truth for v in s.values()])
        for s in samples
    ]
    whole = replace(
        row(method, lambda video: video.score),
        false_alarm_rate=defined_mean([rate["false_alarm_rate"] for rate in rates]),
        ranges_hit=defined_mean([rate["ranges_hit"] for rate in rates]),
    )
    if method != MAIN:
        return [whole]
    cues = []
    if all(video.single_cue is not None for sample in samples for video in sample.values()):
        cues = [row(NO_MEMORY, partial(_single_cue, 0)), row(NO_MOTION, partial(_single_cue, 1))]
    return [
        whole,
        *cues,
        row(SIMILARITY, lambda video: video.similarity),
        row(TEMPORAL, lambda video: video.temporal),
        row(SMOOTHED, *_best_smoothing(samples)),
        row(ENCODER, lambda video: video.encoder),
    ]


def _single_cue(cue: int, video: Frames) -> Float[np.ndarray, " frames"]:
    assert video.single_cue is not None
    return video.single_cue[cue]


def _best_smoothing(samples: Sequence[Sample]) -> tuple[Reading, str]:
    """The Gaussian with the best AUC on the test videos: the hardest baseline for the graphs."""

    def smoothing(width: float, of_logits: bool) -> Reading:
        def read(video: Frames) -> Float[np.ndarray, " frames"]:
            values = (
                logit(video.encoder.clip(_EPSILON, 1 - _EPSILON)) if of_logits else video.encoder
            )
            return gaussian_filter1d(values, width * len(values) / video.segments, mode="nearest")

        return read

    width, of_logits = max(
        ((width, of_logits) for width in _WIDTHS for of_logits in (False, True)),
        key=lambda way: (
            defined_mean([pooled_auc(_scored(s, smoothing(*way)).values()) for s in samples]) or 0
        ),
    )
    return smoothing(width, of_logits), (
        f"The Gaussian smooths {'logits' if of_logits else 'probabilities'} with a deviation of "
        f"{width:g} segments. It is the best of {len(_WIDTHS)} widths, on logits or probabilities. "
        "It was chosen on these same test videos, so its AUC is optimistic."
    )


def _measure(row: Row, samples: Sequence[ScoredVideos], halves: bool) -> Row:
    names = sorted({name for sample in samples for name in sample}, key=natural_key)

    def half(chosen: list[str]) -> float | None:
        each = (pooled_auc(v for name, v in s.items() if name in chosen) for s in samples)
        return defined_mean(each) if halves else None

    videos = [sample.values() for sample in samples]
    each = np.array([pooled_auc(sample) for sample in videos], float)
    curves = [np.interp(FALSE_POSITIVE_RATES, *roc_curve(*metrics.pool(s))[:2]) for s in videos]
    low, high = interval(samples) or (None, None)
    return replace(
        row,
        auc_mean=float(each.mean()),
        auc_std=float(each.std(ddof=1)) if len(each) > 1 else None,
        auc_low=low,
        auc_high=high,
        auc_odd=half(names[::2]),
        auc_even=half(names[1::2]),
        auc_anomalous_videos=defined_mean(map(metrics.anomalous_videos_auc, videos)),
        auc_video_oracle=defined_mean(map(metrics.oracle_auc, videos)),
        roc=np.mean(curves, axis=0),
    )


def _scored(sample: Sample, read: Reading) -> ScoredVideos:
    return {name: (video.truth, read(video)) for name, video in sample.items()}
