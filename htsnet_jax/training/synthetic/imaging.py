"""Image operations for making synthetic anomalies: measuring, cutting out, drawing and moving."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from htsnet_jax.model.motion.flow import gradient_products, lucas_kanade
from htsnet_jax.model.operations import average_pool, exact_product

_VELOCITY_WINDOW = 1.3
"""The velocity is measured where the squared distance in the blob's radii is below this."""
_VELOCITY_DAMPING = 50.0
"""A blank patch then gets no velocity."""
_CUT_EDGE = (3.5 / 3, 1.5)
"""A cut-out fades between these squared distances, in the blob's radii."""
_CUT_CONTRAST = 6
"""A cut-out's mask rises from 0 to 1 between this many grey levels and twice as many."""
_LUMP_FREQUENCY = 3
_DRAWS = 64
_MAX_LOG_GAIN, _MAX_OFFSET = 0.2, 16
_MAX_NOISE = 3
"""As a standard deviation in grey levels."""
_BYTE_MEAN, _BYTE_DEVIATION = 127.5, 74

Layers = list[Float[Array, "*frames side side"]]
"""A mask and its masked pixels. Stacking them would cost a CPU several copies."""


class Draws:
    """Hands out uniform random numbers from a key, one by one.

    They are all made at once, because XLA compiles each use of the generator separately.
    """

    def __init__(self, key: Array, shape: tuple[int, ...] = ()) -> None:
        self._numbers, self._unused = jax.random.uniform(key, (_DRAWS, *shape)), iter(range(_DRAWS))

    def uniform(self, low: Any = 0.0, high: Any = 1.0) -> Array:
        return low + (high - low) * self._numbers[next(self._unused)]

    def log_uniform(self, limits: Any, skew: float = 1.0) -> Array:
        """With a `skew` above 1, low values are more common."""
        low, high = limits
        return low * (high / low) ** (self.uniform() ** skew)

    def pair(self, low: Any = 0.0, high: Any = 1.0) -> Float[Array, " 2"]:
        return low + (high - low) * jnp.stack([self.uniform(), self.uniform()])

    def chance(self, probability: Any) -> Array:
        return self.uniform() < probability


def blob_velocity(
    frames: Float[Array, "3 side side"], centre: Float[Array, " 2"], radii: Float[Array, " 2"]
) -> Float[Array, " 2"]:
    """The velocity inside an ellipse, in pixels a frame. Halving the size follows faster motion."""
    x = average_pool(frames, 2)
    x = (x[:, :-1, :-1] + x[:, 1:, :-1] + x[:, :-1, 1:] + x[:, 1:, 1:]) / 4
    inside = ellipse(2.0 * jnp.arange(1, x.shape[-1] + 1), centre, radii) < _VELOCITY_WINDOW
    dy, dx = jnp.gradient((x[0] + 2 * x[1] + x[2]) / 4)
    sums = ((inside * product).sum() for product in gradient_products(dy, dx, (x[2] - x[0]) / 2))
    return 2 * jnp.array(lucas_kanade(*sums, damping=_VELOCITY_DAMPING))


def warp(
    layers: Layers,
    source: Float[Array, "frames 2"],
    target: Float[Array, "frames 2"],
    scale: Float[Array, " 2"],
) -> Layers:
    """Moves each frame's `source` point to `target` and scales about it, as two matrix products.

    The kernel is cubic (a = -0.75), since a network could detect the blur of a linear one.
    """
    axis = jnp.arange(layers[0].shape[-1]) + 0.5

    def matrix(i: int, new: Array, old: Array) -> Array:
        d = abs((new - target[:, i, None, None]) / scale[i] + source[:, i, None, None] - old)
        outer = jnp.where(d < 2, -0.75 * (((d - 5) * d + 8) * d - 4), 0)
        return jnp.where(d < 1, (1.25 * d - 2.25) * d * d + 1, outer)

    rows, columns = matrix(0, axis[:, None], axis), matrix(1, axis, axis[:, None])
    return [exact_product(exact_product(rows, layer), columns) for layer in layers]


def cut_out(
    frames: Float[Array, "frames side side"],
    background: Float[Array, "side side"],
    path: Float[Array, "frames 2"],
    radii: Float[Array, "frames 2"],
) -> Float[Array, "frames side side"]:
    """A soft mask of what differs from the background inside an ellipse."""
    distance, (inner, outer) = ellipse(jnp.arange(frames.shape[-1]) + 0.5, path, radii), _CUT_EDGE
    inside = jnp.clip((outer - distance) / (outer - inner), 0, 1)
    return foreground(frames, background, _CUT_CONTRAST) * inside


def foreground(
    frames: Float[Array, "frames side side"], background: Float[Array, "side side"], least: float
) -> Float[Array, "frames side side"]:
    """A soft mask of what differs from the background by over `least`, with pinholes filled."""
    contrast = abs(frames - background)
    p = jnp.pad(contrast, ((0, 0), (1, 1), (1, 1)))
    around = (p[:, 2:, 1:-1] + p[:, :-2, 1:-1] + p[:, 1:-1, 2:] + p[:, 1:-1, :-2]) / 4
    return jnp.clip(jnp.maximum(contrast, around) / least - 1, 0, 1)


def random_shape(
    draws: Draws,
    size: tuple[int, ...],
    centre: Float[Array, " 2"],
    radii: Float[Array, " 2"],
    lump_depth: Any,
    tilt: Any = 0.0,
    rectangle: Any = False,
) -> Float[Array, "height width"]:
    """The mask of a lumpy ellipse or rectangle. Its edge is about a pixel wide."""
    down = jnp.arange(size[0])[:, None] + 0.5 - centre[0]
    right = jnp.arange(size[1]) + 0.5 - centre[1]
    y = (down * jnp.cos(tilt) + right * jnp.sin(tilt)) / radii[0]
    x = (right * jnp.cos(tilt) - down * jnp.sin(tilt)) / radii[1]
    phases = draws.pair(0, 2 * jnp.pi)
    lumps = jnp.sin(_LUMP_FREQUENCY * y + phases[0]) * jnp.sin(_LUMP_FREQUENCY * x + phases[1])
    distance = jnp.where(rectangle, jnp.maximum(abs(y), abs(x)), jnp.hypot(y, x))
    return jnp.clip((1 - distance - lump_depth * lumps) * radii.min() + 0.5, 0, 1)


def vary_light_and_noise(
    key: Array, pixels: Float[Array, "n frames side side"]
) -> Float[Array, "n frames side side"]:
    """Gives each crop its own contrast, brightness and sensor noise."""
    light_key, noise_key = jax.random.split(key)
    gain, offset, level = jax.random.uniform(light_key, (3, len(pixels), 1, 1, 1), minval=-1)
    noise = unit_noise(noise_key, pixels.shape) * (_MAX_NOISE * abs(level))
    return (pixels - 128) * jnp.exp(gain * _MAX_LOG_GAIN) + 128 + offset * _MAX_OFFSET + noise


def unit_noise(key: Array, shape: tuple[int, ...]) -> Array:
    """Uniform noise with a deviation of 1. One random word serves four pixels."""
    words = jax.random.bits(key, (*shape[:-1], shape[-1] // 4))
    return (words.view(jnp.uint8) - _BYTE_MEAN) / _BYTE_DEVIATION


def ellipse(
    axis: Float[Array, " side"], centre: Float[Array, "*n 2"], radii: Float[Array, "*n 2"]
) -> Float[Array, "*n side side"]:
    """The squared distance from the centre, which is 1 on the ellipse."""
    y, x = (((axis - centre[..., i, None]) / radii[..., i, None]) ** 2 for i in (0, 1))
    return y[..., :, None] + x[..., None, :]
