"""What the encoder sees of a segment: each cell's motion from frame to frame, and its brightness.

Given pixels, a network tells made anomalies from normal movers partly by their looks, and then
takes odd clothes for anomalies. Optical flow keeps speed, gait and outline, and little else.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Real

from htsnet_jax.config import CELL

_SCALES = (1, 2)
"""Lucas-Kanade follows about three pixels a frame, so it is also run at half the resolution."""
_FLAT = 5.0
"""A squared gradient, in grey levels a pixel, below which a cell's flow fades to nothing."""

_CROP_PIXELS = 100**2

Image = Float[Array, "*n height width"]


def describe(
    segments: Real[Array, "n frames height width"],
) -> Float[Array, "n rows columns inputs"]:
    """Pixels beyond the last whole cell are dropped."""
    height, width = (side // CELL * CELL for side in segments.shape[2:])
    segments = segments[:, :, :height, :width]
    if height * width < _CROP_PIXELS:
        return _describe(segments)

    def in_turn(segments: Array) -> Array:
        return jax.lax.map(lambda segment: _describe(segment[None])[0], segments)

    # A CPU's cache holds the stages of one whole segment, but not those of a batch.
    return jax.lax.platform_dependent(segments, cpu=in_turn, default=_describe)


def _describe(
    segments: Real[Array, "n frames height width"],
) -> Float[Array, "n rows columns inputs"]:
    pixels = segments.astype(jnp.float32)
    maps = [pool(pixels[:, pixels.shape[1] // 2, None], CELL) / 64 - 2]
    for scale in _SCALES:
        down, right, misfit, texture = flow(pixels, scale)
        speed = jnp.sqrt(down**2 + right**2 + 1e-6)
        maps += [down, right, speed, 2 * misfit, jnp.log(texture).mean(axis=1, keepdims=True) / 3]
    return _kept(jnp.concatenate(maps, axis=1).transpose(0, 2, 3, 1))


def flow(
    pixels: Float[Array, "n frames height width"], scale: int
) -> tuple[Float[Array, "n pairs rows columns"], ...]:
    """Lucas-Kanade between successive frames, over the 3x3 cells around each cell.

    Gives the velocity down and to the right, in pixels a frame; the change that this velocity
    leaves unexplained, in the same unit; and how much texture there was to go by.
    """
    x = _kept(blur(_padded(_kept(pool(pixels, scale)) if scale > 1 else pixels, 2)))
    both, dt = x[:, 1:] + x[:, :-1], (x[:, 1:] - x[:, :-1])[..., 1:-1, 1:-1]
    dy = (both[..., 2:, 1:-1] - both[..., :-2, 1:-1]) / (4 * scale)
    dx = (both[..., 1:-1, 2:] - both[..., 1:-1, :-2]) / (4 * scale)
    products = dy * dy, dx * dx, dy * dx, dy * dt, dx * dt, dt * dt
    cells = _kept([pool(product, CELL // scale) for product in products])
    yy, xx, yx, yt, xt, tt = _kept([blur(_padded(cell, 1)) for cell in cells])
    yy, xx = yy + _FLAT, xx + _FLAT
    determinant = yy * xx - yx * yx
    down, right = (yx * xt - xx * yt) / determinant, (yx * yt - yy * xt) / determinant
    misfit = jnp.sqrt(jnp.maximum(tt + down * yt + right * xt, 0) / (yy + xx) + 1e-6)
    return down, right, misfit, (yy + xx) / _FLAT


def pool(x: Image, by: int) -> Float[Array, "*n rows columns"]:
    """The mean of each square. Sums of slices fuse on a CPU, which a reduction does not."""
    rows = _kept(sum((x[..., i::by, :] for i in range(1, by)), x[..., ::by, :]))
    return sum((rows[..., i::by] for i in range(1, by)), rows[..., ::by]) / by**2


def blur(x: Image) -> Float[Array, "*n rows columns"]:
    """The mean of 3x3, which loses a pixel on each side."""
    rows = x[..., 2:, :] + x[..., 1:-1, :] + x[..., :-2, :]
    return (rows[..., 2:] + rows[..., 1:-1] + rows[..., :-2]) / 9


def _padded(x: Image, by: int) -> Float[Array, "*n rows columns"]:
    return _kept(jnp.pad(x, [(0, 0)] * (x.ndim - 2) + [(by, by)] * 2, "edge"))


_kept = jax.lax.optimization_barrier
"""XLA would otherwise work a stage out again for each neighbour that reads it."""
