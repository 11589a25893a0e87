"""The ten crops of a segment: four corners and the centre, each also mirrored."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, Real

from htsnet_jax.config import CELL
from htsnet_jax.model.encoder import Places, places_of

CROPS = 10


def crop_segments(
    segments: Real[Array, "n frames height width"], which: Int[Array, " n"]
) -> tuple[Real[Array, "n frames rows columns"], Places]:
    """Crop `which` of each segment. Every cell keeps the place that its pixels came from."""
    _, frames, height, width = segments.shape
    size = height * 7 // 8 // CELL * CELL, width * 7 // 8 // CELL * CELL
    down, right = height - size[0], width - size[1]
    corners = jnp.array([(0, 0), (0, right), (down, 0), (down, right), (down // 2, right // 2)])
    corner, mirrored = corners[which % 5], which >= 5

    def cut(segment: Array, corner: Array) -> Array:
        return jax.lax.dynamic_slice(segment, (0, corner[0], corner[1]), (frames, *size))

    pixels = jax.vmap(cut)(segments, corner)
    rows, columns = places_of(corner, size, (height, width))
    return (
        jnp.where(mirrored[:, None, None, None], pixels[..., ::-1], pixels),
        Places(rows, jnp.where(mirrored[:, None], columns[:, ::-1], columns)),
    )
