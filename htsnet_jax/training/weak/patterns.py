"""Trains the pattern classifier on the events in the anomalous training videos (eq. 13)."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from htsnet_jax.model.detector import Variables
from htsnet_jax.model.pattern import PatternClassifier
from htsnet_jax.scoring.events import kept_segments
from htsnet_jax.scoring.model import Model
from htsnet_jax.scoring.stream import SegmentScores, score_segments
from htsnet_jax.training.calibration import find_threshold
from htsnet_jax.training.data.training_set import TrainingSet
from htsnet_jax.video.sources import Source

_STEPS = 300
_LEARNING_RATE = 0.02


def train_patterns(model: Model, data: TrainingSet) -> Variables:
    videos = data.anomalous_videos
    return fit_patterns(
        replace(model, threshold=find_threshold(model, data).value),
        [score_segments(model, video.segments()) for video in videos],
        [str(video.source.category) for video in videos],
    )


def fit_patterns(
    model: Model, videos: Sequence[SegmentScores], classes: Sequence[str]
) -> Variables:
    """The model's variables with a new classifier. A video with no event is not used."""
    classifier, min_segments = model.detector.pattern, model.config.alarm.min_segments
    assert classifier
    kept = [kept_segments(video.scores, model.threshold, min_segments) for video in videos]
    pattern = jax.tree.map(np.zeros_like, model.variables["pattern"])
    if used := [i for i, flags in enumerate(kept) if flags.any()]:
        events = ((videos[i].descriptors[kept[i]], videos[i].evidence[kept[i]]) for i in used)
        summaries = np.stack([model.summarise(*segments) for segments in events])
        targets = np.array([model.classes.index(classes[i]) for i in used])
        pattern["statistics"] = classifier.statistics(summaries, targets)
        penalty = model.config.weak.pattern_penalty * summaries.shape[-1] / len(targets)
        pattern["params"] = _minimise(classifier, pattern, summaries, targets, penalty)
    return model.variables | {"pattern": pattern}


def videos_without_event(model: Model, data: TrainingSet, threshold: float) -> list[Source]:
    """The anomalous training videos that the pattern classifier could not learn from."""
    min_segments, missed = model.config.alarm.min_segments, []
    for video in data.anomalous_videos:
        scores = score_segments(model, video.segments()).scores
        if not kept_segments(scores, threshold, min_segments).any():
            missed.append(video.source)
    return missed


@partial(jax.jit, static_argnums=0)
def _minimise(
    classifier: PatternClassifier,
    variables: Any,
    summaries: Float[Array, "n 3 d"],
    targets: Int[Array, " n"],
    penalty: float,
) -> Any:
    """Each class weighs the same, since its number of videos says little about what comes next."""
    weights = 1 / classifier.examples(variables)[targets]
    adam = optax.adam(optax.cosine_decay_schedule(_LEARNING_RATE, _STEPS))

    def loss(params: Any) -> Array:
        logits: Any = classifier.apply({**variables, "params": params}, summaries)
        errors = optax.softmax_cross_entropy_with_integer_labels(logits, targets)
        return jnp.average(errors, weights=weights) + penalty * classifier.squared_norm(params)

    def step(_: Array, carry: Any) -> Any:
        params, moments = carry
        updates, moments = adam.update(jax.grad(loss)(params), moments)
        return optax.apply_updates(params, updates), moments

    start = variables["params"]
    return jax.lax.fori_loop(0, _STEPS, step, (start, adam.init(start)))[0]
