"""Numbers the training videos' segments, for learning from video-level labels."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int

from htsnet_jax.messages import UserError
from htsnet_jax.training.data.frame_buffer import FrameBuffer
from htsnet_jax.video.clock import true_ranges


class Groups(NamedTuple):
    """Groups of segments with consecutive numbers."""

    start: Int[ArrayLike, " groups"]
    length: Int[ArrayLike, " groups"]
    normal: Int[ArrayLike, " normal_groups"]
    """The groups that come from normal videos."""
    anomalous: Int[ArrayLike, " anomalous_groups"]

    def draw(self, key: Array, count: int) -> tuple[Int[Array, " n"], Int[Array, " n"]]:
        """The starts and lengths of `count` random groups, as `drawn_anomalous` orders them."""
        normal_key, anomalous_key = jax.random.split(key)
        normal = jax.random.choice(normal_key, jnp.asarray(self.normal), (count,))
        anomalous = jax.random.choice(anomalous_key, jnp.asarray(self.anomalous), (count,))
        chosen = jnp.where(drawn_anomalous(count), anomalous, normal)
        return jnp.asarray(self.start)[chosen], jnp.asarray(self.length)[chosen]

    def slices(self) -> list[slice]:
        pairs = zip(np.asarray(self.start).tolist(), np.asarray(self.length).tolist(), strict=True)
        return [slice(start, start + length) for start, length in pairs]


def drawn_anomalous(count: int) -> Bool[Array, " count"]:
    """Which of the groups in a draw are anomalous: every second one."""
    return jnp.arange(count) % 2 == 1


class SegmentIndex(NamedTuple):
    first_sample: Int[ArrayLike, " segments"]
    """Where each segment starts in the frame buffer."""
    videos: Groups
    """A group for each video, even if it has gaps. These are the bags that carry a label."""
    sequences: Groups
    """A group for each unbroken part of a video. A temporal graph stays within one."""

    @property
    def size(self) -> int:
        return np.size(self.first_sample)


def index_segments(
    buffer: FrameBuffer, usable: Sequence[Bool[np.ndarray, " _samples"]]
) -> SegmentIndex:
    starts, owners = [], []
    for i, (video, flags) in enumerate(zip(buffer.videos, usable, strict=True)):
        parts = [video.segment_starts(start, stop) for start, stop in true_ranges(flags)]
        parts = [buffer.offsets[i] + part for part in parts if len(part)]
        if video.source.anomalous and not parts:
            raise UserError(f"{video.source.path} is shorter than a segment. Remove it.")
        starts += parts
        owners += [i] * len(parts)
    anomalous = np.array([video.source.anomalous for video in buffer.videos])
    if anomalous[owners].all():
        raise UserError("No normal footage is left once some is held out. Give more of it.")
    lengths = np.array([len(part) for part in starts])
    return SegmentIndex(
        np.concatenate(starts).astype(np.int32),
        _groups(np.bincount(owners, lengths, len(anomalous)), anomalous),
        _groups(lengths, anomalous[owners]),
    )


def _groups(lengths: np.ndarray, anomalous: Bool[np.ndarray, " groups"]) -> Groups:
    kinds = np.flatnonzero(~anomalous & (lengths > 0)), np.flatnonzero(anomalous)
    return Groups(*(x.astype(np.int32) for x in (np.cumsum(lengths) - lengths, lengths, *kinds)))
