"""The losses, all on logits."""

import jax
import jax.numpy as jnp
import optax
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


def bag_loss(
    logits: Float[Array, "videos segments"], anomalous: Bool[Array, " videos"], share: float
) -> Float[Array, ""]:
    """Cross-entropy of the highest share of each video's segments, labelled as the video is."""
    top, _ = jax.lax.top_k(logits, max(1, round(share * logits.shape[1])))
    return optax.sigmoid_binary_cross_entropy(top, anomalous[:, None]).mean()


def direct_loss(
    logits: Float[Array, "videos n"],
    labels: Float[Array, "videos n"],
    confident: Bool[Array, "videos n"],
) -> Float[Array, ""]:
    """Eq. 8, averaged over the videos."""
    return _masked_mean(optax.sigmoid_binary_cross_entropy(logits, labels), confident)


def indirect_loss(
    logits: Float[Array, "videos n"], means: Float[Array, "videos n"], mask: Bool[Array, "videos n"]
) -> Float[Array, ""]:
    """Eq. 9, averaged over the videos."""
    return _masked_mean(abs(jax.nn.sigmoid(logits) - jax.lax.stop_gradient(means)), mask)


def running_mean(
    means: Float[Array, " n"], scores: Float[Array, " n"], momentum: float
) -> Float[Array, " n"]:
    """The update of m in eq. 9."""
    return means + (1 - momentum) * (scores - means)


def _masked_mean(values: Float[Array, "videos n"], mask: Bool[Array, "videos n"]) -> Array:
    return ((values * mask).sum(axis=1) / jnp.maximum(mask.sum(axis=1), 1)).mean()
