"""What every encoder takes and gives."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Real

from htsnet_jax.config import CELL


class Positions(NamedTuple):
    """Where the centres of a crop's cells are in the whole frame, from 0 to 1."""

    rows: Float[Array, "... rows"]
    columns: Float[Array, "... columns"]


def positions_of(
    corner: Real[Array, "*n 2"], crop: tuple[int, int], frame: tuple[int, int]
) -> Positions:
    """The positions of crops whose top left pixels are at `corner`."""
    rows, columns = (
        (corner[..., axis, None] + (jnp.arange(crop[axis] // CELL) + 0.5) * CELL) / frame[axis]
        for axis in (0, 1)
    )
    return Positions(rows, columns)


class Encoding(NamedTuple):
    heat: Float[Array, "segments rows columns"]
    """A logit for each cell."""
    logit: Float[Array, " segments"]
    feature: Float[Array, "segments width"]
    """X of eq. 1, the input of the graph head."""
    descriptor: Float[Array, "segments d"]
    """The input of the pattern classifier. Earlier layers still tell the classes apart."""


class Encoder(nn.Module):
    """The base of the encoders.

    `__call__(segments, positions=None, train=False)` gives an Encoding. An encoder of frames must
    take any size, since it is trained on crops and scores whole frames.
    """

    @property
    def crop_count(self) -> int:
        """How many different crops of a segment `crop` can give."""
        raise NotImplementedError

    @property
    def kept_exceptions(self) -> int:
        """How many cells of exceptional normal motion the model stores."""
        return 0

    @nn.nowrap
    def crop(
        self, segments: Real[Array, "n ..."], which: Int[Array, " n"]
    ) -> tuple[Array, Positions | None]:
        """Crop number `which` of each segment, as the first two arguments of `__call__`."""
        raise NotImplementedError
