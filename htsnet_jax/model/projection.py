"""The encoder for features: two dense layers in place of the CNN."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from htsnet_jax import config
from htsnet_jax.model.encoding import Encoder, Encoding


class Projection(Encoder):
    settings: config.Encoder
    crops: int

    @nn.compact
    def __call__(
        self, segments: Float[Array, "n crops d"], positions: None = None, train: bool = False
    ) -> Encoding:
        """Encodes each crop alone, and averages them. The heat map has a single cell."""
        # Feature extractors differ in scale by orders of magnitude, so the scale is removed first.
        x = segments * jax.lax.rsqrt((segments**2).mean(axis=-1, keepdims=True) + 1e-30)
        descriptor, dtype = x.mean(axis=1), jnp.dtype(self.settings.precision)
        x = nn.BatchNorm(
            not train, momentum=0.95, use_bias=False, use_scale=False, name="BatchNorm_0"
        )(x)
        for i, width in enumerate((self.settings.projection, self.settings.width)):
            dropout = nn.Dropout(self.settings.dropout, name=f"Dropout_{i}")
            x = dropout(x, deterministic=not self.has_rng("dropout"))
            x = nn.relu(nn.Dense(width, dtype=dtype, name=f"Dense_{i}")(x))
        logit = nn.Dense(1, name="Dense_2")(x)[..., 0].mean(axis=1)
        return Encoding(logit[:, None, None], logit, x.mean(axis=1, dtype=jnp.float32), descriptor)

    @property
    def crop_count(self) -> int:
        return self.crops

    @nn.nowrap
    def crop(
        self, segments: Float[Array, "n crops d"], which: Int[Array, " n"]
    ) -> tuple[Float[Array, "n 1 d"], None]:
        """One of the crops that the features were extracted with."""
        return jnp.take_along_axis(segments, which[:, None, None], axis=1), None
