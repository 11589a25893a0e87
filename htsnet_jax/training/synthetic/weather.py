"""Adds to training crops what real cameras add to their pictures. None of it changes a label."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from htsnet_jax.config import Training
from htsnet_jax.model.operations import exact_product, materialise
from htsnet_jax.training.state import split_into
from htsnet_jax.training.synthetic.imaging import log_uniform, unit_noise

Frames = Float[Array, "n frames side side"]

_NOISE = (3.0, 14.0)
"""As a standard deviation in grey levels."""
_MAX_SHIFT, _MAX_BLUR, _MAX_FLICKER = 0.25, 0.2, 0.03
"""What stabilising leaves: a shift in pixels, a factor on the second derivatives, and a gain."""
_STREAKS = 3
"""The most in one frame of a crop."""
_STREAK_HALF_LENGTH, _STREAK_HALF_WIDTH, _MAX_SLOPE = (2.0, 14.0), (0.7, 1.6), 0.5
_STREAK_OPACITY, _STREAK_GREY = (0.15, 0.7), 240


class _Keys(NamedTuple):
    chosen: Array
    rate: Array
    jitter: Array
    rain: Array
    noise: Array


def disturb(key: Array, pixels: Frames, settings: Training) -> Frames:
    """Each disturbance goes to its own random share of the crops."""
    keys, each = split_into(_Keys, key), (len(pixels), 1, 1, 1)
    slow, *others, level = jax.random.uniform(keys.chosen, (5, *each))
    shaken, rainy, noisy = (draw < settings.disturbed for draw in others)
    level = noisy * (_NOISE[0] + (_NOISE[1] - _NOISE[0]) * level)
    slow = slow < settings.low_rate
    pixels, slow, shaken, rainy, level = materialise((pixels, slow, shaken, rainy, level))
    pixels = materialise(_jitter(keys.jitter, pixels, shaken))
    pixels = materialise(_rain(keys.rain, pixels, rainy))
    pixels = materialise(_lower_rate(keys.rate, pixels, slow))
    return materialise(pixels + level * unit_noise(keys.noise, pixels.shape))


def _lower_rate(key: Array, pixels: Frames, chosen: Bool[Array, "n 1 1 1"]) -> Frames:
    """Replaces every other frame by a cross-fade of its neighbours, as resampling does."""
    frames, odd = jnp.arange(pixels.shape[1]), jax.random.bernoulli(key, 2 / 3, chosen.shape)
    inner = (frames > 0) & (frames < frames[-1])
    faded = chosen & inner[:, None, None] & (frames[:, None, None] % 2 == odd)
    stays = jnp.eye(len(frames))
    weights = jnp.where(faded[..., 0], (jnp.roll(stays, 1, 1) + jnp.roll(stays, -1, 1)) / 2, stays)
    return jnp.einsum("nts,nshw->nthw", weights, pixels, precision=jax.lax.Precision.HIGHEST)


def _jitter(key: Array, pixels: Frames, chosen: Bool[Array, "n 1 1 1"]) -> Frames:
    """Gives each frame its own small shift, blur and gain."""
    draws = chosen * jax.random.uniform(key, (5, *pixels.shape[:2], 1, 1), minval=-1)
    stays, lines = np.eye(pixels.shape[-1]), np.arange(pixels.shape[-1])
    back, on = (stays.take(lines + step, axis=0, mode="clip") for step in (-1, 1))

    def change(axis: int, back: Any, on: Any) -> Array:
        blur = _MAX_BLUR * abs(draws[2 + axis]) * (on + back - 2 * stays)
        return _MAX_SHIFT * draws[axis] * (on - back) / 2 + blur

    rows = change(0, back, on) + (1 + _MAX_FLICKER * draws[4]) * stays
    return exact_product(rows, pixels) + exact_product(pixels, change(1, back.T, on.T))


def _rain(key: Array, pixels: Frames, chosen: Bool[Array, "n 1 1 1"]) -> Frames:
    """Draws light streaks, each of which shows in one frame only."""
    (crop_key, streak_key), side = jax.random.split(key), pixels.shape[-1]
    length, width, slope, opacity, density = jax.random.uniform(crop_key, (5, *chosen.shape))
    places = jax.random.uniform(streak_key, (_STREAKS, 3, *pixels.shape[:2], 1, 1))
    axis, cover = jnp.arange(side) + 0.5, jnp.zeros(())
    for y, x, present in places:
        down = axis[:, None] - side * y
        rows = chosen & (present < density) & (abs(down) < log_uniform(_STREAK_HALF_LENGTH, length))
        across = abs(axis - (side * x + (2 * slope - 1) * _MAX_SLOPE * down))
        cover = jnp.maximum(cover, rows * (1 - across / log_uniform(_STREAK_HALF_WIDTH, width)))
    return pixels + cover * log_uniform(_STREAK_OPACITY, opacity) * (_STREAK_GREY - pixels)
