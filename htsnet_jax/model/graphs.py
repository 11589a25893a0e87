"""Message passing on the graphs (eq. 1-6), and the only use of jraph.

Within a window, both graphs have the segments as nodes and the same edges: node i receives from
every j with |i - j| <= reach, itself included. They differ in their weights. Edges to or from a
masked node weigh nothing, so padding changes no other node.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import jraph
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from htsnet_jax.model.operations import exact_product

FAR = 1e3
"""Added to the squared distance of a node that must not become a neighbour."""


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
    products = exact_product(features, features.T)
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
    network = jraph.GraphNetwork(
        update_edge_fn=lambda weight, sender, _receiver, _globals: weight * sender,
        update_node_fn=lambda _node, _sent, received, _globals: received,
    )
    return network(_graph(values, weights.reshape(-1, 1), jnp.asarray(edges.senders))).nodes


def soft_minimum(
    compare: Callable[[Array, Array], Array],
    nodes: Float[Array, "nodes ..."],
    senders: Int[Array, "receivers k"],
    live: Bool[Array, "receivers k"],
) -> Float[Array, "receivers rows columns"]:
    """Passes `compare(receiver, sender)` along each edge to the first nodes.

    Each cell takes the mean of its messages m, weighted by exp(-m) and normalised over its edges.
    """
    messages = jraph.GraphNetwork(
        update_edge_fn=lambda _edge, sender, receiver, _globals: compare(receiver, sender),
        update_node_fn=None,
    )(_graph(nodes, None, senders))
    affinity = jnp.where(live.reshape(-1, 1, 1), -messages.edges, -jnp.inf)
    weights = jraph.segment_softmax(affinity, messages.receivers, len(senders), True)
    return jraph.segment_sum(weights * messages.edges, messages.receivers, len(senders), True)


def squared_distances(
    nodes: Float[Array, "n d"], others: Float[Array, "m d"]
) -> Float[Array, "n m"]:
    """Between all pairs, to choose edges by."""
    return (nodes**2).sum(axis=1, keepdims=True) - 2 * nodes @ others.T + (others**2).sum(axis=1)


def edge_lengths(nodes: Float[Array, "*n d"], senders: Float[Array, "*n d"]) -> Float[Array, "*n"]:
    """Passes to each node its distance from the one sender that it has."""
    both, count = jnp.stack([nodes, senders]).reshape(-1, nodes.shape[-1]), nodes[..., 0].size
    network = jraph.GraphNetwork(
        update_edge_fn=lambda _edge, sender, receiver, _: ((sender - receiver) ** 2).sum(axis=1),
        update_node_fn=None,
    )
    squares = network(_graph(both, None, count + jnp.arange(count)[:, None])).edges
    # The small constant keeps the gradient finite between equal nodes.
    return jnp.sqrt(squares + 1e-12).reshape(nodes.shape[:-1])


def _graph(nodes: Array, edges: Array | None, senders: Int[Array, "n k"]) -> jraph.GraphsTuple:
    """Row i of `senders` lists the senders to node i."""
    return jraph.GraphsTuple(
        nodes=nodes,
        edges=edges,
        senders=senders.ravel(),
        receivers=jnp.asarray(np.arange(len(senders)).repeat(senders.shape[1])),
        globals=None,
        n_node=jnp.array([len(nodes)]),
        n_edge=jnp.array([senders.size]),
    )
