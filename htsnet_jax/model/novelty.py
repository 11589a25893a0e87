"""The novelty cue for features: how far a segment is from the segments most like it.

It is a similarity graph with a memory. A segment gets edges from its nearest neighbours in its own
video, and from the nearest prototypes of normal footage. Its novelty is their mean length. A
classifier that has only video-level labels mostly learns the scene, and this cue says when in the
video something changes.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from htsnet_jax import config
from htsnet_jax.model import graphs
from htsnet_jax.model.projection import unit_scale

Memory = dict[str, Any]
_HIGHEST = jax.lax.Precision.HIGHEST


@dataclass(frozen=True)
class NoveltyCue:
    settings: config.Novelty

    def empty_memory(self, feature_dim: int) -> Memory:
        """The shapes of what training stores. This memory gives every segment the logit 0."""
        return {
            "mean": jnp.zeros(feature_dim),
            "projection": jnp.zeros((feature_dim, self.settings.width)),
            "prototypes": jnp.zeros((self.settings.memory, self.settings.width)),
            "usual": jnp.zeros(()),
            "slope": jnp.zeros(()),
        }

    def embed(self, memory: Memory, rows: Float[Array, "n crops d"]) -> Float[Array, "n width"]:
        """Standardises the first crop, and shortens it by a random projection.

        A mean over the crops would vary less than the single crop that some test sets have.
        """
        centred = unit_scale(rows[:, 0]) - memory["mean"]
        return jnp.matmul(centred, memory["projection"], precision=_HIGHEST)

    def distance(
        self, memory: Memory, nodes: Float[Array, "n width"], mask: Bool[Array, " n"]
    ) -> Float[Array, " n"]:
        """The mean length of each node's edges. A lone node has only those from the memory."""
        edges, count = graphs.band(mask, self.settings.reach), self.settings.neighbours
        nodes = jnp.where(mask[:, None], nodes, 0)
        to_memory = _lengths(nodes[:, None] - memory["prototypes"])
        to_own = _lengths(nodes[:, None] - nodes[edges.senders])
        remembered = -jax.lax.top_k(-to_memory, count)[0]
        own = -jax.lax.top_k(jnp.where(edges.live & ~edges.loop, -to_own, -jnp.inf), count)[0]
        return (jnp.where(jnp.isfinite(own), own, remembered) + remembered).mean(axis=1) / 2

    def logit(
        self, memory: Memory, nodes: Float[Array, "n width"], mask: Bool[Array, " n"]
    ) -> Float[Array, " n"]:
        """What this cue adds to the encoder's logit."""
        above = self.distance(memory, nodes, mask) - memory["usual"]
        edges = graphs.band(mask, self.settings.reach)
        weights = edges.live / jnp.maximum(edges.live.sum(axis=1, keepdims=True), 1)
        around = graphs.propagate(weights, edges, above[:, None])[:, 0]
        return memory["slope"] * (above - self.settings.local * around)

    @property
    def look_ahead(self) -> int:
        """A logit depends on at most this many segments on either side."""
        return 2 * self.settings.reach


def _lengths(vectors: Float[Array, "n k width"]) -> Float[Array, "n k"]:
    """The small constant keeps the gradient finite between equal nodes."""
    return jnp.sqrt((vectors**2).sum(axis=-1) + 1e-12)
