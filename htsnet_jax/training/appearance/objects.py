"""Makes training stills with a label for each cell: random objects, under other light."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from htsnet_jax.model.appearance.network import STILL_CELL
from htsnet_jax.model.appearance.stills import MIN_DEVIATION
from htsnet_jax.model.operations import average_pool
from htsnet_jax.training.synthetic.imaging import Draws, random_shape

_OBJECTS = 3
_WITH_OBJECTS = 0.7
"""The share of stills that get them."""
_ACCEPTED = 0.2
"""The share of those whose objects are in the past still too, which makes them normal."""
_SIZE, _SIZE_SKEW = (1 / 15, 1 / 2), 1.5
"""An object's diameter, as a share of the height. Small ones are more common."""
_ASPECT = (1 / 3, 3)
_TILTED, _MAX_TILT = 0.5, 0.75
_RECTANGLES = 0.3
_MAX_LUMP_DEPTH = 0.25
_MAX_CONTRAST, _GREY_SKEW = 1.5, 1.5
_SHIFTED, _MAX_SHIFT = 0.5, 1.0
"""The share of stills that are shifted, as when the camera is nudged, and by how many pixels."""
_GAMMA, _GAIN = (0.7, 1.4), (0.47, 1.28)
_SHADING_GRID, _MAX_LOG_SHADING = (3, 4), 0.4
_MAX_NOISE = 1.5
_MIN_COVER, _MIN_VISIBILITY = 0.4, 0.35
"""A positive cell is this much covered, and changed by this share of the still's deviation."""


class LabelledStill(NamedTuple):
    pixels: Float[Array, "*n h w"]
    positive: Bool[Array, "*n rows columns"]
    negative: Bool[Array, "*n rows columns"]
    past: Float[Array, "*n h w"]
    """The same still and objects, under the original light."""
    accepted: Bool[Array, "*n"]
    """Whether it has an edge from `past`."""


def add_objects(
    key: Array, still: Float[Array, "h w"], texture: Float[Array, "h w"]
) -> LabelledStill:
    draws_key, objects_key, shading_key, noise_key = jax.random.split(key, 4)
    draws, keys = Draws(draws_key), jax.random.split(objects_key, _OBJECTS)
    masks, paints = jax.vmap(_object, (0, None, None))(keys, texture, still.mean())
    masks *= draws.chance(_WITH_OBJECTS)
    pixels = still
    for mask, paint in zip(masks, paints, strict=True):
        pixels += mask * (paint - pixels)
    visibility = abs(pixels - still) / (still.std() + MIN_DEVIATION)
    shift = draws.pair(-_MAX_SHIFT, _MAX_SHIFT) * draws.chance(_SHIFTED)
    rows, columns = map(_shift_matrix, still.shape, shift)
    layers = rows @ jnp.stack([pixels, masks.max(axis=0), visibility]) @ columns.T

    shading = jax.random.uniform(shading_key, _SHADING_GRID, minval=-1)
    shade = jax.image.resize(shading, still.shape, "linear") * draws.uniform(0, _MAX_LOG_SHADING)
    light = draws.log_uniform(_GAIN) * jnp.exp(shade)
    pixels = 255 * (layers[0] / 255 + 1e-3) ** draws.log_uniform(_GAMMA) * light
    noise = jax.random.uniform(noise_key, still.shape, minval=-(3**0.5), maxval=3**0.5)
    pixels = jnp.clip(pixels + noise * draws.uniform(0, _MAX_NOISE), 0, 255)

    whole_cells = [(0, 0), *((0, -side % STILL_CELL) for side in still.shape)]
    cover, visibility = average_pool(jnp.pad(layers[1:], whole_cells, "edge"), STILL_CELL)
    touched = nn.max_pool(cover[..., None], (3, 3), padding="SAME")[..., 0] > 0.01
    accepted = touched.any() & draws.chance(_ACCEPTED)
    positive = (cover > _MIN_COVER) & (visibility > _MIN_VISIBILITY) & ~accepted
    return LabelledStill(pixels, positive, ~touched | accepted, layers[0], accepted)


def _object(
    key: Array, texture: Float[Array, "h w"], brightness: Array
) -> tuple[Float[Array, "h w"], Float[Array, "h w"]]:
    """The mask and the pixels of a random shape, with a texture from elsewhere."""
    draws, size = Draws(key), jnp.array(texture.shape)
    radius = len(texture) / 2 * draws.log_uniform(_SIZE, _SIZE_SKEW)
    radii = radius * draws.log_uniform(_ASPECT) ** jnp.array([0.5, -0.5])
    tilt = draws.uniform(-_MAX_TILT, _MAX_TILT) * draws.chance(_TILTED)
    form = draws.uniform(0, _MAX_LUMP_DEPTH), tilt, draws.chance(_RECTANGLES)
    mask = random_shape(draws, texture.shape, draws.pair(0, size), radii, *form)

    offset = draws.pair(0, size).astype(jnp.int32)
    pattern = jax.lax.dynamic_slice(jnp.tile(texture[::-1], (2, 2)), offset, texture.shape)
    pattern -= (pattern * mask).sum() / (mask.sum() + 1e-3)
    # In a dark scene, objects are dark too.
    grey = 255 * draws.uniform() ** _GREY_SKEW * jnp.clip(brightness / 128, 0.2, 1)
    return mask, jnp.clip(pattern * draws.uniform(0, _MAX_CONTRAST) + grey, 0, 255)


def _shift_matrix(size: int, shift: Array) -> Float[Array, "size size"]:
    """Linear interpolation at each position plus `shift`."""
    wanted = jnp.clip(jnp.arange(size) + shift, 0, size - 1)
    return nn.relu(1 - abs(wanted[:, None] - jnp.arange(size)))
