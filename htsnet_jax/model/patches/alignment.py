"""Finds and undoes the small, lasting shift of a camera that has been nudged."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

_REACH = 4
"""The largest shift, in a thumbnail's pixels."""
_NEGLIGIBLE = 0.25
_MIN_GAIN = 1.02
"""A shift is real only if it raises the correlation by this factor."""


def find_shift(new: Float[Array, "n h w"], normal: Float[Array, "n h w"]) -> Float[Array, "n 2"]:
    """How far each texture has moved down and right, from the peak of the cross-correlation."""
    product = jnp.fft.rfft2(new) * jnp.fft.rfft2(normal).conj()
    lags = np.arange(-_REACH - 1, _REACH + 2)
    match = jnp.fft.irfft2(product, new.shape[1:])
    match = match[:, lags % new.shape[1]][:, :, lags % new.shape[2]]
    inner, each = match[:, 1:-1, 1:-1], jnp.arange(len(new))
    y, x = jnp.unravel_index(inner.reshape(len(new), -1).argmax(axis=1), inner.shape[1:])
    peak = inner[each, y, x]
    before = jnp.stack([match[each, y, x + 1], match[each, y + 1, x]], axis=1)
    after = jnp.stack([match[each, y + 2, x + 1], match[each, y + 1, x + 2]], axis=1)
    # The top of a parabola through the peak and its neighbours.
    bend = jnp.maximum(2 * peak[:, None] - before - after, 1e-6)
    fraction = jnp.clip((after - before) / (2 * bend), -0.5, 0.5)
    whole = jnp.stack([y, x], axis=1) - _REACH
    real = (peak > _MIN_GAIN * inner[:, _REACH, _REACH]) | (whole == 0).all(axis=1)
    shift = whole + fraction
    return jnp.where(real[:, None] & (abs(shift) > _NEGLIGIBLE), shift, 0)


def undo_shift(
    new: Float[Array, "n planes h w"],
    normal: Float[Array, "n planes h w"],
    shift: Float[Array, "n 2"],
) -> Float[Array, "n planes h w"]:
    """Moves each still back. The strip that has left the view is taken from the normal still."""

    def weights(length: int, by: Float[Array, " n"]) -> Float[Array, "n 1 length length"]:
        offsets = np.arange(length) - np.arange(length)[:, None]
        return jnp.maximum(1 - abs(offsets - by[:, None, None, None]), 0)

    rows, columns = weights(new.shape[2], shift[:, 0]), weights(new.shape[3], shift[:, 1])
    seen = rows.sum(axis=3)[..., None] * columns.sum(axis=3)[..., None, :]
    # The strip gets the new still's overall light and colour.
    filling = normal + (new - normal).mean(axis=(2, 3), keepdims=True)
    return rows @ new @ columns.swapaxes(2, 3) + (1 - seen) * filling
