"""Computes the CNN's input: each cell's optical flow from frame to frame, and its brightness.

Given pixels, a network recognises synthetic anomalies partly by their appearance, and then takes
unusual clothes for anomalies. Optical flow keeps speed, gait and outline, and little else.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Real

from htsnet_jax.config import CELL, Flow

Image = Float[Array, "*n height width"]

_LARGE_FRAME = 100**2
"""From this many pixels on, a CPU's cache holds the stages of one segment but not of a batch."""


def materialise(stage: Any) -> Any:
    """Makes a CPU store a stage. XLA would compute it again for each neighbour that reads it."""
    return jax.lax.platform_dependent(stage, cpu=jax.lax.optimization_barrier, default=lambda x: x)


def motion_features(
    segments: Real[Array, "n frames height width"], settings: Flow
) -> Float[Array, "n rows columns inputs"]:
    """The inputs of each cell, scaled to about unit size. Partial cells are dropped."""
    height, width = (side // CELL * CELL for side in segments.shape[2:])
    segments = segments[:, :, :height, :width]

    def together(segments: Array) -> Array:
        pixels = segments.astype(jnp.float32)
        brightness = average_pool(pixels[:, pixels.shape[1] // 2, None], CELL)
        maps = [brightness / 64 - 2]
        for scale in settings.scales:
            down, right, residual, texture = cell_flow(pixels, scale, settings.damping)
            speed = jnp.sqrt(down**2 + right**2 + 1e-6)
            maps += [down, right, speed, 2 * residual, jnp.log(texture).mean(1, keepdims=True) / 3]
        return materialise(jnp.concatenate(maps, axis=1).transpose(0, 2, 3, 1))

    def one_by_one(segments: Array) -> Array:
        return jax.lax.map(lambda segment: together(segment[None])[0], segments)

    if height * width < _LARGE_FRAME:
        return together(segments)
    return jax.lax.platform_dependent(segments, cpu=one_by_one, default=together)


def cell_flow(
    pixels: Float[Array, "n frames height width"], scale: int, damping: float
) -> tuple[Float[Array, "n pairs rows columns"], ...]:
    """Lucas-Kanade flow between successive frames, over the 3x3 cells around each cell.

    Gives the velocity down and to the right, in pixels a frame; the residual that this velocity
    leaves unexplained, in the same unit; and the amount of texture. At scale 1 it follows up to
    about three pixels a frame.
    """
    x = materialise(average_pool(pixels, scale)) if scale > 1 else pixels
    x = materialise(_blur(_padded(x, 2)))
    both, dt = x[:, 1:] + x[:, :-1], (x[:, 1:] - x[:, :-1])[..., 1:-1, 1:-1]
    dy = (both[..., 2:, 1:-1] - both[..., :-2, 1:-1]) / (4 * scale)
    dx = (both[..., 1:-1, 2:] - both[..., 1:-1, :-2]) / (4 * scale)
    products = (*gradient_products(dy, dx, dt), dt * dt)
    cells = materialise([average_pool(product, CELL // scale) for product in products])
    yy, xx, yx, yt, xt, tt = materialise([_blur(_padded(cell, 1)) for cell in cells])
    down, right = lucas_kanade(yy, xx, yx, yt, xt, damping=damping)
    texture = (yy + damping) + (xx + damping)
    residual = jnp.sqrt(jnp.maximum(tt + down * yt + right * xt, 0) / texture + 1e-6)
    return down, right, residual, texture / damping


def gradient_products(dy: Any, dx: Any, dt: Any) -> tuple[Any, ...]:
    """The terms that Lucas-Kanade sums over a window: yy, xx, yx, yt and xt."""
    return dy * dy, dx * dx, dy * dx, dy * dt, dx * dt


def lucas_kanade(*sums: Any, damping: float) -> tuple[Any, Any]:
    """The damped least-squares velocity, down and right, from the summed gradient products."""
    yy, xx, yx, yt, xt = sums
    yy, xx = yy + damping, xx + damping
    determinant = yy * xx - yx * yx
    return (yx * xt - xx * yt) / determinant, (yx * yt - yy * xt) / determinant


def average_pool(x: Image, by: int) -> Float[Array, "*n rows columns"]:
    """The mean of each square. It sums slices, which fuse on a CPU where a reduction does not."""
    rows = materialise(sum((x[..., i::by, :] for i in range(1, by)), x[..., ::by, :]))
    return sum((rows[..., i::by] for i in range(1, by)), rows[..., ::by]) / by**2


def _blur(x: Image) -> Float[Array, "*n rows columns"]:
    """The 3x3 mean. The result is a pixel smaller on each side."""
    rows = x[..., 2:, :] + x[..., 1:-1, :] + x[..., :-2, :]
    return (rows[..., 2:] + rows[..., 1:-1] + rows[..., :-2]) / 9


def _padded(x: Image, by: int) -> Float[Array, "*n rows columns"]:
    return materialise(jnp.pad(x, [(0, 0)] * (x.ndim - 2) + [(by, by)] * 2, "edge"))
