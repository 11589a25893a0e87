"""The encoder for features: it takes the CNN's place."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from htsnet_jax import config
from htsnet_jax.model.encoder import Encoding


class Projection(nn.Module):
    settings: config.Encoder

    @nn.compact
    def __call__(
        self, rows: Float[Array, "n crops d"], places: None = None, train: bool = False
    ) -> Encoding:
        """Each crop is encoded alone, then they are averaged. The heat map has one cell."""
        # Extractors differ in scale by orders of magnitude, so that is taken out first.
        x = rows * jax.lax.rsqrt((rows**2).mean(axis=-1, keepdims=True) + 1e-30)
        descriptor = x.mean(axis=1)
        x = nn.BatchNorm(not train, momentum=0.95, use_bias=False, use_scale=False)(x)
        for width in (self.settings.projection, self.settings.width):
            x = nn.Dropout(self.settings.dropout, deterministic=not self.has_rng("dropout"))(x)
            x = nn.relu(nn.Dense(width, dtype=jnp.dtype(self.settings.precision))(x))
        logit = nn.Dense(1)(x)[..., 0].mean(axis=1)
        return Encoding(logit[:, None, None], logit, x.mean(axis=1, dtype=jnp.float32), descriptor)
