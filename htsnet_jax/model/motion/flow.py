"""Computes the CNN's input: each cell's optical flow from frame to frame, and its brightness.

Given pixels, a network recognises synthetic anomalies partly by their appearance, and then takes
unusual clothes for anomalies. Optical flow keeps speed, gait and outline, and little else.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Real

from htsnet_jax.config import CELL, Flow
from htsnet_jax.model.operations import materialise, phases, sum_pool, total

_WINDOW = 9
"""The pixels in a blur, and the cells in a Lucas-Kanade window."""
_LONG_ROW = 128
"""Rows of this many pixels fill a CPU's vectors, so each core can keep to its own segments."""


class CellMaps(NamedTuple):
    """What a sequence of frames gives, for each of n sequences.

    That axis comes last, since a small crop's rows are too short for a CPU's vectors.
    """

    brightness: Float[Array, "frames rows columns n"]
    flow: list[list[Float[Array, "pairs rows columns n"]]]
    """For each scale: the velocity down and right, the speed, the residual and the texture."""

    def inputs(self, start: Int[Array, ""] | int, frames: int) -> Float[Array, "n rows columns d"]:
        """The inputs of each cell, for the segment of each sequence that begins at `start`."""
        maps = [jax.lax.dynamic_slice_in_dim(self.brightness, start + frames // 2, 1)]
        for scale in self.flow:
            *motion, texture = (jax.lax.dynamic_slice_in_dim(x, start, frames - 1) for x in scale)
            maps += [*motion, total(phases(texture, frames - 1, 0)) / (frames - 1)]
        return materialise(jnp.concatenate(maps)).transpose(3, 1, 2, 0)


def motion_features(
    segments: Real[Array, "n frames height width"], settings: Flow
) -> Float[Array, "n rows columns inputs"]:
    """The inputs of each cell, scaled to about unit size. Partial cells are dropped."""

    def features(segments: Array) -> Array:
        return cell_maps(segments, settings).inputs(0, segments.shape[1])

    if segments.shape[3] < _LONG_ROW:
        return features(segments)
    return jax.vmap(features)(segments[:, None])[:, 0]


def features_shape(segments: tuple[int, ...], settings: Flow) -> tuple[int, ...]:
    count, frames, height, width = segments
    return count, height // CELL, width // CELL, 1 + len(settings.scales) * (4 * (frames - 1) + 1)


def cell_maps(sequences: Real[Array, "n frames height width"], settings: Flow) -> CellMaps:
    height, width = (side // CELL * CELL for side in sequences.shape[2:])
    x = jnp.moveaxis(sequences[:, :, :height, :width], 0, -1)
    # Sums of bytes are exact in 16 bits up to scale 2, and a CPU adds twice as many at once.
    sums = {1: materialise(x if x.dtype == jnp.uint8 else x.astype(jnp.float32))}
    narrow = jnp.int16 if x.dtype == jnp.uint8 else jnp.float32
    sums[2] = materialise(sum_pool(sums[1].astype(narrow), 2, 1))
    sums[CELL] = materialise(sum_pool(sums[2], 2, 1).astype(jnp.float32))
    flow = [_cell_flow(sums[scale], scale, settings.damping) for scale in settings.scales]
    return CellMaps(sums[CELL] / (CELL**2 * 64) - 2, flow)


def _cell_flow(
    sums: Real[Array, "frames height width n"], scale: int, damping: float
) -> list[Float[Array, "pairs rows columns n"]]:
    """Lucas-Kanade flow between successive frames, over the 3x3 cells around each cell.

    It takes the sums over squares of side `scale`. Velocities are in pixels a frame, and so is the
    residual that they leave unexplained. At scale 1 it follows up to about three pixels a frame.
    """
    x, side = _padded(sums, 2), CELL // scale
    x = materialise(_box_sum(x.astype(jnp.promote_types(x.dtype, jnp.int16))))
    both, dt = x[1:] + x[:-1], (x[1:] - x[:-1])[:, 1:-1, 1:-1]
    dy, dx = both[:, 2:, 1:-1] - both[:, :-2, 1:-1], both[:, 1:-1, 2:] - both[:, 1:-1, :-2]

    def products(*row: Any) -> tuple[Any, ...]:
        dy, dx, dt = (d.astype(jnp.float32) for d in row)
        return *gradient_products(dy, dx, dt), dt * dt

    rows = map(products, *(phases(d, side, 1) for d in materialise((dy, dx, dt))))
    bands = materialise([total(terms) for terms in zip(*rows, strict=True)])
    cells = materialise([total(phases(band, side, 2)) for band in bands])
    windows = materialise([_box_sum(_padded(cell, 1)) for cell in cells])
    # The sums become means, and the differences become grey levels a pixel and a frame.
    in_time = 1 / (_WINDOW * scale**2 * side * _WINDOW**0.5)
    units = products(*np.array([[in_time / (4 * scale)]] * 2 + [[in_time]]))
    yy, xx, yx, yt, xt, tt = (w * unit for w, unit in zip(windows, units, strict=True))
    down, right = materialise(lucas_kanade(yy, xx, yx, yt, xt, damping=damping))
    texture, speed = (yy + damping) + (xx + damping), jnp.sqrt(down**2 + right**2 + 1e-6)
    residual = jnp.sqrt(jnp.maximum(tt + down * yt + right * xt, 0) / texture + 1e-6)
    return materialise([down, right, speed, 2 * residual, jnp.log(texture / damping) / 3])


def gradient_products(dy: Any, dx: Any, dt: Any) -> tuple[Any, ...]:
    """The terms that Lucas-Kanade sums over a window: yy, xx, yx, yt and xt."""
    return dy * dy, dx * dx, dy * dx, dy * dt, dx * dt


def lucas_kanade(*sums: Any, damping: float) -> tuple[Any, Any]:
    """The damped least-squares velocity, down and right, from the summed gradient products."""
    yy, xx, yx, yt, xt = sums
    yy, xx = yy + damping, xx + damping
    determinant = yy * xx - yx * yx
    return (yx * xt - xx * yt) / determinant, (yx * yt - yy * xt) / determinant


def _box_sum(x: Real[Array, "t height width n"]) -> Real[Array, "t rows columns n"]:
    """The 3x3 sum. The result is a pixel smaller on each side."""
    rows = materialise(x[:, 2:] + x[:, 1:-1] + x[:, :-2])
    return rows[:, :, 2:] + rows[:, :, 1:-1] + rows[:, :, :-2]


def _padded(x: Real[Array, "t height width n"], by: int) -> Real[Array, "t rows columns n"]:
    for axis in (1, 2):
        first, last = (jax.lax.index_in_dim(x, i, axis) for i in (0, -1))
        x = materialise(jnp.concatenate([first] * by + [x] + [last] * by, axis))
    return x
