"""The CNN: a segment's motion to a logit for each cell, and from those to one for the segment."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Real

from htsnet_jax import config
from htsnet_jax.config import CELL
from htsnet_jax.model import motion

LOOKS = "looks"


class Places(NamedTuple):
    """Where the centres of a crop's cells lie in the whole frame, from 0 to 1."""

    rows: Float[Array, "... rows"]
    columns: Float[Array, "... columns"]


class Encoding(NamedTuple):
    heat: Float[Array, "segments rows columns"]
    logit: Float[Array, " segments"]
    feature: Float[Array, "segments width"]
    descriptor: Float[Array, "segments d"]
    """From earlier layers, which still tell one kind of anomaly from another."""


def places_of(corner: Real[Array, "*n 2"], crop: tuple[int, int], frame: tuple[int, int]) -> Places:
    """The places of crops whose top left pixels are at `corner`."""
    rows, columns = (
        (corner[..., axis, None] + (jnp.arange(crop[axis] // CELL) + 0.5) * CELL) / frame[axis]
        for axis in (0, 1)
    )
    return Places(rows, columns)


class SceneEncoder(nn.Module):
    """Fully convolutional, so that it trains on crops and scores whole frames.

    What is normal depends on the place (far things are small and slow), so the last layers also
    see each cell's coordinates and a coarse learned table of places.
    """

    settings: config.Encoder
    looks: bool = False
    """Also see the middle frame's pixels, through weights that are zero until there are labels."""

    @nn.compact
    def __call__(
        self,
        segments: Real[Array, "n frames height width"],
        places: Places | None = None,
        train: bool = False,
    ) -> Encoding:
        count, _, height, width = segments.shape
        if places is None:
            places = places_of(jnp.zeros((1, 2)), (height, width), (height, width))
        channels, dtype = self.settings.width, jnp.dtype(self.settings.precision)

        def activate(x: Array) -> Array:
            return nn.relu(
                nn.BatchNorm(use_running_average=not train, momentum=0.95, dtype=dtype)(x)
            )

        x = nn.Dense(channels, use_bias=False, dtype=dtype)(motion.describe(segments))
        if self.looks:
            zeros = nn.initializers.zeros
            layer = nn.Dense(channels, False, dtype, kernel_init=zeros, name=LOOKS)
            x += layer(_pixels(segments[:, segments.shape[1] // 2]))
        x = activate(x)
        for _ in range(self.settings.blocks):
            x = x + activate(nn.Conv(channels, (3, 3), use_bias=False, dtype=dtype)(x))
        trunk, place = x, self._place(places).astype(dtype)
        place = jnp.broadcast_to(place, (count, *place.shape[1:]))
        x = nn.relu(nn.Dense(2 * channels, dtype=dtype)(jnp.concatenate([x, place], axis=-1)))
        features = nn.relu(nn.Dense(channels, dtype=dtype)(x))
        heat = nn.Dense(1, bias_init=nn.initializers.constant(-3.0))(features)[..., 0]

        cells = heat.reshape(count, -1)
        top, where = jax.lax.top_k(cells, min(self.settings.top_cells, cells.shape[1]))
        feature, early = (
            jnp.take_along_axis(layer.reshape(count, -1, channels), where[..., None], 1).mean(
                axis=1, dtype=jnp.float32
            )
            for layer in (features, trunk)
        )
        return Encoding(heat, top.mean(axis=1), feature, jnp.concatenate([early, feature], axis=1))

    def _place(self, places: Places) -> Float[Array, "n rows columns channels"]:
        table = self.param("places", nn.initializers.normal(0.1), self.settings.places)

        def blend(position: Array, knots: int) -> Array:
            return nn.relu(1 - jnp.abs(position[..., None] * (knots - 1) - jnp.arange(knots)))

        rows, columns = blend(places.rows, table.shape[0]), blend(places.columns, table.shape[1])
        learned = jnp.einsum("nia,abc,njb->nijc", rows, table, columns)
        grid = jnp.broadcast_arrays(places.rows[:, :, None], places.columns[:, None, :])
        return jnp.concatenate([learned, 4 * jnp.stack(grid, axis=-1) - 2], axis=-1)


def _pixels(frames: Real[Array, "n height width"]) -> Float[Array, "n rows columns pixels"]:
    """Each cell's pixels, less their mean."""
    count, rows, columns = len(frames), frames.shape[1] // CELL, frames.shape[2] // CELL
    x = frames[:, : rows * CELL, : columns * CELL].reshape(count, rows, CELL, columns, CELL)
    x = x.swapaxes(2, 3).reshape(count, rows, columns, -1).astype(jnp.float32)
    return (x - x.mean(axis=-1, keepdims=True)) / 8
