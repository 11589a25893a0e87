"""Computes the classifier's pseudo-label for each training segment, and how confident it is."""

import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Real

from htsnet_jax.csv_files import write_csv
from htsnet_jax.messages import progress_bar
from htsnet_jax.model.cue import Variables
from htsnet_jax.model.detector import Detector
from htsnet_jax.model.encoder import CROPS, MOTION
from htsnet_jax.model.operations import scoring_batch_size
from htsnet_jax.scoring.stream import TrainedModel, score_segments
from htsnet_jax.training.data.cache import CachedVideo
from htsnet_jax.training.data.training_set import TrainingSet
from htsnet_jax.training.phase import Setup
from htsnet_jax.video.segments import in_batches


class PseudoLabels(NamedTuple):
    logit: Float[Any, " segments"]
    feature: Float[Any, "segments width"]
    label: Float[Any, " segments"]
    """y of eq. 8: the mean probability over the crops, or 0 in a normal video."""
    confident: Bool[Any, " segments"]
    """H of eq. 8."""


class PseudoLabeller:
    """Keeps the latest pseudo-labels, which a classifier phase and the next cleaner both use."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._latest: PseudoLabels | None = None

    def current(self, variables: Variables) -> PseudoLabels:
        """The labels from the last `relabel`. After resuming, they are computed again."""
        return self._latest or self.relabel(variables)

    def relabel(self, variables: Variables) -> PseudoLabels:
        model, data = self._setup.encoder_model(variables), self._setup.data
        crops, parts = self._setup.crop_count, []
        with progress_bar("Labelling", len(data.videos)) as update:
            for video, numbers, starts in _segments_by_video(data):
                if len(starts):
                    parts.append(_label_video(model, video, starts, numbers.start, crops))
                update(advance=1)
        self._latest = PseudoLabels(*map(np.concatenate, zip(*parts, strict=True)))
        return self._latest


def _label_video(
    model: TrainedModel, video: CachedVideo, starts: np.ndarray, number: int, crops: int
) -> PseudoLabels:
    scored, count = score_segments(model, map(video.segment, starts)), len(starts)
    logit = model.detector.logits(scored.cue_logits)[MOTION]
    if not video.source.anomalous:
        return PseudoLabels(logit, scored.features, np.zeros_like(logit), np.ones(count, bool))
    key, size = jax.random.fold_in(jax.random.key(model.config.seed), number), scoring_batch_size()
    segments = in_batches((np.asarray(video.segment(start).values) for start in starts), size)
    added = in_batches(logit - scored.cue_logits[MOTION], size)
    batches = [
        crop_statistics(model.detector, crops, model.variables, *batch, jax.random.fold_in(key, i))
        for i, batch in enumerate(zip(segments, added, strict=True))
    ]
    label, variance = np.concatenate(np.array(batches), axis=1)[:, :count]
    confident = confident_set(variance, model.config.weak.confident)
    return PseudoLabels(logit, scored.features, label, confident)


@partial(jax.jit, static_argnums=(0, 1))
def crop_statistics(
    detector: Detector,
    crops: int,
    variables: Variables,
    segments: Real[Array, "n ..."],
    added: Float[Array, " n"],
    key: Array,
) -> tuple[Float[Array, " n"], Float[Array, " n"]]:
    """The mean and variance of the probability over the crops; with one crop, over dropout.

    `added` is what other cues add to the encoder's logits.
    """

    def probability(i: Array) -> Array:
        view = detector.encoder.crop(segments, jnp.full(len(segments), i % crops))
        dropout = jax.random.fold_in(key, i) if crops == 1 else None
        return jax.nn.sigmoid(detector.encoder.encode(variables, *view, dropout).logit + added)

    probabilities = jax.lax.map(probability, jnp.arange(crops if crops > 1 else CROPS))
    return probabilities.mean(axis=0), probabilities.var(axis=0)


def confident_set(variance: Float[np.ndarray, " n"], share: float) -> Bool[np.ndarray, " n"]:
    """H of eq. 8 within one anomalous video: the share of its segments with the least variance."""
    chosen = np.zeros(len(variance), bool)
    chosen[np.argsort(variance, kind="stable")[: math.ceil(share * len(variance) - 1e-9)]] = True
    return chosen


def write_labels(path: Path, data: TrainingSet, labels: dict[str, np.ndarray]) -> None:
    """Writes the first and the cleaned label of each segment of the anomalous videos."""
    rows = []
    for video, numbers, starts in _segments_by_video(data):
        source, first, cleaned = video.source, labels["first"][numbers], labels["cleaned"][numbers]
        for i, start in enumerate(starts.tolist() if source.anomalous else ()):
            middle = float(video.times[start + video.span // 2])
            where = start // video.stride + 1, round(middle, 3) if data.spec.is_video else None
            both = round(float(first[i]), 4), round(float(cleaned[i]), 4)
            rows.append((source.name, source.category, *where, *both))
    write_csv(path, ("video", "class", "segment", "time_s", "first_label", "cleaned_label"), rows)


def _segments_by_video(data: TrainingSet) -> Iterator[tuple[CachedVideo, slice, np.ndarray]]:
    """Each video, its segments' numbers, and the samples of the video at which they start."""
    if data.segments:
        first_sample, slices = np.asarray(data.segments.first_sample), data.segments.videos.slices()
        for video, numbers, offset in zip(data.videos, slices, data.buffer.offsets, strict=False):
            yield video, numbers, first_sample[numbers] - offset
