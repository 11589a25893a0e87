"""The losses on video-level labels and pseudo-labels (eq. 7-9). All take logits."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float


def bag_loss(
    logits: Float[Array, "videos segments"], anomalous: Bool[Array, " videos"], share: float
) -> Float[Array, ""]:
    """Cross-entropy of each video's highest-scoring segments against the video's label."""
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
