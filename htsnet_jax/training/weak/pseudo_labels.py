"""Computes the classifier's pseudo-label for each training segment, and how confident it is."""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Real

from htsnet_jax.console import progress_bar
from htsnet_jax.model.crops import CROPS
from htsnet_jax.model.detector import Detector, Variables, scoring_batch_size
from htsnet_jax.scoring.model import Model
from htsnet_jax.scoring.stream import score_segments
from htsnet_jax.training.data.cache import CachedVideo
from htsnet_jax.training.data.training_set import TrainingSet
from htsnet_jax.training.phase import Setup
from htsnet_jax.video.segments import in_batches


class PseudoLabels(NamedTuple):
    logit: Float[ArrayLike, " segments"]
    feature: Float[ArrayLike, "segments width"]
    label: Float[ArrayLike, " segments"]
    """y of eq. 8: the mean probability over the crops, or 0 in a normal video."""
    confident: Bool[ArrayLike, " segments"]
    """H of eq. 8."""


class LabelRow(NamedTuple):
    """One segment of an anomalous training video."""

    video: str
    category: str | None
    segment: int
    """Counted from 1."""
    time_s: float | None
    """Of its middle. A feature file has no times."""
    first_label: float
    cleaned_label: float


class PseudoLabeller:
    """Keeps the latest pseudo-labels, which a classifier phase and the next cleaner both use."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._latest: PseudoLabels | None = None

    def current(self, variables: Variables) -> PseudoLabels:
        """The labels from the last `relabel`. After resuming, they are computed again."""
        return self._latest or self.relabel(variables)

    def relabel(self, variables: Variables) -> PseudoLabels:
        model, data, parts = self._setup.motion_model(variables), self._setup.data, []
        with progress_bar("Labelling", len(data.videos)) as update:
            for video, numbers, starts in _segments_by_video(data):
                if len(starts):
                    parts.append(
                        _label_video(model, video, starts, numbers.start, self._setup.crop_count)
                    )
                update(advance=1)
        self._latest = PseudoLabels(*map(np.concatenate, zip(*parts, strict=True)))
        return self._latest


def _label_video(
    model: Model, video: CachedVideo, starts: np.ndarray, number: int, crops: int
) -> PseudoLabels:
    scored, count = score_segments(model, map(video.segment, starts)), len(starts)
    label, confident = np.zeros(count, np.float32), np.ones(count, bool)
    if video.source.anomalous:
        key = jax.random.fold_in(jax.random.key(model.config.seed), number)
        values = (np.asarray(video.segment(start).values) for start in starts)
        size = scoring_batch_size()
        inputs = zip(in_batches(values, size), in_batches(scored.novelty, size), strict=True)
        batches = [
            crop_statistics(
                model.detector, crops, model.variables, *batch, jax.random.fold_in(key, i)
            )
            for i, batch in enumerate(inputs)
        ]
        label, variance = np.concatenate(np.array(batches), axis=1)[:, :count]
        confident = confident_set(variance, model.config.weak.confident)
    return PseudoLabels(scored.encoder + scored.novelty, scored.features, label, confident)


@partial(jax.jit, static_argnums=(0, 1))
def crop_statistics(
    detector: Detector,
    crops: int,
    variables: Variables,
    segments: Real[Array, "n ..."],
    novelty: Float[Array, " n"],
    key: Array,
) -> tuple[Float[Array, " n"], Float[Array, " n"]]:
    """The mean and variance of the probability over the crops; with one crop, over dropout."""

    def probability(i: Array) -> Array:
        view = detector.encoder.crop(segments, jnp.full(len(segments), i % crops))
        dropout = jax.random.fold_in(key, i) if crops == 1 else None
        return jax.nn.sigmoid(detector.encode(variables, *view, dropout).logit + novelty)

    probabilities = jax.lax.map(probability, jnp.arange(crops if crops > 1 else CROPS))
    return probabilities.mean(axis=0), probabilities.var(axis=0)


def confident_set(variance: Float[np.ndarray, " n"], share: float) -> Bool[np.ndarray, " n"]:
    """H of eq. 8 within one anomalous video: the share of its segments with the least variance."""
    chosen = np.zeros(len(variance), bool)
    chosen[np.argsort(variance, kind="stable")[: math.ceil(share * len(variance) - 1e-9)]] = True
    return chosen


def label_rows(data: TrainingSet, labels: dict[str, np.ndarray]) -> list[LabelRow]:
    """The first and the cleaned label of each segment of the anomalous videos."""
    rows = []
    for video, numbers, starts in _segments_by_video(data):
        if not video.source.anomalous:
            continue
        pairs = zip(
            labels["first"][numbers].tolist(), labels["cleaned"][numbers].tolist(), strict=True
        )
        for start, (first, cleaned) in zip(starts.tolist(), pairs, strict=True):
            middle = round(float(video.times[start + video.span // 2]), 3)
            where = start // video.stride + 1, middle if data.spec.is_video else None
            name, category = video.source.name, video.source.category
            rows.append(LabelRow(name, category, *where, round(first, 4), round(cleaned, 4)))
    return rows


def _segments_by_video(data: TrainingSet) -> Iterator[tuple[CachedVideo, slice, np.ndarray]]:
    """Each video, its segments' numbers, and the samples of the video at which they start."""
    if data.segments:
        first_sample, slices = np.asarray(data.segments.first_sample), data.segments.videos.slices()
        for video, numbers, offset in zip(data.videos, slices, data.buffer.offsets, strict=False):
            yield video, numbers, first_sample[numbers] - offset
