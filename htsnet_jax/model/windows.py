"""Applies the graph head to a long video in windows of one size, and blends their outputs."""

from collections.abc import Callable
from dataclasses import dataclass

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

_HOPS = 3
"""Two graph layers, and one more hop for the degree of the farthest sender."""


@dataclass(frozen=True)
class Windows:
    """With a bounded `reach`, the blend equals one graph over the whole video, exactly.

    Complete graphs have no such equivalent, so their windows overlap by half and cross-fade.
    """

    size: int
    reach: int | None

    @property
    def look_ahead(self) -> int:
        """A segment's score depends on at most this many segments on either side."""
        return _HOPS * self.reach if self.reach else self.size

    @property
    def hop(self) -> int:
        """The distance between the starts of two windows."""
        return self.size - 2 * self.look_ahead if self.reach else self.size // 2

    def blend(
        self,
        head: Callable[[Array, Array], Array],
        mask: Bool[Array, " n"],
        count: Int[Array, ""] | int,
    ) -> Float[Array, "n outputs"]:
        """The head's outputs for a video of `count` segments, padded to the length of `mask`.

        `head(index, mask)` takes the segments' numbers and their mask, each (windows, size), and
        gives (windows, outputs, size).
        """
        offset, last = jnp.arange(self.size), jnp.maximum(count - self.size, 0)
        regular = jnp.arange(0, max(len(mask) - self.size, 0) + self.hop, self.hop)[:, None]
        index = jnp.minimum(regular, last) + offset
        inside = (index < count) & (regular - self.hop < last)
        # The distance to the nearer end of the window, unless the video ends there too.
        margin = jnp.minimum(
            jnp.where(index[:, :1] > 0, offset, self.size),
            jnp.where(index[:, -1:] < count - 1, offset[::-1], self.size),
        )
        weight = inside * (margin >= self.look_ahead if self.reach else margin + 1)
        index = jnp.minimum(index, count - 1)
        weighted = head(index, mask[index] & inside).swapaxes(1, 2) * weight[..., None]
        total = jnp.zeros((len(mask), weighted.shape[-1])).at[index].add(weighted)
        return total / jnp.maximum(jnp.zeros(len(mask)).at[index].add(weight), 1)[:, None]
