"""Trains the second classifier on the runs that the detector keeps (eq. 13)."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from htsnet_jax.model.detector import Detector, Variables
from htsnet_jax.model.pattern import summarise
from htsnet_jax.scoring.events import kept_segments
from htsnet_jax.scoring.scorer import SegmentScores

_STEPS = 300


def fit_patterns(
    detector: Detector,
    variables: Variables,
    videos: Sequence[SegmentScores],
    classes: Sequence[int],
    threshold: float,
    min_segments: int,
) -> tuple[Variables, list[int]]:
    """Also gives the positions of the videos with no kept run, which teach it nothing."""
    kept = [kept_segments(video.scores, threshold, min_segments) for video in videos]
    used = [i for i, flags in enumerate(kept) if flags.any()]
    pattern = jax.tree.map(np.zeros_like, variables["pattern"])
    if used:
        summaries = np.stack([summarise(videos[i].descriptors[kept[i]]) for i in used])
        targets = np.array([classes[i] for i in used])
        spread = summaries[:, 0].std(axis=0)
        pattern["statistics"] = {
            "centre": summaries[:, 0].mean(axis=0),
            "spread": spread + 0.1 * spread.mean() + 1e-6,
            "taught": np.bincount(targets, minlength=detector.classes).astype(np.float32),
        }
        pattern["params"] = jax.device_get(_descend(detector, pattern, summaries, targets))
    return variables | {"pattern": pattern}, [i for i in range(len(videos)) if i not in used]


@partial(jax.jit, static_argnums=0)
def _descend(
    detector: Detector, pattern: Any, summaries: Float[Array, "n 2 d"], targets: Int[Array, " n"]
) -> Any:
    """Each class weighs the same: how many videos it has says little about what happens next."""
    weights = 1 / pattern["statistics"]["taught"][targets]
    penalty = detector.config.weak.pattern_penalty * summaries.shape[-1] / len(targets)
    adam = optax.adam(optax.cosine_decay_schedule(0.02, _STEPS))

    def loss(params: Any) -> Array:
        logits: Any = detector.pattern.apply({**pattern, "params": params}, summaries)
        errors = optax.softmax_cross_entropy_with_integer_labels(logits, targets)
        return (
            jnp.average(errors, weights=weights)
            + penalty * (params["Dense_0"]["kernel"] ** 2).sum()
        )

    def step(_: Array, carry: Any) -> Any:
        updates, moments = adam.update(jax.grad(loss)(carry[0]), carry[1])
        return optax.apply_updates(carry[0], updates), moments

    return jax.lax.fori_loop(0, _STEPS, step, (pattern["params"], adam.init(pattern["params"])))[0]
