"""The graph head: two branches of two graph layers, whose mean is a segment's final logit.

As printed, a branch sees only the features and must learn anew all that the encoder's logit says.
An *anchored* branch instead spreads that logit over its graph, and its layers add a bounded
correction that starts at zero.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from htsnet_jax import config
from htsnet_jax.model import graphs

_MAX_CORRECTION = 0.25
# Made events are plainer and end more cleanly than real ones, so learning would set these badly.
_SQUASH = 1.25
"""The logit at which squashing sets in."""
_DECAY = 0.3
"""The factor in the exponent of eq. 2."""
_LEVEL = 2.5
"""Segments whose logits differ by much more than this are not alike, whatever their features."""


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
        edges = graphs.band(mask, self.settings.reach)
        if self.settings.anchored:
            feature = feature * jax.lax.rsqrt((feature**2).sum(axis=1, keepdims=True) + 1e-6)
            evidence = self._evidence(logit)
            alike = graphs.similarity(feature * jnp.sqrt(self._positive("sharpness", 5.0)), edges)
            alike *= jnp.exp(-(((logit[:, None] - logit[edges.senders]) / _LEVEL) ** 2) / 2)
            near = graphs.temporal(edges, _DECAY)
        else:
            alike, near = graphs.similarity(feature, edges), graphs.temporal(edges)

        nodes = feature
        for width in self.settings.embedding:
            nodes = nn.relu(nn.Dense(width)(nodes))
            nodes = nn.Dropout(self.settings.dropout, deterministic=not train)(nodes)

        branches = []
        for name, adjacency in (("similarity", alike), ("temporal", near)):
            weights = graphs.normalise(adjacency, edges)
            output = self._layers(name, weights, edges, nodes)
            if self.settings.anchored:
                spread = _spread(weights, edges, evidence)
                # Fading the correction where the evidence is plain keeps the order of events.
                spread += _MAX_CORRECTION * jnp.tanh(output) * (1 - spread**2)
                output = self._positive(f"{name}_gain", 5.0) * spread
            branches.append(output)
        return jnp.stack(branches)

    def _layers(
        self, name: str, weights: Array, edges: graphs.Edges, nodes: Float[Array, "nodes d"]
    ) -> Float[Array, " nodes"]:
        """Eq. 6, twice."""
        init = nn.initializers.zeros if self.settings.anchored else nn.initializers.lecun_normal()
        first = nn.Dense(self.settings.hidden, use_bias=False, name=f"{name}_1")
        second = nn.Dense(1, use_bias=False, kernel_init=init, name=f"{name}_2")
        hidden = nn.relu(graphs.propagate(weights, edges, first(nodes)))
        return graphs.propagate(weights, edges, second(hidden))[:, 0]

    def _evidence(self, logit: Float[Array, " nodes"]) -> Float[Array, " nodes"]:
        """The logit squashed into (-1, 1), so that a blatant event does not leak past its ends."""
        x = (logit - self.param("centre", nn.initializers.zeros, ())) / _SQUASH
        return x * jax.lax.rsqrt(1 + x**2)

    def _positive(self, name: str, start: float) -> Float[Array, ""]:
        return start * jnp.exp(self.param(name, nn.initializers.zeros, ()))


def _spread(
    weights: Float[Array, "nodes k"], edges: graphs.Edges, values: Float[Array, " nodes"]
) -> Float[Array, " nodes"]:
    """Two passes as a weighted mean. Eq. 3 alone would shrink the values at a video's ends."""
    both = jnp.stack([values, jnp.ones_like(values)], axis=1)
    total, weight = graphs.propagate(weights, edges, graphs.propagate(weights, edges, both)).T
    return total / weight
