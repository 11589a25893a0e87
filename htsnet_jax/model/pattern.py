"""The second classifier of eq. 13, which names the kind of anomaly from the kept segments."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

_TREND_WEIGHT = 0.25


def summarise(descriptors: Float[np.ndarray, "kept d"]) -> Float[np.ndarray, "2 d"]:
    """The kept segments, in time order, as their mean and their change from first to last."""
    time = np.linspace(-1, 1, len(descriptors)) * (len(descriptors) > 1)
    return np.stack([descriptors.mean(axis=0), time @ descriptors / len(time)]).astype(np.float32)


class PatternClassifier(nn.Module):
    """Linear, since a class often has only a handful of videos."""

    classes: int

    @nn.compact
    def __call__(self, summaries: Float[Array, "n 2 d"]) -> Float[Array, "n classes"]:
        width = summaries.shape[-1]
        centre = self.variable("statistics", "centre", jnp.zeros, width).value
        spread = self.variable("statistics", "spread", jnp.ones, width).value
        taught = self.variable("statistics", "taught", jnp.zeros, self.classes).value
        x = jnp.concatenate([summaries[:, 0] - centre, _TREND_WEIGHT * summaries[:, 1]], axis=-1)
        logits = nn.Dense(self.classes, kernel_init=nn.initializers.zeros)(x / jnp.tile(spread, 2))
        return jnp.where(taught > 0, logits, -1e9)
