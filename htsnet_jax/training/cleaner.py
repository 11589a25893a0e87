"""The graph head as a cleaner of the classifier's labels (eq. 7-9)."""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Real

from htsnet_jax.model.crops import CROPS, crop_segments
from htsnet_jax.model.detector import Detector, Variables
from htsnet_jax.training import losses
from htsnet_jax.training.clips import Clips, draw_clips
from htsnet_jax.training.sharding import Devices
from htsnet_jax.training.state import Losses, Phase, State, descend, optimiser, step_keys

_WINDOWS = 8


class Survey(NamedTuple):
    """What the classifier says of every training segment."""

    logit: Float[ArrayLike, " segments"]
    feature: Float[ArrayLike, "segments width"]
    label: Float[ArrayLike, " segments"]
    """y of eq. 8: the mean over the crops, or 0 in a normal video."""
    confident: Bool[ArrayLike, " segments"]


@partial(jax.jit, static_argnums=0)
def crop_statistics(
    detector: Detector, variables: Variables, segments: Real[Array, "n ..."], key: Array
) -> tuple[Float[Array, " n"], Float[Array, " n"]]:
    """The mean and variance of the probability over the crops; with one crop, over dropout."""

    def probability(i: Array) -> Array:
        if not detector.width:
            encoding = detector.encode(
                variables, *crop_segments(segments, jnp.full(len(segments), i))
            )
        elif segments.shape[1] > 1:
            encoding = detector.encode(variables, segments[:, i, None])
        else:
            encoding = detector.encode(variables, segments, dropout=jax.random.fold_in(key, i))
        return jax.nn.sigmoid(encoding.logit)

    given = detector.width and segments.shape[1] > 1
    probabilities = jax.lax.map(probability, jnp.arange(segments.shape[1] if given else CROPS))
    return probabilities.mean(axis=0), probabilities.var(axis=0)


def confident_set(variance: Float[np.ndarray, " n"], share: float) -> Bool[np.ndarray, " n"]:
    """H of eq. 8 within one anomalous video: the share of its segments with the least variance."""
    chosen = np.zeros(len(variance), bool)
    chosen[np.argsort(variance, kind="stable")[: math.ceil(share * len(variance) - 1e-9)]] = True
    return chosen


@dataclass(frozen=True)
class CleanerStep:
    detector: Detector
    devices: Devices
    phase: Phase

    def __call__(self, state: State, clips: Clips, survey: Survey) -> tuple[State, Losses]:
        config = self.detector.config
        keys, window = step_keys(config, state.step, 3), config.graph.window
        start, length = draw_clips(keys[0], clips, _WINDOWS)
        offset = jax.random.randint(keys[1], start.shape, 0, jnp.maximum(length - window, 0) + 1)
        mask = jnp.arange(window) < length[:, None]
        index = self.devices.split((start + offset)[:, None] + jnp.arange(window) * mask)
        seen = jax.tree.map(lambda column: column[index], survey)
        means = state.labels["mean"]

        def loss(variables: Variables) -> tuple[Losses, Array]:
            logits = self.detector.branches(variables, seen.logit, seen.feature, mask, keys[2])
            logits = logits.mean(axis=1)
            direct = losses.direct_loss(logits, seen.label, seen.confident & mask)
            indirect = config.weak.indirect * losses.indirect_loss(logits, means[index], mask)
            return {"direct": direct, "indirect": indirect}, jax.nn.sigmoid(logits)

        state, parts, scores = descend(state, optimiser(config, self.phase), loss, ("head",))
        # A clip drawn twice counts once, with the mean of its scores.
        total, visits = (jnp.zeros_like(means).at[index].add(x * mask) for x in (scores, 1.0))
        latest = jnp.where(visits > 0, total / jnp.maximum(visits, 1), means)
        means = losses.running_mean(means, latest, config.weak.momentum)
        return state._replace(labels=state.labels | {"mean": means}), parts
