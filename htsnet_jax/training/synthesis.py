"""Makes a labelled training crop out of normal footage."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, UInt8

from htsnet_jax.config import CELL
from htsnet_jax.data.movers import CHANGE
from htsnet_jax.training.sampling import Plan

_SLOWEST_PUSH = 0.08
"""A mover that is pushed starts from at least this many of its half-heights a tick."""
_LIGHT = 0.2
_NOISE = 3
"""The most noise that is added to a crop, as a standard deviation in grey levels."""


class Crop(NamedTuple):
    """Cells that an anomaly only grazes are neither positive nor negative."""

    pixels: Float[Array, "*n frames side side"]
    positive: Bool[Array, "*n cells cells"]
    negative: Bool[Array, "*n cells cells"]


def synthesise(key: Array, plan: Plan, patches: UInt8[Array, "n patches side side"]) -> Crop:
    crops = jax.vmap(_crop)(jax.random.uniform(key, (len(patches), 14)), plan, patches)
    return crops._replace(pixels=_filmed(jax.random.fold_in(key, 1), crops.pixels))


def _filmed(
    key: Array, pixels: Float[Array, "n frames side side"]
) -> Float[Array, "n frames side side"]:
    """Under other light, and with a sensor's noise."""
    keys, (*rest, side) = jax.random.split(key), pixels.shape
    gain, offset, level = jax.random.uniform(keys[0], (3, len(pixels), 1, 1, 1), minval=-1)
    # A random word serves four pixels. Its bytes have a standard deviation of 74.
    words = jax.random.bits(keys[1], (*rest, side // 4))
    noise = (words.view(jnp.uint8) - 127.5) / 74 * _NOISE * abs(level)
    return (pixels - 128) * jnp.exp(gain * _LIGHT) + 128 + offset * _LIGHT * 80 + noise


def _crop(
    u: Float[Array, " draws"], plan: Plan, patches: UInt8[Array, "patches side side"]
) -> Crop:
    frames, kind = len(patches) // 3 - 1, plan.kind
    middle, pixels = frames // 2, patches.astype(jnp.float32)
    stage, own, passers = pixels[:-3].reshape(3, frames, *pixels.shape[1:])
    background, passers_background, texture = pixels[-3:]
    time = (jnp.arange(frames) - middle)[:, None]

    velocity = lucas_kanade(own[middle - 1 : middle + 2], plan.origin, plan.radii)
    own_time = jnp.where(kind.frozen, 0, time)
    own = jnp.where(kind.frozen, own[middle], own)
    path = plan.origin + velocity * own_time
    # The velocity is an estimate, so the ellipse grows with the time from the middle frame.
    alpha = _cut_out(own, background, path, plan.radii * (1 + 0.08 * plan.hurry * abs(own_time)))
    layers = jnp.stack([alpha, alpha * own]) * (kind.pasted & ~kind.hidden)
    layers = jnp.where(kind.lying, layers.swapaxes(-1, -2), layers)
    path = jnp.where(kind.lying, path[:, ::-1], path)

    least = _SLOWEST_PUSH * plan.radii[0] / (jnp.linalg.norm(velocity) + 1e-3)
    course = velocity * jnp.where(kind.push[1] > 1, jnp.maximum(1, least), 1)
    turned = jnp.array([course[1], -course[0]]) * jnp.where(u[0] < 0.5, 1, -1)
    course = jnp.where(kind.crossing, turned, course) * _between(kind.push, u[1])
    scale = _between(kind.size, u[2]) * jnp.array([1, _between(kind.widen, u[3])])
    track = plan.target + course * time
    cover, paint = warp(layers, path, track, scale)

    # Beside a mover that is shown, the blob is smaller and lies low, like a trolley or a bicycle.
    shift = ~kind.hidden * plan.radii * jnp.array([0.25 + 0.55 * u[4], 2 * u[5] - 1])
    height = plan.radii[0] * jnp.where(kind.hidden, 1, 0.62)
    shape, shade = _blob(u[6:], texture, plan.origin + shift, height)
    blob = jnp.broadcast_to(kind.blob * jnp.stack([shape, shape * shade])[:, None], layers.shape)
    blob_cover, blob_paint = warp(blob, jnp.broadcast_to(plan.origin, track.shape), track, scale)
    result = (stage * (1 - cover) + paint) * (1 - blob_cover) + blob_paint
    cover += blob_cover * (1 - cover)
    front = plan.crowded * jnp.clip(_contrast(passers, passers_background) / 12 - 1, 0, 1)

    change = abs(stage - stage[middle])
    moving = jnp.minimum(change[middle - 1], change[middle + 1]) > CHANGE
    odd = jnp.where(kind.blob & ~kind.frozen, blob_cover, cover)
    visible = odd[middle] * (abs(result[middle] - stage[middle]) > CHANGE / 2)
    core = _pool(
        kind.anomalous * jnp.where(kind.pasted, visible, moving) * (1 - front[middle]), CELL
    )
    swept = jnp.where(kind.pasted, cover.max(axis=0), change.max(axis=0) > CHANGE)
    positive = core > jnp.maximum(0.08, 0.4 * core.max())
    negative = ~positive & (_pool(kind.anomalous * swept, CELL) < 0.03)
    result += front * (passers - result)
    return Crop(jnp.where(plan.backwards, result[::-1], result), positive, negative)


def lucas_kanade(
    frames: Float[Array, "3 side side"], centre: Float[Array, " 2"], radii: Float[Array, " 2"]
) -> Float[Array, " 2"]:
    """The velocity inside an ellipse, in pixels a tick. Halved and blurred, for a longer reach."""
    x = _pool(frames, 2)
    x = (x[:, :-1, :-1] + x[:, 1:, :-1] + x[:, :-1, 1:] + x[:, 1:, 1:]) / 4
    inside = _ellipse(2.0 * jnp.arange(1, x.shape[-1] + 1), centre, radii) < 1.3
    dy, dx = jnp.gradient((x[0] + 2 * x[1] + x[2]) / 4)
    dt = (x[2] - x[0]) / 2
    yy, xx, yx, yt, xt = (
        (inside * product).sum() for product in (dy * dy, dx * dx, dy * dx, dy * dt, dx * dt)
    )
    yy, xx = yy + 50, xx + 50  # A blank patch then gets no velocity.
    return -2 * jnp.array([xx * yt - yx * xt, yy * xt - yx * yt]) / (yy * xx - yx * yx)


def warp(
    layers: Float[Array, "layers frames side side"],
    source: Float[Array, "frames 2"],
    target: Float[Array, "frames 2"],
    scale: Float[Array, " 2"],
) -> Float[Array, "layers frames side side"]:
    """Moves each frame's `source` point to `target` and scales about it, as two matrix products.

    The kernel is cubic: the blur of a linear one would give pasted movers away.
    """
    axis = jnp.arange(layers.shape[-1]) + 0.5

    def matrix(i: int) -> Array:
        wanted = (axis - target[:, i, None]) / scale[i] + source[:, i, None]
        d = abs(wanted[:, :, None] - axis)
        outer = jnp.where(d < 2, -0.75 * (((d - 5) * d + 8) * d - 4), 0)
        return jnp.where(d < 1, (1.25 * d - 2.25) * d * d + 1, outer)

    return jnp.einsum("ltiw,tjw->ltij", jnp.einsum("tih,lthw->ltiw", matrix(0), layers), matrix(1))


def _cut_out(
    frames: Float[Array, "frames side side"],
    background: Float[Array, "side side"],
    path: Float[Array, "frames 2"],
    radii: Float[Array, "frames 2"],
) -> Float[Array, "frames side side"]:
    """A soft mask of what differs from the background inside an ellipse."""
    distance = _ellipse(jnp.arange(frames.shape[-1]) + 0.5, path, radii)
    inside = jnp.clip(4.5 - 3 * distance, 0, 1)
    return jnp.clip(_contrast(frames, background) / 6 - 1, 0, 1) * inside


def _contrast(
    frames: Float[Array, "frames side side"], background: Float[Array, "side side"]
) -> Float[Array, "frames side side"]:
    """The difference from the background, with pinholes filled."""
    contrast = abs(frames - background)
    p = jnp.pad(contrast, ((0, 0), (1, 1), (1, 1)))
    around = (p[:, 2:, 1:-1] + p[:, :-2, 1:-1] + p[:, 1:-1, 2:] + p[:, 1:-1, :-2]) / 4
    return jnp.maximum(contrast, around)


def _blob(
    u: Float[Array, " 8"], texture: Float[Array, "side side"], centre: Array, half_height: Array
) -> tuple[Float[Array, "side side"], Float[Array, "side side"]]:
    """The mask and pixels of a lumpy shape about as tall as the mover."""
    axis = jnp.arange(len(texture)) + 0.5
    height = half_height * _between((0.45, 1.1), u[0])
    width = jnp.minimum(height * _between((0.7, 1.5), u[1]), 0.4 * len(texture))
    y, x = (axis - centre[0])[:, None] / height, (axis - centre[1]) / width
    lumps = jnp.sin(3 * y + 6.3 * u[2] + (2 * u[3] - 1) * x) * jnp.sin(3 * x + 6.3 * u[4])
    pixels = (texture - texture.mean()) * _between((0.7, 2.5), u[5]) + 20 + 200 * u[6] ** 1.5
    return jnp.clip(4 * (1 - y**2 - x**2 - 0.35 * lumps), 0, 1), jnp.clip(pixels, 0, 255)


def _ellipse(
    axis: Float[Array, " side"], centre: Float[Array, "*n 2"], radii: Float[Array, "*n 2"]
) -> Float[Array, "*n side side"]:
    """The squared distance from the centre, which is 1 on the ellipse."""
    y, x = (((axis - centre[..., i, None]) / radii[..., i, None]) ** 2 for i in (0, 1))
    return y[..., :, None] + x[..., None, :]


def _pool(x: Array, by: int) -> Array:
    *rest, rows, columns = x.shape
    return x.reshape(*rest, rows // by, by, columns // by, by).mean(axis=(-3, -1))


def _between(limits: Array | tuple[float, float], u: Array) -> Array:
    low, high = limits
    return low * (high / low) ** u
