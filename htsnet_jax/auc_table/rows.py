"""Computes the table's rows: our methods, ablations of their runs, others' scores and figures."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from jaxtyping import Float
from sklearn.metrics import roc_curve

from htsnet_jax.auc_table import jobs as names
from htsnet_jax.auc_table.folder import Frames, Trial
from htsnet_jax.auc_table.jobs import Job
from htsnet_jax.auc_table.measured import Published
from htsnet_jax.auc_table.other_methods import OtherMethod, describe_missing
from htsnet_jax.auc_table.statistics import Bootstrap, ScoredVideos, ScoreOf, best_smoothing
from htsnet_jax.messages import UserError
from htsnet_jax.results import metrics
from htsnet_jax.results.metrics import defined_mean, pooled_auc
from htsnet_jax.video.tree import natural_key

MEASURED, SCORE_FILE, PUBLISHED = "measured", "score file", "published"
FALSE_POSITIVE_RATES = np.linspace(0, 1, 501)
"""Where the samples' ROC curves are averaged."""

Sample = dict[str, Frames]
"""The videos behind one AUC: those of a seed's folds together, or of one draw."""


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
    frames_found: float | None = None
    train_seconds: float | None = None
    """Of one run."""
    device: str | None = None
    note: str = ""
    difference: float | None = None
    """This row's AUC minus the first row's, on the same frames."""
    difference_low: float | None = None
    difference_high: float | None = None
    roc: Float[np.ndarray, " rates"] | None = field(default=None, repr=False, compare=False)


def measured_rows(
    jobs: Sequence[Job],
    trials: Sequence[Trial | None],
    halves: Sequence[str],
    others: Sequence[OtherMethod] = (),
) -> list[Row]:
    """The rows of the seeds whose folds are all done.

    `halves` lists the videos in order, if the odd and the even ones are to get AUCs of their own.
    """
    methods: dict[str, dict[object, list[Trial | None]]] = defaultdict(lambda: defaultdict(list))
    for job, trial in zip(jobs, trials, strict=True):
        methods[job.method][job.sample].append(trial)
    rows, main = [], None
    for method, groups in methods.items():
        done = {key: [t for t in group if t] for key, group in groups.items() if all(group)}
        if not done:
            continue
        seeds = {job.config.seed for job in jobs if job.method == method and job.sample in done}
        for row, samples in _rows_of(method, list(done.values()), len(seeds)):
            scores = _Scores(samples)
            rows.append(scores.measure(row, halves, main))
            main = scores if row.method == names.MAIN else main
    return rows + [_row_of_other(other, main, halves) for other in others if main]


def published_rows(published: Published) -> list[Row]:
    return [
        Row(method, "unchecked", PUBLISHED, round(percent / 100, 6), note=published.source)
        for method, percent in published.auc_percent.items()
    ]


def _rows_of(
    method: str, groups: list[list[Trial]], seeds: int
) -> Iterator[tuple[Row, list[ScoredVideos]]]:
    """Each row without its AUCs, and the scores to compute them from."""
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
    alarms = (zip(*_scored(s, lambda video: video.alarm).values(), strict=True) for s in samples)
    rates = [metrics.alarm_rates(alarm, truth) for truth, alarm in alarms]
    whole = replace(
        common,
        false_alarm_rate=defined_mean([rate["false_alarm_rate"] for rate in rates]),
        ranges_hit=defined_mean([rate["ranges_hit"] for rate in rates]),
        frames_found=defined_mean([rate["frames_found"] for rate in rates]),
    )
    yield whole, [_scored(sample, lambda video: video.score) for sample in samples]
    for name, read, note in _ablations(samples) if method == names.MAIN else ():
        yield replace(common, method=name, note=note), [_scored(s, read) for s in samples]


def _ablations(samples: Sequence[Sample]) -> Iterator[tuple[str, ScoreOf, str]]:
    def auc_of(read: ScoreOf) -> float:
        return defined_mean(pooled_auc(_scored(s, read).values()) for s in samples) or 0

    videos = [video for sample in samples for video in sample.values()]
    for cue in videos[0].without:
        if all(cue in video.without for video in videos):
            yield names.row_without(cue), partial(_without, cue), ""
    yield names.SIMILARITY, lambda video: video.similarity, ""
    yield names.TEMPORAL, lambda video: video.temporal, ""
    yield names.SMOOTHED, *best_smoothing(auc_of)
    yield names.ENCODER, lambda video: video.encoder, ""


def _without(cue: str, video: Frames) -> Float[np.ndarray, " frames"]:
    return video.without[cue]


def _scored(sample: Sample, read: ScoreOf) -> ScoredVideos:
    """A video that has a single label gets a single score: its highest."""
    return {
        name: (
            video.truth,
            read(video).max(keepdims=True) if len(video.truth) == 1 else read(video),
        )
        for name, video in sample.items()
    }


def _row_of_other(other: OtherMethod, main: "_Scores", halves: Sequence[str]) -> Row:
    """It is measured on the frames that it has, and so is the row that it is compared with."""
    truths = {name: truth for sample in main.samples for name, (truth, _) in sample.items()}
    scores = other.scores({name: len(truth) for name, truth in truths.items()})
    kept = {name: has for name, values in scores.items() if (has := ~np.isnan(values)).any()}
    ours = [
        {name: (t[kept[name]], s[kept[name]]) for name, (t, s) in sample.items() if name in kept}
        for sample in main.samples
    ]
    theirs = [{n: (truth, scores[n][kept[n]]) for n, (truth, _) in s.items()} for s in ours]
    if any(pooled_auc(sample.values()) is None for sample in theirs):
        raise UserError(f"{other.path} needs both normal and anomalous frames to have an AUC.")
    row = Row(
        other.name, "unchecked", SCORE_FILE, np.nan, note=describe_missing(other.name, scores)
    )
    return replace(_Scores(theirs).measure(row, halves, _Scores(ours)), auc_std=None)


class _Scores:
    """The scores behind one row."""

    def __init__(self, samples: Sequence[ScoredVideos]) -> None:
        self.samples = samples
        self._names = sorted({name for sample in samples for name in sample}, key=natural_key)
        self._aucs = np.array([pooled_auc(sample.values()) for sample in samples], float)
        self._bootstrap = Bootstrap(self._names)
        self._resampled = self._bootstrap.mean_auc(samples)

    def measure(self, row: Row, halves: Sequence[str], base: "_Scores | None") -> Row:
        """Fills in the AUCs, and their difference from a `base` that has the same videos."""
        videos, aucs = [sample.values() for sample in self.samples], self._aucs
        curves = [np.interp(FALSE_POSITIVE_RATES, *roc_curve(*metrics.pool(v))[:2]) for v in videos]
        low, high = self._bootstrap.interval(self._resampled)
        if base and base._names == self._names:
            below, above = self._bootstrap.interval(self._resampled - base._resampled)
            difference = float(aucs.mean() - base._aucs.mean())
            row = replace(row, difference=difference, difference_low=below, difference_high=above)
        return replace(
            row,
            auc_mean=float(aucs.mean()),
            auc_std=float(aucs.std(ddof=1)) if len(aucs) > 1 else None,
            auc_low=low,
            auc_high=high,
            auc_odd=self._auc_of(halves[::2]),
            auc_even=self._auc_of(halves[1::2]),
            auc_anomalous_videos=defined_mean(map(metrics.anomalous_videos_auc, videos)),
            auc_video_oracle=defined_mean(map(metrics.oracle_auc, videos)),
            roc=np.mean(curves, axis=0),
        )

    def _auc_of(self, chosen: Sequence[str]) -> float | None:
        each = (pooled_auc(v for name, v in s.items() if name in chosen) for s in self.samples)
        return defined_mean(each)
