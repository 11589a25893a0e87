"""The encoder for features: two dense layers in place of the CNN."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from htsnet_jax import config
from htsnet_jax.model.encoding import Encoder, Encoding


def unit_scale(rows: Float[ArrayLike, "... d"]) -> Float[Array, "... d"]:
    """Removes the rows' scale, in which feature extractors differ by orders of magnitude."""
    return jnp.asarray(rows) * jax.lax.rsqrt(jnp.square(rows).mean(axis=-1, keepdims=True) + 1e-30)


class Projection(Encoder):
    settings: config.Encoder
    crops: int

    @nn.compact
    def __call__(
        self, segments: Float[Array, "n crops d"], positions: None = None, train: bool = False
    ) -> Encoding:
        """Encodes each crop alone, and averages them. The heat map has a single cell."""
        x = unit_scale(segments)
        descriptor, dtype = x.mean(axis=1), jnp.dtype(self.settings.precision)
        x = self._dropout(self.trunk(x, train), "Dropout_1")
        x = nn.relu(nn.Dense(self.settings.width, dtype=dtype, name="Dense_1")(x))
        logit = nn.Dense(1, name="Dense_2")(x)[..., 0].mean(axis=1)
        return Encoding(logit[:, None, None], logit, x.mean(axis=1, dtype=jnp.float32), descriptor)

    def trunk(self, rows: Float[Array, "n crops d"], train: bool) -> Float[Array, "n crops c"]:
        """The first layer."""
        norm = nn.BatchNorm(
            not train, momentum=0.95, use_bias=False, use_scale=False, name="BatchNorm_0"
        )
        dense = nn.Dense(self.settings.projection, dtype=self.settings.precision, name="Dense_0")
        return nn.relu(dense(self._dropout(norm(rows), "Dropout_0")))

    def _dropout(self, x: Array, name: str) -> Array:
        return nn.Dropout(self.settings.dropout, name=name)(x, not self.has_rng("dropout"))

    @property
    def crop_count(self) -> int:
        return self.crops

    @nn.nowrap
    def crop(
        self, segments: Float[Array, "n crops d"], which: Int[Array, " n"]
    ) -> tuple[Float[Array, "n 1 d"], None]:
        """One of the crops that the features were extracted with."""
        return jnp.take_along_axis(segments, which[:, None, None], axis=1), None
