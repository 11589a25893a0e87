"""Makes stills: small medians over a few seconds, in which only what stands still is left."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Real

from htsnet_jax.config import CELL, Config
from htsnet_jax.model.operations import average_pool

STILL_FRAMES = 5
_MIN_SIDE = 8
_PAST = np.linspace(0.5, 1.5, STILL_FRAMES)
"""How far back the frames of the past still are, as factors on the time to accept a change."""
_LONGEST_GAP = 80
"""A gap in the recording gives fewer invalid segments than this."""
MIN_DEVIATION = 3
"""Grey levels that are added to a still's deviation, so that a blank one stays blank."""


@dataclass(frozen=True)
class StillMaker:
    """Distances are in segments. A masked segment counts as absent."""

    factor: int
    """A still's pixel is the mean of this many working pixels on each side."""
    span: int
    """From a still's first frame to its last."""
    accept_after: int | None
    """A change that has stayed for this long is no longer an anomaly."""

    @staticmethod
    def build(config: Config, size: tuple[int, int], max_rows: int, gap_s: float) -> "StillMaker":
        settings, period = config.appearance, config.footage.segment_period_s
        factor = 1
        while size[0] // factor > max_rows and min(size) // factor >= 2 * _MIN_SIDE:
            factor *= 2
        span = (STILL_FRAMES - 1) * max(1, round(gap_s / period))
        if settings.accept_after_s is None:
            return StillMaker(factor, span, None)
        return StillMaker(factor, span, max(1, round(settings.accept_after_s / period)))

    @property
    def look_back(self) -> int:
        if self.accept_after is None:
            return self.span
        return self.span + round(_PAST[-1] * self.accept_after) + _LONGEST_GAP

    def shape(self, size: tuple[int, int]) -> tuple[int, int]:
        return size[0] // self.factor, size[1] // self.factor

    def thumbnails(self, frames: Real[Array, "n height width"]) -> Float[Array, "n h w"]:
        return average_pool(frames, self.factor)

    def on_frame_cells(
        self, heat: Float[Array, "n h w"], side: int, size: tuple[int, int]
    ) -> Float[Array, "n rows columns"]:
        """Resamples a heat map from cells of `side` pixels of a still to the working frame's."""
        middles = (np.arange(pixels // CELL) * CELL + CELL // 2 for pixels in size)
        rows, columns = (
            np.minimum(own // (side * self.factor), cells - 1)
            for own, cells in zip(middles, heat.shape[1:], strict=True)
        )
        return heat[:, rows][:, :, columns]

    def select(self, valid: Bool[Any, " n"], at: Int[Any, " m"]) -> tuple[Any, Any]:
        """The five segments that make each still, and whether the still has a past.

        Where the video is long enough, the five of the past still follow. Their median shows a
        change once that has stayed for `accept_after` segments. It takes NumPy or JAX arrays.
        """
        around = self.around(valid, at)
        if self.accept_after is None or len(valid) <= self.accept_after:
            return around, None
        previous, following = nearest_valid(valid)
        wanted = at[:, None] - np.rint(_PAST * self.accept_after).astype(np.int32)
        earliest = following[0].clip(max=len(valid) - 1)
        before = previous[wanted.clip(0)].clip(earliest)
        both = around.__array_namespace__().concat([around, before], axis=1)
        return both, at - earliest >= self.accept_after

    def around(self, valid: Bool[Any, " n"], at: Int[Any, " m"]) -> Int[Any, "m 5"]:
        """The five valid segments that make the still at each of `at`."""
        previous, following = nearest_valid(valid)
        first = following[(at - self.span).clip(0)].clip(max=at)
        last = previous[(at + self.span).clip(max=len(valid) - 1)].clip(at)
        return previous[self.window(at, first, last)].clip(first[:, None])

    def window(self, at: Any, first: Any, last: Any) -> Any:
        """Five segments around each of `at`, from `first` to `last`. Takes NumPy or JAX arrays."""
        start = (at - self.span // 2).clip(max=last - self.span).clip(min=first)
        length = (last - start).clip(max=self.span)
        return start[:, None] + length[:, None] * np.arange(STILL_FRAMES) // (STILL_FRAMES - 1)


def median(thumbnails: Real[Array, "m frames *size"]) -> Real[Array, "m *size"]:
    return middle_three(thumbnails)[:, 1]


def middle_three(thumbnails: Real[Array, "m frames *size"]) -> Real[Array, "m 3 *size"]:
    """Each pixel's median, between its next lower and its next higher value.

    It sorts by odd-even transposition, which is many times faster than XLA's sort on a CPU.
    """
    x = list(thumbnails.swapaxes(0, 1))
    for turn in range(len(x)):
        for i in range(turn % 2, len(x) - 1, 2):
            x[i], x[i + 1] = jnp.minimum(x[i], x[i + 1]), jnp.maximum(x[i], x[i + 1])
    return jnp.stack(x[len(x) // 2 - 1 : len(x) // 2 + 2], axis=1)


def standardise(
    stills: Float[Array, "*n h w"], like: Array | None = None
) -> Float[Array, "*n h w"]:
    """Removes each still's brightness and contrast, or those of `like`."""
    like = stills if like is None else like
    mean, variance = like.mean((-2, -1), keepdims=True), like.var((-2, -1), keepdims=True)
    return (stills - mean) / (jnp.sqrt(variance + 1e-6) + MIN_DEVIATION)


def describe(standardised: Float[Array, "n h w"]) -> Float[Array, "n d"]:
    """Vectors whose distance says how different two stills are, as a root mean square."""
    flat = average_pool(standardised, 2).reshape(len(standardised), -1)
    return flat / flat.shape[1] ** 0.5


def nearest_valid(valid: Any) -> tuple[Any, Any]:
    """For each segment, the last valid one up to it (or -1), and the first from it on (or n)."""
    count = len(valid)
    highest: Any = np.maximum.accumulate if isinstance(valid, np.ndarray) else jax.lax.cummax
    previous, from_the_end = (highest(v * np.arange(1, count + 1)) for v in (valid, valid[::-1]))
    return previous - 1, count - from_the_end[::-1]
