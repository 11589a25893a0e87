"""Adds to training crops what real cameras add to their pictures. None of it changes a label."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from htsnet_jax.config import Training
from htsnet_jax.model.operations import exact_product, materialise
from htsnet_jax.training.synthetic.imaging import Draws, unit_noise

Pixels = Float[Array, "n frames side side"]
Chosen = Bool[Array, "n 1 1 1"]

_NOISE = (3.0, 14.0)
"""As a standard deviation in grey levels."""
_MAX_SHIFT, _MAX_BLUR, _MAX_FLICKER = 0.25, 0.2, 0.03
"""What stabilising leaves: a shift in pixels, a factor on the second derivatives, and a gain."""
_STREAKS = 3
"""The most in one frame of a crop."""
_STREAK_HALF_LENGTH, _STREAK_HALF_WIDTH, _MAX_SLOPE = (2.0, 14.0), (0.7, 1.6), 0.5
_STREAK_OPACITY, _STREAK_GREY = (0.15, 0.7), 240
_FLAKES = 24
_FLAKE_RADIUS, _FLAKE_FALL, _FLAKE_SWAY = (0.5, 2.2), (1.5, 20.0), 0.6
"""In pixels, in pixels a frame, and as a share of that speed."""
_THREAD_HALF_WIDTH, _THREAD_SWAY, _THREAD_BEND = (0.6, 4.0), (1.5, 20.0), 0.008
_OPACITY = (0.5, 1.0)
_POOL_RADIUS, _POOL_ASPECT, _POOL_SPEED = (10.0, 300.0), (0.7, 1.4), (1.0, 150.0)
_POOL_EDGE = (0.004, 0.3)
"""The width of a pool's edge, as a share of its radius."""
_SMALLEST_SHADOW = 40
"""A smaller dark patch that moves is more likely a thing, or that thing's own shadow."""
_MAX_LOG_LIGHT, _MAX_LOG_EXPOSURE = 1.4, 0.9
_WAVES, _WAVELENGTH = 4, (10.0, 200.0)
"""Shadows lie where a sum of waves is high. Long waves give an edge, and short ones dapples."""
_SHADOW_EDGE, _SHADOW_CREEP, _SHADOW_DEPTH = (0.3, 1.5), (0.005, 0.3), (0.25, 0.75)
"""In pixels, in pixels a frame, and as a share of the light."""


def disturb(key: Array, pixels: Pixels, settings: Training) -> Pixels:
    """Each disturbance goes to its own random share of the crops."""
    shares = {
        _shadows: settings.shaded,
        _light: settings.relit,
        _jitter: settings.disturbed,
        _rain: settings.disturbed,
        _snow: settings.snow,
        _thread: settings.snow,
        _lower_rate: settings.low_rate,
        _noise: settings.disturbed,
    }
    chosen_key, *keys = jax.random.split(key, 1 + len(shares))
    draws = Draws(chosen_key, (len(pixels), 1, 1, 1))
    for own_key, (change, share) in zip(keys, shares.items(), strict=True):
        if share:
            pixels = change(own_key, *materialise((pixels, draws.chance(share))))
    return materialise(pixels)


def _noise(key: Array, pixels: Pixels, chosen: Chosen) -> Pixels:
    level_key, noise_key = jax.random.split(key)
    level = chosen * jax.random.uniform(level_key, chosen.shape, minval=_NOISE[0], maxval=_NOISE[1])
    return pixels + materialise(level) * unit_noise(noise_key, pixels.shape)


def _light(key: Array, pixels: Pixels, chosen: Chosen) -> Pixels:
    """Moves a pool of light or shade across the crop, and changes the exposure.

    A small pool is like a torch's. The edge of a large one is like that of a cloud's shadow.
    """
    draws, axis, time = Draws(key, chosen.shape), *_axes(pixels)
    radius, aspect = draws.log_uniform(_POOL_RADIUS), draws.log_uniform(_POOL_ASPECT)
    edge = radius * draws.log_uniform(_POOL_EDGE) + 0.5
    speed = jnp.minimum(draws.log_uniform(_POOL_SPEED), radius)
    bearing, course = draws.uniform(0, 2 * jnp.pi), draws.uniform(0, 2 * jnp.pi)
    away = radius + len(axis) * draws.uniform(-0.5, 0.3)
    y = away * jnp.sin(bearing) * aspect + speed * jnp.sin(course) * time
    x = away * jnp.cos(bearing) / aspect + speed * jnp.cos(course) * time
    light = draws.uniform(jnp.where(radius < _SMALLEST_SHADOW, 0, -1), 1) * _MAX_LOG_LIGHT
    exposure = draws.uniform(-_MAX_LOG_EXPOSURE, _MAX_LOG_EXPOSURE) * draws.chance(0.4)
    exposure *= jax.nn.sigmoid((time - draws.uniform(-2, 2)) * draws.log_uniform((1, 8)))
    rows, columns = ((axis[:, None] - y) / aspect) ** 2, ((axis - x) * aspect) ** 2
    rows, columns, radius, edge, light, exposure = materialise(
        (rows, columns, radius, edge, jnp.expm1(chosen * light), jnp.exp(chosen * exposure))
    )
    inside = jax.nn.sigmoid((radius - jnp.sqrt(rows + columns)) / edge)
    return jnp.where(chosen, jnp.clip(pixels * exposure * (1 + light * inside), 0, 255), pixels)


def _shadows(key: Array, pixels: Pixels, chosen: Chosen) -> Pixels:
    """Casts hard shadows that stand still, or creep as they do with the sun."""
    crop_key, wave_key = jax.random.split(key)
    crop, wave = Draws(crop_key, chosen.shape), Draws(wave_key, (len(pixels), 1, 1, _WAVES))
    axis, time = _axes(pixels)
    frequency = 2 * jnp.pi / crop.log_uniform(_WAVELENGTH)
    angle, own = wave.uniform(0, 2 * jnp.pi), frequency * wave.uniform(0.5, 1.5)
    creep = own * crop.log_uniform(_SHADOW_CREEP) * jnp.cos(angle) * time
    rows = own * jnp.sin(angle) * axis[:, None] + wave.uniform(0, 2 * jnp.pi) + creep
    columns = own * jnp.cos(angle) * axis[:, None]
    # The sine of a sum is a sum of products, so only rows and columns need a sine.
    rows = materialise(jnp.concatenate([jnp.sin(rows), jnp.cos(rows)], axis=-1))
    columns = materialise(jnp.concatenate([jnp.cos(columns), jnp.sin(columns)], axis=-1))
    height = jnp.einsum("ntyk,nxk->ntyx", rows, columns[:, 0]) - crop.uniform(-1, 1)
    edge = materialise(2 * frequency * crop.log_uniform(_SHADOW_EDGE))
    depth = materialise(chosen * crop.uniform(*_SHADOW_DEPTH))
    return pixels * (1 - depth * jnp.clip(0.5 + height / edge, 0, 1))


def _snow(key: Array, pixels: Pixels, chosen: Chosen) -> Pixels:
    """Draws light flakes that drift down, each at its own speed."""
    crop_key, flake_key = jax.random.split(key)
    crop, flake = Draws(crop_key, chosen.shape), Draws(flake_key, (len(pixels), 1, 1, _FLAKES))
    axis, time = _axes(pixels)
    speed = crop.log_uniform(_FLAKE_FALL) * flake.uniform(0.5, 1.5)
    wind = crop.uniform(-_FLAKE_SWAY, _FLAKE_SWAY) + flake.uniform(-0.3, 0.3)
    radius = crop.log_uniform(_FLAKE_RADIUS) * flake.uniform(0.6, 1.4)
    shown = chosen & (flake.uniform() < crop.uniform(0.3, 1))
    # The flakes wrap around in a field that is larger than the crop.
    field = 1.5 * len(axis)

    def profile(speed: Array) -> Float[Array, "n frames side flakes"]:
        centre = materialise((flake.uniform(0, field) + speed * time) % field - field / 2)
        return jax.nn.relu(1 - ((axis[:, None] - centre) / (1.6 * radius)) ** 2)

    cover = jnp.einsum("ntyk,ntxk->ntyx", profile(speed) * shown, profile(speed * wind))
    opacity = materialise(crop.uniform(*_OPACITY))
    return pixels + jnp.minimum(1.5 * cover, 1) * opacity * (_STREAK_GREY - pixels)


def _thread(key: Array, pixels: Pixels, chosen: Chosen) -> Pixels:
    """Draws a blurred line that sways, like a spider's thread at the lens."""
    draws, axis, time = Draws(key, chosen.shape), *_axes(pixels)
    angle, phase = draws.uniform(0, jnp.pi), draws.uniform(0, 2 * jnp.pi)
    swing = jnp.sin(phase + draws.uniform(0.3, 2.5) * time)
    offset = len(axis) * draws.uniform(-0.4, 0.4) + draws.log_uniform(_THREAD_SWAY) * swing
    bend, width = draws.uniform(-_THREAD_BEND, _THREAD_BEND), draws.log_uniform(_THREAD_HALF_WIDTH)
    grey = jnp.where(draws.chance(0.8), _STREAK_GREY, 255 - _STREAK_GREY)
    opacity = chosen * draws.uniform(*_OPACITY)
    sine, cosine, offset, bend, width, opacity, grey = materialise(
        (jnp.sin(angle), jnp.cos(angle), offset, bend, width, opacity, grey)
    )
    along = axis[:, None] * cosine + axis * sine
    across = axis * cosine - axis[:, None] * sine - offset - bend * along**2
    return pixels + jax.nn.relu(1 - abs(across) / (1.5 * width)) * opacity * (grey - pixels)


def _axes(pixels: Pixels) -> tuple[Float[np.ndarray, " side"], Float[np.ndarray, "frames 1 1"]]:
    """The coordinates of the pixels and of the frames, each from the middle."""
    frames, side = pixels.shape[1:3]
    return np.arange(side) - (side - 1) / 2, np.arange(frames)[:, None, None] - frames // 2


def _lower_rate(key: Array, pixels: Pixels, chosen: Chosen) -> Pixels:
    """Replaces every other frame by a cross-fade of its neighbours, as resampling does."""
    frames, odd = jnp.arange(pixels.shape[1]), jax.random.bernoulli(key, 2 / 3, chosen.shape)
    inner = (frames > 0) & (frames < frames[-1])
    faded = chosen & inner[:, None, None] & (frames[:, None, None] % 2 == odd)
    stays = jnp.eye(len(frames))
    weights = jnp.where(faded[..., 0], (jnp.roll(stays, 1, 1) + jnp.roll(stays, -1, 1)) / 2, stays)
    return jnp.einsum("nts,nshw->nthw", weights, pixels, precision=jax.lax.Precision.HIGHEST)


def _jitter(key: Array, pixels: Pixels, chosen: Chosen) -> Pixels:
    """Gives each frame its own small shift, blur and gain."""
    draws = chosen * jax.random.uniform(key, (5, *pixels.shape[:2], 1, 1), minval=-1)
    stays, lines = np.eye(pixels.shape[-1]), np.arange(pixels.shape[-1])
    back, on = (stays.take(lines + step, axis=0, mode="clip") for step in (-1, 1))

    def change(axis: int, back: Any, on: Any) -> Array:
        blur = _MAX_BLUR * abs(draws[2 + axis]) * (on + back - 2 * stays)
        return _MAX_SHIFT * draws[axis] * (on - back) / 2 + blur

    rows = change(0, back, on) + (1 + _MAX_FLICKER * draws[4]) * stays
    return exact_product(rows, pixels) + exact_product(pixels, change(1, back.T, on.T))


def _rain(key: Array, pixels: Pixels, chosen: Chosen) -> Pixels:
    """Draws light streaks, each of which shows in one frame only."""
    (crop_key, streak_key), side = jax.random.split(key), pixels.shape[-1]
    draws = Draws(crop_key, chosen.shape)
    length, width, opacity = map(
        draws.log_uniform, (_STREAK_HALF_LENGTH, _STREAK_HALF_WIDTH, _STREAK_OPACITY)
    )
    slope, density = draws.uniform(-_MAX_SLOPE, _MAX_SLOPE), draws.uniform()
    places = jax.random.uniform(streak_key, (_STREAKS, 3, *pixels.shape[:2], 1, 1))
    axis, cover = jnp.arange(side) + 0.5, jnp.zeros(())
    for y, x, present in places:
        down = axis[:, None] - side * y
        rows = chosen & (present < density) & (abs(down) < length)
        across = abs(axis - (side * x + slope * down))
        cover = jnp.maximum(cover, rows * (1 - across / width))
    return pixels + cover * opacity * (_STREAK_GREY - pixels)
