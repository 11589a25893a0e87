"""Measures how much each cell of a still has changed, leaving out what light can explain.

It works on logarithms, in which a change of light is a sum. A cell's change is the lower of two
distances. One is to the most similar normal cell at the same place. The other is what remains of
the difference from the most similar normal still, once every long or wide shape is taken out of it.
A shadow's edge is long, and a pool of light is wide. Neither hides the texture under it, nor
changes its colour much.
"""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Real

from htsnet_jax.model import graphs
from htsnet_jax.model.operations import average_pool, materialise, total
from htsnet_jax.model.patches.alignment import find_shift, undo_shift
from htsnet_jax.model.patches.colour import log_ratios

SIDE = 4
"""The side of a cell, in a thumbnail's pixels."""
_DARK_SHARE, _DARK = 0.1, 2.0
"""This share of the mean, and these grey levels, are added before the logarithm, against noise."""
_SURROUND = 7
"""A pixel is described by its difference from the mean of a square with this side."""
_COLOUR_WEIGHT = 2.0
_MIN_COLOUR = 0.015
"""A still whose colour varies less than this has none, as under infrared light."""
_UNEXPLAINED_WEIGHT = 2.0
"""Taking out the long shapes takes some of a large object too."""
_MAX_TINT = 0.4
"""Light changes the logarithm of a colour ratio by at most this much."""
_TEXTURE = 0.2
"""Texture is cut off at this contrast, so that a shadow's edge does not outweigh it."""
_TEXTURE_CELLS = 5
_DIRECTIONS = 12
_LINE_STEPS = 4
"""A long shape holds a line of this many steps to either side, each of half a cell."""

Logs = tuple[Array, Array]
"""The logarithms of a still's grey plane, and of its two colour planes."""
Combine = Callable[[Array, Array], Array]


class Thumbnail(NamedTuple):
    """A frame or a still, in whole cells."""

    grey: Real[Array, "*n height width"]
    colour: Real[Array, "*n rows columns 2"]
    """At half the size."""


def index_of(normal: Thumbnail) -> Float[Array, "rows columns d m"]:
    """A matrix for each cell, whose product with a new cell gives their squared distances."""
    grey, colour = _describe(_logs(normal))
    squares = ((x**2).sum(axis=-1, keepdims=True) for x in (grey, colour))
    return jnp.concatenate([-2 * grey, -2 * colour, *squares], axis=-1).swapaxes(2, 3)


def change(
    stills: Thumbnail,
    normal: Thumbnail,
    index: Float[Array, "rows columns d m"],
    hidden: Bool[Array, " m"],
    past: tuple[Thumbnail, Bool[Array, " n"]] | None,
) -> Float[Array, "n rows columns"]:
    """`index` is of the `normal` stills. `past` has one more for each, and whether that counts."""
    logs = _logs(stills)
    has_colour = logs[1].std(axis=(2, 3)).max(axis=1) > _COLOUR_WEIGHT * _MIN_COLOUR

    def described(logs: Logs) -> Float[Array, "rows columns n _d"]:
        grey, colour = _describe(logs)
        return jnp.concatenate([grey, has_colour[:, None] * colour], axis=-1)

    def to_memory(own: Array) -> Float[Array, "rows columns n m"]:
        ones = jnp.ones_like(own[..., :1])
        products = jnp.concatenate([own, ones, ones * has_colour[:, None]], axis=-1) @ index
        return products + (own**2).sum(axis=-1, keepdims=True) + graphs.FAR * hidden

    own = described(logs)
    squares = to_memory(own)
    similar = jnp.sqrt(jnp.maximum(squares[::2, ::2], 0)).mean(axis=(0, 1)).argmin(axis=-1)
    normal_logs = _logs(Thumbnail(normal.grey[similar], normal.colour[similar]))
    shift = find_shift(_texture(logs[0]), _texture(normal_logs[0]))
    aligned = (
        undo_shift(logs[0], normal_logs[0], shift),
        undo_shift(logs[1], normal_logs[1], shift / 2),
    )
    lowest = squares.min(axis=-1)
    lowest = jax.lax.cond(
        shift.any(),
        lambda: jnp.minimum(lowest, to_memory(described(aligned)).min(axis=-1)),
        lambda: lowest,
    )
    if past is not None:
        to_past = ((own - described(_logs(past[0]))) ** 2).sum(axis=-1)
        lowest = jnp.where(past[1], jnp.minimum(lowest, to_past), lowest)

    # A CPU's cache holds the steps of only one still.
    unexplained = jax.lax.map(lambda one: _unexplained(*one), (aligned, normal_logs, has_colour))
    energy = jnp.minimum(lowest.transpose(2, 0, 1), _UNEXPLAINED_WEIGHT**2 * unexplained)
    return jnp.sqrt(jnp.maximum(energy, 1e-8))


def coarse(stills: Thumbnail) -> Float[Array, "n d"]:
    """Short vectors, to choose varied stills by."""
    grey, colour = _logs(stills)
    planes = average_pool(grey - _box_mean(grey), SIDE), average_pool(colour, SIDE // 2) / 4
    return jnp.concatenate(planes, axis=1).reshape(len(grey), -1)


def _describe(logs: Logs) -> tuple[Float[Array, "rows columns n _d"], ...]:
    """Each cell's grey and colour, as vectors whose distance is a root mean square difference."""
    grey, colour = (x - _box_mean(x) for x in logs)
    return _windows(grey, SIDE, margin=1), _windows(colour, SIDE // 2, margin=0)


def _logs(stills: Thumbnail) -> tuple[Float[Array, "n 1 h w"], Float[Array, "n 2 rows columns"]]:
    grey = stills.grey[:, None].astype(jnp.float32)
    grey = jnp.log(grey + _DARK_SHARE * grey.mean(axis=(2, 3), keepdims=True) + _DARK)
    return materialise((grey, _COLOUR_WEIGHT * jnp.moveaxis(log_ratios(stills.colour), -1, 1)))


def _box_mean(x: Float[Array, "n planes h w"]) -> Float[Array, "n planes h w"]:
    return _in_squares(_padded(x, _SURROUND // 2), _SURROUND, jnp.add) / _SURROUND**2


def _windows(
    x: Float[Array, "n planes h w"], side: int, margin: int
) -> Float[Array, "rows columns n d"]:
    """The pixels in and beside each cell, scaled so that their norm is a root mean square."""
    size, x = side + 2 * margin, _padded(x, margin)
    rows, columns = (
        np.arange(0, n - 2 * margin, side)[:, None] + np.arange(size) for n in x.shape[2:]
    )
    x = materialise(x.transpose(2, 3, 0, 1))
    windows = materialise(x[rows[:, None, :, None], columns[None, :, None, :]])
    return windows.transpose(0, 1, 4, 5, 2, 3).reshape(*windows.shape[:2], x.shape[2], -1) / size


def _unexplained(new: Logs, normal: Logs, has_colour: Array) -> Float[Array, "rows columns"]:
    """The energy of the difference between two stills that light does not explain."""
    (grey, colour), (normal_grey, normal_colour) = jax.tree.map(lambda x: x[None], (new, normal))
    in_grey = _compact_energy(grey - normal_grey, SIDE, jnp.inf) + _lost_texture(grey, normal_grey)
    in_colour = _compact_energy(colour - normal_colour, SIDE // 2, _COLOUR_WEIGHT * _MAX_TINT)
    return (in_grey + has_colour * in_colour)[0]


def _texture(grey: Float[Array, "n 1 h w"]) -> Float[Array, "n h w"]:
    return jnp.clip(grey - _box_mean(grey), -_TEXTURE, _TEXTURE)[:, 0]


def _lost_texture(
    new: Float[Array, "n 1 h w"], normal: Float[Array, "n 1 h w"]
) -> Float[Array, "n rows columns"]:
    """The energy of the normal texture around each cell, as far as over half of it is hidden.

    It still shows under a shadow, but not under a large, plain object.
    """
    new, normal = _texture(new), _texture(normal)
    lost = materialise(average_pool(materialise(normal * (normal - 2 * new)), SIDE))
    return nn.relu(nn.avg_pool(lost[..., None], (_TEXTURE_CELLS,) * 2, padding="SAME")[..., 0])


def _compact_energy(
    x: Float[Array, "n planes h w"], side: int, most: float
) -> Float[Array, "n rows columns"]:
    """The mean square around each cell of what is brighter or darker than any line through it.

    A line explains a difference of at most `most`.
    """
    reach, angles = side // 2 * _LINE_STEPS, np.arange(_DIRECTIONS)[:, None] * np.pi / _DIRECTIONS
    along = np.linspace(-reach, reach, 2 * _LINE_STEPS + 1)
    lines = np.rint(np.stack([along * np.sin(angles), along * np.cos(angles)], -1)).astype(np.int32)
    # A thin shape is widened first, so that it holds a line of the nearest direction.
    both = jnp.concatenate([x, -x], axis=1)
    widened = _in_squares(_padded(both, 2 * reach + 1), 3, jnp.maximum)

    def open_along(highest: Array, line: Int[Array, "k 2"]) -> tuple[Array, None]:
        lowest = _along(widened, line, reach, jnp.minimum)
        return jnp.maximum(highest, _along(lowest, line, reach, jnp.maximum)), None

    opened, _ = jax.lax.scan(open_along, jnp.full_like(both, -jnp.inf), jnp.asarray(lines))
    above, below = jnp.split(jnp.minimum(opened, most), 2, axis=1)
    excess = nn.relu(jnp.maximum(x - above, -x - below))
    energy, window = total(plane**2 for plane in excess.swapaxes(0, 1)), side + 2
    return nn.avg_pool(energy[..., None], (window, window), (side, side), [(1, 1)] * 2)[..., 0]


def _in_squares(x: Array, side: int, combine: Combine) -> Array:
    """Combines the pixels in the square around each pixel. The result lacks the borders."""
    for axis in (x.ndim - 2, x.ndim - 1):
        length = x.shape[axis] - side + 1
        shifted = (jax.lax.slice_in_dim(x, i, i + length, axis=axis) for i in range(side))
        x = materialise(reduce(combine, shifted))
    return x


def _along(x: Array, line: Int[Array, "k 2"], reach: int, combine: Combine) -> Array:
    """The same for the pixels at a line's offsets, down and right, which are within `reach`."""
    size = *x.shape[:2], *(length - 2 * reach for length in x.shape[2:])
    shifted = (jax.lax.dynamic_slice(x, (0, 0, *(reach + offset)), size) for offset in line)
    return materialise(reduce(combine, shifted))


def _padded(x: Array, by: int) -> Array:
    for axis in (-2, -1):
        first, last = (jax.lax.index_in_dim(x, i, axis % x.ndim).repeat(by, axis) for i in (0, -1))
        x = materialise(jnp.concatenate([first, x, last], axis))
    return x
