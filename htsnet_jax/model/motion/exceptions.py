"""Lowers the heat of motion that looks anomalous, but that a user has shown to be normal.

`htsnet train --from` fits this layer and leaves the rest of the encoder as it is. It can only lower
a logit, so nothing that was normal becomes an anomaly, and the threshold still holds.
"""

import flax.linen as nn
from jaxtyping import Array, Float

EXCEPTION_LAYER = "exceptions"

_WIDTH = 32
_NORMAL_LOGIT = -5.0


class Exceptions(nn.Module):
    @nn.compact
    def __call__(self, cells: Float[Array, "... d"]) -> Float[Array, "..."]:
        """The logit that each cell shows one of the exceptions."""
        x = nn.relu(nn.Dense(_WIDTH, name="first")(cells))
        x = nn.relu(nn.Dense(_WIDTH, name="second")(x))
        return nn.Dense(1, bias_init=nn.initializers.constant(_NORMAL_LOGIT), name="logit")(x)[
            ..., 0
        ]


def lowered(heat: Float[Array, "..."], exceptional: Float[Array, "..."]) -> Float[Array, "..."]:
    return heat - nn.sigmoid(exceptional) * nn.relu(heat - _NORMAL_LOGIT)
