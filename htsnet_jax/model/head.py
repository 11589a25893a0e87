"""The graph head: two branches of two graph layers, whose mean is a segment's final logit.

In the paper, a branch sees only the features, and must relearn what the encoder's logit says. An
*anchored* branch instead averages that logit over its graph, and its layers add a bounded
correction that starts at zero. The anchored head's shape is set and not learned, because synthetic
events are more obvious than real ones and end more cleanly.
"""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from htsnet_jax import config
from htsnet_jax.model import graphs
from htsnet_jax.model.windows import Windows

_CENTRE = "centre"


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
    def calibrated(self, params: Any, normal_logit: float) -> Any:
        """Parameters whose squashing is steepest at `normal_logit`, the top of what is normal.

        Unseen normal footage gets higher logits than the training footage, the more so the less
        of that there was. Without this, it would be squashed together with the anomalies.
        """
        if not self.settings.anchored:
            return params
        return params | {_CENTRE: np.asarray(max(0.0, normal_logit), np.float32)}

    @nn.nowrap
    def centre(self, params: Any) -> Any:
        """The logit at the top of what is normal."""
        return params[_CENTRE] if self.settings.anchored else 0.0

    @nn.nowrap
    def with_margin(self, params: Any, margin: float) -> Any:
        """Parameters that score as if every logit of the encoder were `margin` higher."""
        if not self.settings.anchored:
            return params
        return params | {_CENTRE: np.asarray(float(params[_CENTRE]) - margin, np.float32)}

    @property
    def windows(self) -> Windows:
        """How a long video is cut into graphs, and how far ahead a score looks."""
        return Windows(self.settings.window, self.settings.reach)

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


def _two_hop_mean(
    weights: Float[Array, "nodes k"], edges: graphs.Edges, values: Float[Array, " nodes"]
) -> Float[Array, " nodes"]:
    """The weighted mean over two hops. Eq. 3 alone would shrink the values at a video's ends."""
    both = jnp.stack([values, jnp.ones_like(values)], axis=1)
    total, weight = graphs.propagate(weights, edges, graphs.propagate(weights, edges, both)).T
    return total / weight
