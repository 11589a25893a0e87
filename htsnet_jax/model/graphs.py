"""The two graphs over a window of segments (eq. 1-6), and the only use of jraph.

Both graphs have the segments as nodes and the same edges: node i receives from every j with
|i - j| <= reach, itself included. They differ in their weights. Edges to or from a masked node
weigh nothing, so padding changes no other node.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import jraph
import numpy as np
from jaxtyping import Array, Bool, Float, Int


class Edges(NamedTuple):
    """Row i lists the senders to node i."""

    senders: Int[np.ndarray, "nodes k"]
    loop: Bool[np.ndarray, "nodes k"]
    live: Bool[Array, "nodes k"]


def band(mask: Bool[Array, " nodes"], reach: int | None) -> Edges:
    """The edges within `reach`; None gives the complete graph."""
    count = len(mask)
    receivers = np.arange(count)[:, None]
    if reach is None:
        wanted = np.tile(np.arange(count), (count, 1))
    else:
        wanted = receivers + np.arange(-reach, reach + 1)
    senders = wanted.clip(0, count - 1)
    return Edges(senders, wanted == receivers, mask[:, None] & mask[senders] & (wanted == senders))


def similarity(features: Float[Array, "nodes d"], edges: Edges) -> Float[Array, "nodes k"]:
    """Eq. 1: exp(X_i.X_j - max_k X_i.X_k)."""
    # The exponential magnifies the rounding of an accelerator's default, reduced precision.
    products = jnp.matmul(features, features.T, precision=jax.lax.Precision.HIGHEST)
    products = jnp.take_along_axis(products, jnp.asarray(edges.senders), axis=1)
    products = jnp.where(edges.live, products, -1e30)
    return jnp.exp(products - products.max(axis=1, keepdims=True)) * edges.live


def temporal(edges: Edges, decay: float = 1.0) -> Float[Array, "nodes k"]:
    """Eq. 2: exp(-|i - j|), with a factor in the exponent."""
    distance = np.abs(edges.senders - np.arange(len(edges.senders))[:, None])
    return jnp.exp(-decay * jnp.asarray(distance, jnp.float32)) * edges.live


def normalise(weights: Float[Array, "nodes k"], edges: Edges) -> Float[Array, "nodes k"]:
    """Eq. 3-5: D^-1/2 (A + I) D^-1/2, where D holds the row sums of A + I."""
    looped = weights + edges.loop
    scale = jax.lax.rsqrt(looped.sum(axis=1))
    return scale[:, None] * looped * scale[edges.senders]


def propagate(
    weights: Float[Array, "nodes k"], edges: Edges, values: Float[Array, "nodes d"]
) -> Float[Array, "nodes d"]:
    """The product with the adjacency in eq. 6. jraph's GraphConvolution would drop the weights."""
    count, degree = weights.shape
    graph = jraph.GraphsTuple(
        nodes=values,
        edges=weights.reshape(-1, 1),
        senders=jnp.asarray(edges.senders.ravel()),
        receivers=jnp.asarray(np.arange(count).repeat(degree)),
        globals=None,
        n_node=jnp.array([count]),
        n_edge=jnp.array([count * degree]),
    )
    network = jraph.GraphNetwork(
        update_edge_fn=lambda weight, sender, _receiver, _globals: weight * sender,
        update_node_fn=lambda _node, _sent, received, _globals: received,
    )
    return network(graph).nodes
