"""A table's rows: the measured methods, the ablations that reuse their runs, and published ones."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from jaxtyping import Float
from scipy.ndimage import gaussian_filter1d
from scipy.special import logit
from sklearn.metrics import roc_curve

from htsnet_jax.data.sources import natural_key
from htsnet_jax.evaluation import metrics
from htsnet_jax.evaluation.bootstrap import Scored, interval
from htsnet_jax.evaluation.jobs import ENCODER, MAIN, SIMILARITY, SMOOTHED, TEMPORAL, Job
from htsnet_jax.evaluation.published import Published
from htsnet_jax.evaluation.trials import Frames, Trial

MEASURED, PUBLISHED = "measured", "published"
FALSE_POSITIVE_RATES = np.linspace(0, 1, 501)
"""Where the samples' ROC curves are averaged."""

_WIDTHS = (0.5, 1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 12)
"""The standard deviations tried in smoothing, in segments."""
_SUREST = 1e-15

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
    """A seed counts once all its folds are done. `halves` adds the odd and the even videos."""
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
        false_alarm_rate=_mean([rate["false_alarm_rate"] for rate in rates]),
        ranges_hit=_mean([rate["ranges_hit"] for rate in rates]),
    )
    if method != MAIN:
        return [whole]
    return [
        whole,
        row(SIMILARITY, lambda video: video.similarity),
        row(TEMPORAL, lambda video: video.temporal),
        row(SMOOTHED, *_best_smoothing(samples)),
        row(ENCODER, lambda video: video.encoder),
    ]


def _best_smoothing(samples: Sequence[Sample]) -> tuple[Reading, str]:
    """The hardest baseline for the graphs: it is picked with the test labels in view."""

    def smoothing(width: float, of_logits: bool) -> Reading:
        def read(video: Frames) -> Float[np.ndarray, " frames"]:
            values = logit(video.encoder.clip(_SUREST, 1 - _SUREST)) if of_logits else video.encoder
            return gaussian_filter1d(values, width * len(values) / video.segments, mode="nearest")

        return read

    width, of_logits = max(
        ((width, of_logits) for width in _WIDTHS for of_logits in (False, True)),
        key=lambda way: _mean([_auc(_scored(s, smoothing(*way))) for s in samples]) or 0,
    )
    return smoothing(width, of_logits), (
        f"The Gaussian smooths {'logits' if of_logits else 'probabilities'} with a deviation of "
        f"{width:g} segments. That is the best of {len(_WIDTHS)} widths, on logits or "
        "probabilities, for these same videos, which favours it."
    )


def _measure(row: Row, samples: Sequence[Scored], halves: bool) -> Row:
    def part(keep: Callable[[int, np.ndarray], bool]) -> float | None:
        return _mean([_auc({k: v for k, v in s.items() if keep(number[k], v[0])}) for s in samples])

    names = sorted({name for sample in samples for name in sample}, key=natural_key)
    number = {name: i for i, name in enumerate(names, start=1)}
    each = np.array([_auc(sample) for sample in samples], float)
    oracles = [{k: (t, np.full(len(t), 1.0 * t.any())) for k, (t, _) in s.items()} for s in samples]
    curves = [np.interp(FALSE_POSITIVE_RATES, *roc_curve(*_pooled(s))[:2]) for s in samples]
    low, high = interval(samples) or (None, None)
    return replace(
        row,
        auc_mean=float(each.mean()),
        auc_std=float(each.std(ddof=1)) if len(each) > 1 else None,
        auc_low=low,
        auc_high=high,
        auc_odd=part(lambda n, _: n % 2 == 1) if halves else None,
        auc_even=part(lambda n, _: n % 2 == 0) if halves else None,
        auc_anomalous_videos=part(lambda _, truth: bool(truth.any())),
        auc_video_oracle=_mean([_auc(oracle) for oracle in oracles]),
        roc=np.mean(curves, axis=0),
    )


def _scored(sample: Sample, read: Reading) -> Scored:
    return {name: (video.truth, read(video)) for name, video in sample.items()}


def _pooled(videos: Scored) -> list[np.ndarray]:
    return [np.concatenate(column) for column in zip(*videos.values(), strict=True)]


def _auc(videos: Scored) -> float | None:
    return metrics.auc(*_pooled(videos)) if videos else None


def _mean(values: Sequence[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return float(np.mean(defined)) if defined else None
