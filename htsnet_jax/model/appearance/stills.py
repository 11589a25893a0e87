"""Makes stills: small medians over a few seconds, in which only what stands still is left."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Real

from htsnet_jax.config import Config
from htsnet_jax.model.motion.flow import average_pool

_FRAMES = 5
_MIN_SIDE = 8
_PAST = np.linspace(0.5, 1.5, _FRAMES)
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
    persist: int = 1
    """A change must show in this many consecutive stills."""

    @staticmethod
    def build(config: Config, size: tuple[int, int]) -> "StillMaker":
        settings, period, factor = config.appearance, config.footage.segment_period_s, 1
        while size[0] // factor > settings.max_rows and min(size) // factor >= 2 * _MIN_SIDE:
            factor *= 2
        span = (_FRAMES - 1) * max(1, round(settings.still_gap_s / period))
        accept = settings.accept_after_s
        accept_after = None if accept is None else max(1, round(accept / period))
        return StillMaker(factor, span, accept_after, max(1, round(settings.persist_s / period)))

    @property
    def look_back(self) -> int:
        return (
            self.span
            + self.persist
            + (round(_PAST[-1] * self.accept_after) + _LONGEST_GAP if self.accept_after else 0)
        )

    def shape(self, size: tuple[int, int]) -> tuple[int, int]:
        return size[0] // self.factor, size[1] // self.factor

    def thumbnails(self, frames: Real[Array, "n height width"]) -> Float[Array, "n h w"]:
        height, width = (side // self.factor * self.factor for side in frames.shape[1:])
        return average_pool(frames[:, :height, :width].astype(jnp.float32), self.factor)

    def frames_around(self, valid: Bool[Array, " n"], at: Int[Array, " m"]) -> Int[Array, "m 5"]:
        """The valid segments whose middle frames make each still."""
        previous, following = _nearest_valid(valid)
        first = jnp.minimum(following[jnp.maximum(at - self.span, 0)], at)
        last = jnp.maximum(previous[jnp.minimum(at + self.span, len(valid) - 1)], at)
        return jnp.maximum(previous[self.window(at, first, last)], first[:, None])

    def window(self, at: Any, first: Any, last: Any) -> Any:
        """Five segments around each of `at`, from `first` to `last`. Takes NumPy or JAX arrays."""
        start = (at - self.span // 2).clip(max=last - self.span).clip(min=first)
        length = (last - start).clip(max=self.span)
        return start[:, None] + length[:, None] * np.arange(_FRAMES) // (_FRAMES - 1)

    def frames_before(
        self, valid: Bool[Array, " n"], at: Int[Array, " m"]
    ) -> tuple[Int[Array, "m 5"], Bool[Array, " m"]]:
        """The segments that make each past still, and whether the video is long enough for one.

        Their median shows a change once that has stayed for `accept_after` segments.
        """
        assert self.accept_after
        previous, following = _nearest_valid(valid)
        wanted = at[:, None] - np.rint(_PAST * self.accept_after).astype(np.int32)
        first = jnp.minimum(following[0], len(valid) - 1)
        return jnp.maximum(previous[jnp.maximum(wanted, 0)], first), at - first >= self.accept_after

    def lasting(self, logits: Float[Array, " n"], valid: Bool[Array, " n"]) -> Float[Array, " n"]:
        """The lowest of each logit and the valid ones just before it, which removes brief peaks."""
        earlier = np.maximum(np.arange(len(logits))[:, None] - np.arange(self.persist), 0)
        return jnp.where(valid[earlier], logits[earlier], logits[:, None]).min(axis=1)


def median(thumbnails: Real[Array, "m frames h w"]) -> Real[Array, "m h w"]:
    return middle_three(thumbnails)[:, 1]


def middle_three(thumbnails: Real[Array, "m frames h w"]) -> Real[Array, "m 3 h w"]:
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
    height, width = (side // 2 * 2 for side in standardised.shape[1:])
    flat = average_pool(standardised[:, :height, :width], 2).reshape(len(standardised), -1)
    return flat / flat.shape[1] ** 0.5


def _nearest_valid(valid: Bool[Array, " n"]) -> tuple[Int[Array, " n"], Int[Array, " n"]]:
    """For each segment, the last valid one up to it (or -1), and the first from it on (or n)."""
    index = jnp.arange(len(valid))
    return (
        jax.lax.cummax(jnp.where(valid, index, -1)),
        jax.lax.cummin(jnp.where(valid, index, len(valid)), reverse=True),
    )
