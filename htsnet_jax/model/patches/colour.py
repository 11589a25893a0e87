"""Joins grey frames with their colour planes, for a caller's array or for a pretrained network."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Real

from htsnet_jax.video.colour import LEVELS_PER_LOG, NEUTRAL, colour_size, no_colour
from htsnet_jax.video.segments import Segment

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def values_with_colour(segment: Segment) -> np.ndarray | None:
    """A segment's values. If it has colour, they get a last axis: grey, and the two planes."""
    if segment.values is None or segment.colour is None:
        return segment.values
    frames, height, width = segment.values.shape
    colour = segment.colour.repeat(2, axis=0).repeat(2, axis=1)
    colour = np.pad(colour, [(0, height % 2), (0, width % 2), (0, 0)], "edge")
    return np.concatenate([segment.values[..., None], np.stack([colour] * frames)], axis=-1)


def split_colour(
    segments: Real[Array, "n frames height width *channels"],
) -> tuple[Real[Array, "n frames height width"], Real[Array, "n rows columns 2"]]:
    """Undoes `values_with_colour`. Segments without the last axis count as having no colour."""
    count, frames, height, width, *channels = segments.shape
    if not channels:
        return segments, jnp.tile(no_colour((height, width)), (count, 1, 1, 1))
    rows, columns = colour_size((height, width))
    return segments[..., 0], segments[:, frames // 2, : 2 * rows : 2, : 2 * columns : 2, 1:]


def log_ratios(colour: Real[Array, "*n 2"]) -> Float[Array, "*n 2"]:
    return (colour.astype(jnp.float32) - NEUTRAL) / LEVELS_PER_LOG


def to_rgb(
    grey: Real[Array, "height width"], colour: Real[Array, "rows columns 2"]
) -> Float[Array, "height width 3"]:
    ratios = jax.image.resize(jnp.exp(log_ratios(colour)), (*grey.shape, 2), "linear")
    rgb = jnp.stack([ratios[..., 0], jnp.ones(grey.shape), ratios[..., 1]], axis=-1)
    return jnp.minimum(rgb * (grey / (rgb * _LUMA).sum(axis=-1))[..., None], 255)
