"""The pattern classifier of eq. 13, which names the class of an anomaly from its segments."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.special import softmax

_LAYER = "Dense_0"


def summarise(
    descriptors: Float[np.ndarray, "kept d"], logits: Float[np.ndarray, " kept"]
) -> Float[np.ndarray, "3 d"]:
    """The classifier's input: the mean of segments in time order, their trend and their deviation.

    The mean and the deviation weigh the segments by the softmax of `logits`.
    """
    time, weights = np.linspace(-1, 1, len(descriptors)) * (len(descriptors) > 1), softmax(logits)
    mean = weights @ descriptors
    deviation = np.sqrt(weights @ (descriptors - mean) ** 2)
    return np.stack([mean, time @ descriptors / len(time), deviation]).astype(np.float32)


class PatternClassifier(nn.Module):
    """A linear classifier, since a class often has only a handful of videos."""

    classes: int
    trend_weight: float
    deviation_weight: float

    @nn.compact
    def __call__(self, summaries: Float[Array, "n 3 d"]) -> Float[Array, "n classes"]:
        """A class that had no example gets a very low logit."""
        width = summaries.shape[-1]
        centre = self.variable("statistics", "centre", jnp.zeros, width).value
        spread = self.variable("statistics", "spread", jnp.ones, width).value
        examples = self.variable("statistics", "taught", jnp.zeros, self.classes).value
        parts = [summaries[:, 0] - centre, self.trend_weight * summaries[:, 1]]
        if self.deviation_weight:
            usual = self.variable("statistics", "deviation", jnp.zeros, width).value
            parts.append(self.deviation_weight * (summaries[:, 2] - usual))
        layer = nn.Dense(self.classes, kernel_init=nn.initializers.zeros, name=_LAYER)
        return jnp.where(examples > 0, layer(jnp.hstack([x / spread for x in parts])), -1e9)

    @nn.nowrap
    def statistics(self, summaries: np.ndarray, targets: np.ndarray) -> dict[str, np.ndarray]:
        """The `statistics` collection for these training examples."""
        spread = summaries[:, 0].std(axis=0)
        return {
            "centre": summaries[:, 0].mean(axis=0),
            "spread": spread + 0.1 * spread.mean() + 1e-6,
            "taught": np.bincount(targets, minlength=self.classes).astype(np.float32),
            **({"deviation": summaries[:, 2].mean(axis=0)} if self.deviation_weight else {}),
        }

    @staticmethod
    def examples(variables: Any) -> Any:
        """The number of training examples of each class."""
        return variables["statistics"]["taught"]

    @staticmethod
    def squared_norm(params: Any) -> Float[Array, ""]:
        return (params[_LAYER]["kernel"] ** 2).sum()
