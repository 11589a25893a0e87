"""Makes training stills with a label for each cell: random objects, under other light."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from htsnet_jax.model.appearance.network import STILL_CELL
from htsnet_jax.model.appearance.stills import MIN_DEVIATION
from htsnet_jax.model.operations import average_pool
from htsnet_jax.training.synthetic.imaging import log_uniform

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
_LUMP_FREQUENCY, _LUMP_DEPTH = 3, 0.25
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


class _ObjectDraws(NamedTuple):
    """Uniform random numbers for one object."""

    size: Array
    aspect: Array
    tilted: Array
    tilt: Array
    y: Array
    x: Array
    rectangle: Array
    lumpiness: Array
    phase_y: Array
    phase_x: Array
    texture_y: Array
    texture_x: Array
    contrast: Array
    grey: Array


class _StillDraws(NamedTuple):
    """Uniform random numbers for one still."""

    with_objects: Array
    accepted: Array
    shifted: Array
    shift_y: Array
    shift_x: Array
    gamma: Array
    gain: Array
    shading: Array
    noise: Array


def add_objects(
    key: Array, stills: Float[Array, "n h w"], textures: Float[Array, "n h w"]
) -> LabelledStill:
    count, (own_key, object_key, shading_key, noise_key) = len(stills), jax.random.split(key, 4)
    return jax.vmap(_one)(
        _StillDraws(*jax.random.uniform(own_key, (len(_StillDraws._fields), count))),
        _ObjectDraws(*jax.random.uniform(object_key, (len(_ObjectDraws._fields), count, _OBJECTS))),
        jax.random.uniform(shading_key, (count, *_SHADING_GRID), minval=-1),
        jax.random.uniform(noise_key, stills.shape, minval=-(3**0.5), maxval=3**0.5),
        stills,
        textures,
    )


def _one(
    draws: _StillDraws,
    objects: _ObjectDraws,
    shading: Array,
    noise: Array,
    still: Array,
    texture: Array,
) -> LabelledStill:
    masks, paints = jax.vmap(_object, (0, None, None))(objects, texture, still.mean())
    masks *= draws.with_objects < _WITH_OBJECTS
    pixels = still
    for mask, paint in zip(masks, paints, strict=True):
        pixels += mask * (paint - pixels)
    layers = jnp.stack(
        [pixels, masks.max(axis=0), abs(pixels - still) / (still.std() + MIN_DEVIATION)]
    )
    rows, columns = (
        _shift_matrix(side, (2 * draw - 1) * _MAX_SHIFT * (draws.shifted < _SHIFTED))
        for side, draw in zip(still.shape, (draws.shift_y, draws.shift_x), strict=True)
    )
    layers = rows @ layers @ columns.T

    shade = jax.image.resize(shading, still.shape, "linear") * _MAX_LOG_SHADING * draws.shading
    light = log_uniform(_GAIN, draws.gain) * jnp.exp(shade)
    past, pixels = (
        layers[0],
        255 * (layers[0] / 255 + 1e-3) ** log_uniform(_GAMMA, draws.gamma) * light,
    )
    pixels = jnp.clip(pixels + noise * draws.noise * _MAX_NOISE, 0, 255)

    whole_cells = [(0, 0), *((0, -side % STILL_CELL) for side in still.shape)]
    cover, visibility = average_pool(jnp.pad(layers[1:], whole_cells, "edge"), STILL_CELL)
    touched = nn.max_pool(cover[..., None], (3, 3), padding="SAME")[..., 0] > 0.01
    accepted = touched.any() & (draws.accepted < _ACCEPTED)
    positive = (cover > _MIN_COVER) & (visibility > _MIN_VISIBILITY) & ~accepted
    return LabelledStill(pixels, positive, ~touched | accepted, past, accepted)


def _object(
    draws: _ObjectDraws, texture: Float[Array, "h w"], brightness: Array
) -> tuple[Float[Array, "h w"], Float[Array, "h w"]]:
    """The mask and the pixels of a lumpy ellipse or rectangle, with a texture from elsewhere."""
    height, width = texture.shape
    radius = height / 2 * log_uniform(_SIZE, draws.size**_SIZE_SKEW)
    stretch = log_uniform(_ASPECT, draws.aspect) ** 0.5
    tilt = (2 * draws.tilt - 1) * _MAX_TILT * (draws.tilted < _TILTED)
    down = jnp.arange(height)[:, None] + 0.5 - draws.y * height
    right = jnp.arange(width) + 0.5 - draws.x * width
    y = (down * jnp.cos(tilt) + right * jnp.sin(tilt)) / (radius * stretch)
    x = (right * jnp.cos(tilt) - down * jnp.sin(tilt)) / (radius / stretch)
    distance = jnp.where(
        draws.rectangle < _RECTANGLES, jnp.maximum(abs(y), abs(x)), jnp.hypot(y, x)
    )
    lumps = jnp.sin(_LUMP_FREQUENCY * y + 2 * jnp.pi * draws.phase_y)
    lumps *= jnp.sin(_LUMP_FREQUENCY * x + 2 * jnp.pi * draws.phase_x)
    distance += _LUMP_DEPTH * draws.lumpiness * lumps
    mask = jnp.clip((1 - distance) * radius * jnp.minimum(stretch, 1 / stretch) + 0.5, 0, 1)

    offset = jnp.array([draws.texture_y * height, draws.texture_x * width]).astype(jnp.int32)
    pattern = jax.lax.dynamic_slice(jnp.tile(texture[::-1], (2, 2)), offset, texture.shape)
    pattern -= (pattern * mask).sum() / (mask.sum() + 1e-3)
    # In a dark scene, objects are dark too.
    grey = 255 * draws.grey**_GREY_SKEW * jnp.clip(brightness / 128, 0.2, 1)
    return mask, jnp.clip(pattern * _MAX_CONTRAST * draws.contrast + grey, 0, 255)


def _shift_matrix(size: int, shift: Array) -> Float[Array, "size size"]:
    """Linear interpolation at each position plus `shift`."""
    wanted = jnp.clip(jnp.arange(size) + shift, 0, size - 1)
    return nn.relu(1 - abs(wanted[:, None] - jnp.arange(size)))
