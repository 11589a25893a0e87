"""The losses on synthetic anomalies."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float

from htsnet_jax.model.detector import Detector, Variables
from htsnet_jax.model.encoding import Positions
from htsnet_jax.training.schedule import StepKeys
from htsnet_jax.training.state import Losses
from htsnet_jax.training.synthetic.crops import Crop
from htsnet_jax.training.synthetic.sequences import make_sequences

_NEGATIVE_WEIGHT = 8
_IGNORED_LOGIT = -30.0


def synthetic_losses(
    detector: Detector, variables: Variables, keys: StepKeys, crops: Crop, positions: Positions
) -> tuple[Losses, Any]:
    """The encoder's loss on the cells and the head's on sequences; and the new batch statistics."""
    encoding, statistics = detector.encode_training(
        variables, crops.pixels, positions, keys.dropout
    )
    # The head adapts to the encoder. The encoder learns from its cells' labels alone.
    logit, feature = jax.lax.stop_gradient((encoding.logit, encoding.feature))
    made = make_sequences(keys.sequences, logit, feature, crops.positive.any(axis=(1, 2)))
    mask = jnp.ones_like(made.label)
    logits = detector.head_on_windows(variables, made.logit, made.feature, mask, keys.head_dropout)
    return {
        "cells": cell_loss(encoding.heat, crops.positive, crops.negative),
        "graph": optax.sigmoid_binary_cross_entropy(logits.mean(axis=1), made.label).mean(),
    }, statistics


def cell_loss(
    heat: Float[Array, "n rows columns"],
    positive: Bool[Array, "n rows columns"],
    negative: Bool[Array, "n rows columns"],
) -> Float[Array, ""]:
    """Cross-entropy on each labelled cell, plus that on each crop's highest cells of either label.

    A small anomaly weighs as much as a large one. The second part is there because a segment is
    scored by its highest cells, so one false peak spoils it.
    """
    cells = (1, 2)
    missed = (jax.nn.softplus(-heat) * positive).sum(cells) / jnp.maximum(positive.sum(cells), 1)
    false = (jax.nn.softplus(heat) * negative).mean(cells)

    def peak(where: Array) -> Array:
        return jax.nn.logsumexp(jnp.where(where, heat, _IGNORED_LOGIT), axis=cells)

    peaks = jax.nn.softplus(peak(negative)) + jax.nn.softplus(-peak(positive)) * positive.any(cells)
    return (missed + _NEGATIVE_WEIGHT * false + peaks).mean() / 2
