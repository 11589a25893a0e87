"""The graph head: two branches of two graph layers, whose mean is a segment's final logit.

In the paper, a branch sees only the features, and must relearn what the encoder's logit says. An
*anchored* branch instead averages that logit over its graph, and its layers add a bounded
correction that starts at zero. The anchored head's shape is set and not learned, because synthetic
events are more obvious than real ones and end more cleanly.
"""

import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from htsnet_jax import config
from htsnet_jax.model import graphs
from htsnet_jax.model.cue import Variables, dropout_rngs, with_params

_CENTRE = "centre"
_HOPS = 3
"""Two graph layers, and one more hop for the degree of the farthest sender."""


class GraphHead(nn.Module):
    settings: config.Graph

    @nn.compact
    def __call__(
        self,
        logit: Float[Array, " nodes"],
        feature: Float[Array, "nodes width"],
        mask: Bool[Array, " nodes"],
        train: bool = False,
    ) -> Float[Array, "2 nodes"]:
        """The similarity branch's logits and the temporal branch's."""
        logit, feature = jnp.where(mask, logit, 0), jnp.where(mask[:, None], feature, 0)
        settings, edges = self.settings, graphs.band(mask, self.settings.reach)
        if settings.anchored:
            feature = feature * jax.lax.rsqrt((feature**2).sum(axis=1, keepdims=True) + 1e-6)
            evidence = self._squash(logit)
            sharpness = self._positive("sharpness", settings.sharpness)
            similar = graphs.similarity(feature * jnp.sqrt(sharpness), edges)
            difference = (logit[:, None] - logit[edges.senders]) / settings.logit_width
            similar *= jnp.exp(-(difference**2) / 2)
            near = graphs.temporal(edges, settings.decay)
        else:
            similar, near = graphs.similarity(feature, edges), graphs.temporal(edges)

        nodes = feature
        for i, width in enumerate(settings.embedding):
            nodes = nn.relu(nn.Dense(width, name=f"Dense_{i}")(nodes))
            nodes = nn.Dropout(settings.dropout, name=f"Dropout_{i}")(nodes, not train)

        branches = []
        for name, adjacency in (("similarity", similar), ("temporal", near)):
            weights = graphs.normalise(adjacency, edges)
            output = self._layers(name, weights, edges, nodes)
            if settings.anchored:
                mean = _two_hop_mean(weights, edges, evidence)
                # The correction fades where the evidence is strong, which keeps events in order.
                mean += settings.max_correction * jnp.tanh(output) * (1 - mean**2)
                output = self._positive(f"{name}_gain", settings.gain) * mean
            branches.append(output)
        return jnp.stack(branches)

    @nn.nowrap
    def on_windows(
        self,
        variables: Variables,
        logit: Float[Array, "windows nodes"],
        feature: Float[Array, "windows nodes width"],
        mask: Bool[Array, "windows nodes"],
        dropout: Array | None = None,
    ) -> Float[Array, "windows 2 nodes"]:
        """Each branch's logits, with a graph for each window. A dropout key means training."""

        def one(logit: Array, feature: Array, mask: Array, key: Array | None) -> Any:
            params = {"params": variables["params"]["head"]}
            return self.apply(params, logit, feature, mask, key is not None, rngs=dropout_rngs(key))

        keys = None if dropout is None else jax.random.split(dropout, len(logit))
        return jax.vmap(one)(logit, feature, mask, keys)

    @nn.nowrap
    def on_video(
        self,
        variables: Variables,
        logit: Float[Array, " n"],
        feature: Float[Array, "n width"],
        mask: Bool[Array, " n"],
        count: Int[Array, ""],
    ) -> Float[Array, "n 2"]:
        """Each branch's logits for a video whose segments are the first `count` of these."""

        def windows(index: Array, inside: Array) -> Array:
            return self.on_windows(variables, logit[index], feature[index], mask[index] & inside)

        if self.settings.reach is None:
            return cross_fade(windows, self.settings.window, len(mask), count)
        everything = jnp.arange(len(mask))[None]
        return windows(everything, everything < count)[0].T

    @property
    def context(self) -> int:
        """A segment's score depends on at most this many segments on either side."""
        if self.settings.reach is None:
            return math.ceil(self.settings.window / self.alignment) * self.alignment
        return _HOPS * self.settings.reach

    @property
    def alignment(self) -> int:
        """A piece of a video that starts at a multiple of this has the whole video's windows."""
        return self.settings.window // 2 if self.settings.reach is None else 1

    def _layers(
        self, name: str, weights: Array, edges: graphs.Edges, nodes: Float[Array, "nodes d"]
    ) -> Float[Array, " nodes"]:
        """Eq. 6, twice."""
        init = nn.initializers.zeros if self.settings.anchored else nn.initializers.lecun_normal()
        first = nn.Dense(self.settings.hidden, use_bias=False, name=f"{name}_1")
        second = nn.Dense(1, use_bias=False, kernel_init=init, name=f"{name}_2")
        hidden = nn.relu(graphs.propagate(weights, edges, first(nodes)))
        return graphs.propagate(weights, edges, second(hidden))[:, 0]

    def _squash(self, logit: Float[Array, " nodes"]) -> Float[Array, " nodes"]:
        """The logit squashed into (-1, 1), so that a strong event does not spread past its ends."""
        x = (logit - self.param(_CENTRE, nn.initializers.zeros, ())) / self.settings.squash
        return x * jax.lax.rsqrt(1 + x**2)

    def _positive(self, name: str, start: float) -> Float[Array, ""]:
        return start * jnp.exp(self.param(name, nn.initializers.zeros, ()))


def centre_of(variables: Variables) -> Any:
    """The logit at the top of what is normal, where an anchored head's squashing is steepest.

    Unseen normal footage gets higher logits than the training footage, the more so the less of that
    there was. Without a centre, it would be squashed together with the anomalies.
    """
    return variables["params"]["head"].get(_CENTRE, 0.0)


def with_centre(variables: Variables, centre: float) -> Variables:
    """The paper's head has no centre, so its variables stay as they are."""
    head = variables["params"]["head"]
    if _CENTRE not in head:
        return variables
    return with_params(variables, head=head | {_CENTRE: np.asarray(centre, np.float32)})


def cross_fade(
    head: Callable[[Array, Array], Array], size: int, length: int, count: Int[Array, ""] | int
) -> Float[Array, "length outputs"]:
    """Covers the first `count` of `length` segments with complete graphs that overlap by half.

    `head(index, inside)` takes the numbers of each window's segments and whether they are inside
    the video, both as (windows, size). It gives (windows, outputs, size).
    """
    hop, offset, last = size // 2, jnp.arange(size), jnp.maximum(count - size, 0)
    regular = jnp.arange(0, max(length - size, 0) + hop, hop)[:, None]
    index = jnp.minimum(regular, last) + offset
    inside = (index < count) & (regular - hop < last)
    # The distance to the nearer end of the window, unless the video ends there too.
    margin = jnp.minimum(
        jnp.where(index[:, :1] > 0, offset, size),
        jnp.where(index[:, -1:] < count - 1, offset[::-1], size),
    )
    weight = inside * (margin + 1)
    index = jnp.minimum(index, count - 1)
    weighted = head(index, inside).swapaxes(1, 2) * weight[..., None]
    total = jnp.zeros((length, weighted.shape[-1])).at[index].add(weighted)
    return total / jnp.maximum(jnp.zeros(length).at[index].add(weight), 1)[:, None]


def _two_hop_mean(
    weights: Float[Array, "nodes k"], edges: graphs.Edges, values: Float[Array, " nodes"]
) -> Float[Array, " nodes"]:
    """The weighted mean over two hops. Eq. 3 alone would shrink the values at a video's ends."""
    both = jnp.stack([values, jnp.ones_like(values)], axis=1)
    total, weight = graphs.propagate(weights, edges, graphs.propagate(weights, edges, both)).T
    return total / weight
