"""The CNN. It gives each cell of a segment a logit, from the optical flow around that cell."""

from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Real

from htsnet_jax import config
from htsnet_jax.config import CELL
from htsnet_jax.model import graphs
from htsnet_jax.model.cue import Variables
from htsnet_jax.model.encoder import (
    CROPS,
    VIEWS,
    Encoding,
    Positions,
    SegmentEncoder,
    crop_layout,
    positions_of,
)
from htsnet_jax.model.motion.flow import features_shape, motion_features

PIXEL_LAYER = "looks"
"""The stored name of the layer that sees the middle frame's pixels."""
TAUGHT = "taught"
"""The stored name of the cells that a user has shown to be normal, with `htsnet train --from`."""
EXCEPTIONS = "exceptions"
"""The stored name of the layer that did that job in format 2."""
TAUGHT_LOGIT = -2.0
"""A cell like a taught one has at most this logit."""

_INITIAL_LOGIT = -3.0
"""Nearly all cells are normal, so training starts from a low logit."""
_ALIKE, _UNLIKE = 0.14, 0.18
"""Between these distances from a taught cell, relative to its length, a cell's logit returns."""
_EXCEPTION_WIDTH = 32
_NORMAL_LOGIT = -5.0
"""An exception lowers a cell's logit as far as this."""


class MotionEncoder(SegmentEncoder):
    """Fully convolutional, so that it trains on crops and scores whole frames.

    What is normal depends on the position (far things are small and slow), so the last layers also
    see each cell's coordinates and a coarse learned position embedding.
    """

    floor: ClassVar[float] = 0.6
    margin: ClassVar[float] = 0.6
    """Real footage has normal motion that its synthetic anomalies resemble."""
    flow: config.Flow
    sees_pixels: bool = False
    """Add the middle frame's pixels as an input. Its weights stay zero until labels train them."""

    @nn.compact
    def __call__(
        self,
        segments: Real[Array, "n frames height width"],
        positions: Positions | None = None,
        train: bool = False,
        inputs: Float[Array, "n rows columns d"] | None = None,
    ) -> Encoding:
        """`inputs` are the segments' motion features, if the caller has them already."""
        count, _, height, width = segments.shape
        if positions is None:
            positions = positions_of(jnp.zeros((1, 2)), (height, width), (height, width))
        channels, dtype = self.settings.width, jnp.dtype(self.settings.precision)
        trunk = self.trunk(segments, train, inputs)
        embedding = self._position_embedding(positions).astype(dtype)
        x = jnp.concatenate([trunk, jnp.broadcast_to(embedding, (count, *embedding.shape[1:]))], -1)
        x = nn.relu(nn.Dense(2 * channels, dtype=dtype, name="Dense_1")(x))
        features = nn.relu(nn.Dense(channels, dtype=dtype, name="Dense_2")(x))
        low = nn.initializers.constant(_INITIAL_LOGIT)
        heat = nn.Dense(1, bias_init=low, name="Dense_3")(features)[..., 0]
        coordinates = jnp.broadcast_to(embedding[..., -2:], (*heat.shape, 2))
        described = jnp.concatenate([trunk, features, coordinates], -1, jnp.float32)
        if self.has_variable("params", EXCEPTIONS):
            exceptional = nn.sigmoid(Exceptions(name=EXCEPTIONS)(described))
            heat -= exceptional * nn.relu(heat - _NORMAL_LOGIT)
        if not self.is_initializing():
            self.sow("cells", "untaught", (heat, described))
        if self.has_variable("params", TAUGHT):
            heat = without_taught(heat, described, self.get_variable("params", TAUGHT))

        cells = heat.reshape(count, -1)
        top, where = jax.lax.top_k(cells, min(self.settings.top_cells, cells.shape[1]))
        feature, early = (
            jnp.take_along_axis(layer.reshape(*cells.shape, -1), where[..., None], 1).mean(
                axis=1, dtype=jnp.float32
            )
            for layer in (features, trunk)
        )
        return Encoding(heat, top.mean(axis=1), feature, jnp.concatenate([early, feature], axis=1))

    def trunk(
        self, segments: Real[Array, "n frames height width"], train: bool, inputs: Array | None
    ) -> Float[Array, "n rows columns channels"]:
        """The layers that look beyond a single cell."""
        channels, dtype = self.settings.width, jnp.dtype(self.settings.precision)

        def activate(x: Array, name: str) -> Array:
            return nn.relu(nn.BatchNorm(not train, momentum=0.95, dtype=dtype, name=name)(x))

        if self.is_initializing():  # Only the shape matters, and the flow is slow to trace.
            inputs = jnp.zeros(features_shape(segments.shape, self.flow))
        inputs = motion_features(segments, self.flow) if inputs is None else inputs
        x = nn.Dense(channels, False, dtype, name="Dense_0")(inputs)
        if self.sees_pixels:
            zeros, middle = nn.initializers.zeros, segments[:, segments.shape[1] // 2]
            layer = nn.Dense(channels, False, dtype, kernel_init=zeros, name=PIXEL_LAYER)
            x += layer(_cell_pixels(middle) / self.settings.pixel_scale)
        x = activate(x, "BatchNorm_0")
        for i in range(self.settings.blocks):
            conv = nn.Conv(channels, (3, 3), use_bias=False, dtype=dtype, name=f"Conv_{i}")
            x = x + activate(conv(x), f"BatchNorm_{i + 1}")
        return x

    def _position_embedding(self, positions: Positions) -> Float[Array, "n rows columns channels"]:
        """The learned table, interpolated bilinearly, and the coordinates from -2 to 2."""
        table = self.param("places", nn.initializers.normal(0.1), self.settings.places)

        def weights(position: Array, knots: int) -> Array:
            return nn.relu(1 - jnp.abs(position[..., None] * (knots - 1) - jnp.arange(knots)))

        rows, columns = map(weights, positions, table.shape[:2])
        learned = jnp.einsum("nia,abc,njb->nijc", rows, table, columns)
        grid = jnp.broadcast_arrays(positions.rows[:, :, None], positions.columns[:, None, :])
        return jnp.concatenate([learned, 4 * jnp.stack(grid, axis=-1) - 2], axis=-1)

    @nn.nowrap
    def cells(
        self, variables: Variables, segments: Real[Array, "n ..."], positions: Positions | None
    ) -> tuple[Float[Array, "n rows columns"], Float[Array, "n rows columns d"]]:
        """The heat map as if no cell had been taught, and what describes each cell."""
        _, sown = self.encode(variables, segments, positions, mutable="cells")
        return sown["cells"]["untaught"][0]

    @property
    def crop_count(self) -> int:
        return CROPS

    @nn.nowrap
    def crop(
        self, segments: Real[Array, "n frames height width"], which: Int[Array, " n"]
    ) -> tuple[Real[Array, "n frames rows columns"], Positions]:
        """One of the ten crops. Every cell keeps the position that its pixels came from."""
        _, frames, height, width = segments.shape
        size, corners = crop_layout((height, width), CELL)
        corner, mirrored = jnp.array(corners)[which % VIEWS], which >= VIEWS

        def cut(segment: Array, corner: Array) -> Array:
            return jax.lax.dynamic_slice(segment, (0, corner[0], corner[1]), (frames, *size))

        pixels = jax.vmap(cut)(segments, corner)
        rows, columns = positions_of(corner, size, (height, width))
        return (
            jnp.where(mirrored[:, None, None, None], pixels[..., ::-1], pixels),
            Positions(rows, jnp.where(mirrored[:, None], columns[:, ::-1], columns)),
        )


def without_taught(
    heat: Float[Array, "n rows columns"],
    cells: Float[Array, "n rows columns d"],
    taught: Float[Array, "m d"],
) -> Float[Array, "n rows columns"]:
    """Lowers the logit of each cell that is close to a taught one, and leaves all others alone."""

    def likeness(own: Float[Array, "cells d"]) -> Float[Array, " cells"]:
        nearest = taught[graphs.squared_distances(own, taught).argmin(axis=1)]
        distance = graphs.edge_lengths(own, nearest) / jnp.linalg.norm(own, axis=1)
        return jnp.clip((_UNLIKE - distance) / (_UNLIKE - _ALIKE), 0, 1)

    def lowered(heat: Array, cells: Array) -> Array:
        alike = likeness(cells.reshape(heat.size, -1)).reshape(heat.shape)
        return heat - alike * nn.relu(heat - TAUGHT_LOGIT)

    def if_hot(segment: tuple[Array, Array]) -> Array:
        hot = segment[0].max() > TAUGHT_LOGIT
        return jax.lax.cond(hot, lowered, lambda heat, _: heat, *segment)

    return jax.lax.map(if_hot, (heat, cells))


class Exceptions(nn.Module):
    """The layer that `train --from` added in format 2. Those runs need it to keep their scores."""

    @nn.compact
    def __call__(self, cells: Float[Array, "... d"]) -> Float[Array, "..."]:
        """The logit that each cell shows one of the exceptions."""
        x = nn.relu(nn.Dense(_EXCEPTION_WIDTH, name="first")(cells))
        x = nn.relu(nn.Dense(_EXCEPTION_WIDTH, name="second")(x))
        low = nn.initializers.constant(_NORMAL_LOGIT)
        return nn.Dense(1, bias_init=low, name="logit")(x)[..., 0]


def _cell_pixels(frames: Real[Array, "n height width"]) -> Float[Array, "n rows columns pixels"]:
    """Each cell's pixels, minus their mean."""
    count, rows, columns = len(frames), frames.shape[1] // CELL, frames.shape[2] // CELL
    x = frames[:, : rows * CELL, : columns * CELL].reshape(count, rows, CELL, columns, CELL)
    x = x.swapaxes(2, 3).reshape(count, rows, columns, -1).astype(jnp.float32)
    return x - x.mean(axis=-1, keepdims=True)
