"""The losses, all on logits."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

_NEGATIVE_WEIGHT = 8
_ABSENT = -30.0


def cell_loss(
    heat: Float[Array, "n rows columns"],
    positive: Bool[Array, "n rows columns"],
    negative: Bool[Array, "n rows columns"],
) -> Float[Array, ""]:
    """Cross-entropy on each labelled cell, and on each crop's highest cells of either label.

    A small anomaly weighs as much as a large one. The second part is there because a segment is
    scored by its highest cells, so one false peak spoils it.
    """
    cells = (1, 2)
    missed = (jax.nn.softplus(-heat) * positive).sum(cells) / jnp.maximum(positive.sum(cells), 1)
    false = (jax.nn.softplus(heat) * negative).mean(cells)

    def peak(where: Array) -> Array:
        return jax.nn.logsumexp(jnp.where(where, heat, _ABSENT), axis=cells)

    peaks = jax.nn.softplus(peak(negative)) + jax.nn.softplus(-peak(positive)) * positive.any(cells)
    return (missed + _NEGATIVE_WEIGHT * false + peaks).mean() / 2
