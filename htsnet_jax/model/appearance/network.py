"""Scores stills against a memory of normal ones. This is the similarity graph's long-term part.

The nodes are stills. A new still gets an edge from each of the most similar stills in the memory,
and one from its own video's past. A small CNN compares the two ends of an edge, and sends a logit
for each cell. The weights of a cell's messages favour the lowest, so a cell is anomalous only if it
differs from every neighbour.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from htsnet_jax import config
from htsnet_jax.model import graphs
from htsnet_jax.model.appearance.stills import describe, standardise
from htsnet_jax.model.operations import exact_product

STILL_CELL = 2
"""The side of a cell, in a still's pixels."""

_SHADING = 4.0
"""Differences smoother than a Gaussian of this many pixels are mostly light and shadow."""
_POSITIONS = (8, 12)
_INITIAL_LOGIT = -3.0
_FAR = 1e3
"""Added to the distance of a hidden still. Distances are at most 4."""


class EdgeFunction(nn.Module):
    """Gives a logit for each cell: does the first still show something that the second lacks?"""

    width: int

    @nn.compact
    def __call__(
        self, still: Float[Array, "edges h w"], normal: Float[Array, "edges h w"]
    ) -> Float[Array, "edges rows columns"]:
        difference = still - normal
        blur_rows, blur_columns = map(_gaussian_matrix, still.shape[1:])
        detail = difference - blur_rows @ difference @ blur_columns.T
        x = jnp.stack([still, normal, difference, detail, abs(detail)], axis=-1)
        x = nn.relu(nn.Conv(self.width, (2 * STILL_CELL,) * 2, STILL_CELL, name="stem")(x))
        # It learns how much each part of the scene usually varies.
        table = self.param("positions", nn.initializers.normal(0.1), (*_POSITIONS, self.width))
        position = jax.image.resize(table, x.shape[1:], "linear")
        x += nn.relu(nn.Conv(self.width, (3, 3), name="near")(x) + position)
        x += nn.relu(nn.Conv(self.width, (3, 3), kernel_dilation=2, name="far")(x))
        x = nn.relu(nn.Dense(self.width, name="hidden")(x) + position)
        low = nn.initializers.constant(_INITIAL_LOGIT)
        return nn.Dense(1, bias_init=low, name="logit")(x)[..., 0]


class MemoryGraph(nn.Module):
    settings: config.Appearance

    @nn.compact
    def __call__(
        self,
        stills: Float[Array, "n values h w"],
        memory: Float[Array, "m h w"],
        hidden: Float[Array, "#n m"],
        past: tuple[Float[Array, "n h w"], Bool[Array, " n"]] | None = None,
    ) -> tuple[Float[Array, "n rows columns"], Float[Array, " n"]]:
        """Each cell's logit, and each still's mean distance from its neighbours in the memory.

        A still comes as its `middle_three` values, or as a single one. `past` has one more
        neighbour for each still, and whether that counts.
        """
        count, middle = len(stills), stills.shape[1] // 2
        own, normal = standardise(stills, stills[:, middle, None]), standardise(memory)
        new, known = describe(own[:, middle]), describe(normal)
        products = exact_product(new, known.T)
        closeness = 2 * products - (known**2).sum(axis=1) - _FAR * hidden
        # Only the nearest stills become nodes of this graph.
        first, count_each = self.settings.memory, self.settings.neighbours
        closest, nearest = jax.lax.top_k(closeness[:, :first], count_each)
        if added := len(memory) - first:
            # The stills that `train --from` added get edges of their own. If they took the place of
            # the others, what those explain would become anomalous.
            more = first + jax.lax.top_k(closeness[:, first:], min(added, count_each))[1]
            nearest = jnp.hstack([nearest, more])
        squares = (new**2).sum(axis=1, keepdims=True) - closest
        neighbours, distance = normal[nearest], jnp.sqrt(jnp.maximum(squares, 1e-6)).mean(axis=1)
        live = jnp.ones(neighbours.shape[:2], bool)
        if past is not None:
            neighbours = jnp.concatenate([neighbours, standardise(past[0])[:, None]], axis=1)
            live = jnp.column_stack([live, past[1]])
        others = neighbours.reshape(-1, 1, *own.shape[2:]).repeat(own.shape[1], axis=1)
        senders = count + jnp.arange(live.size).reshape(live.shape)
        edge = EdgeFunction(self.settings.width, name="edge")

        def compare(receiver: Array, sender: Array) -> Array:
            # A pixel counts as changed only if it has changed in at least four of the five frames.
            # Walkers who follow each other often cover it in three.
            return edge(jnp.clip(sender[:, 0], receiver[:, 0], receiver[:, -1]), sender[:, 0])

        return graphs.soft_minimum(compare, jnp.concatenate([own, others]), senders, live), distance


def _gaussian_matrix(size: int) -> Float[np.ndarray, "size size"]:
    weights = np.exp(-((np.subtract.outer(np.arange(size), np.arange(size)) / _SHADING) ** 2) / 2)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
