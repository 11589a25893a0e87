"""Draws bags: segments spread over a whole video, which share that video's label."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, Shaped

from htsnet_jax.training.data.frame_buffer import FrameBuffer
from htsnet_jax.training.data.segment_index import SegmentIndex
from htsnet_jax.training.phase import Setup
from htsnet_jax.training.state import StepKeys, split_into


class BagKeys(NamedTuple):
    choice: Array
    crops: Array
    dropout: Array

    @staticmethod
    def of(step_key: Array) -> "BagKeys":
        # The crop sampler uses the sampling key itself, and folds 1 into it.
        sampling = split_into(StepKeys, step_key).sampling
        return split_into(BagKeys, jax.random.fold_in(sampling, 2))


class Bags(NamedTuple):
    segments: Int[Array, "*steps videos segments"]
    """Numbers in the segment index. Normal and anomalous videos alternate."""
    first_samples: Int[Array, "*steps n"]
    """Where each of them starts in the frame buffer."""


@dataclass(frozen=True)
class BagSampler:
    setup: Setup
    videos: int

    @property
    def index(self) -> SegmentIndex:
        assert self.setup.data.segments
        return self.setup.data.segments

    def choose(self, key: Array, step: Array, index: SegmentIndex) -> Bags:
        """Takes a segment from each equal part of a video, so a bag seldom misses its anomaly."""
        assert self.setup.config.weak.bag
        videos, parts = self.videos, self.setup.config.weak.bag[1]
        video_key, part_key = jax.random.split(BagKeys.of(key).choice)
        start, length = (column[:, None] for column in index.videos.draw(video_key, videos))
        share = (jnp.arange(parts) + jax.random.uniform(part_key, (videos, parts))) / parts
        segments = start + jnp.minimum((share * length).astype(jnp.int32), length - 1)
        return Bags(segments, jnp.asarray(index.first_sample)[segments.ravel()])

    def gather(self, choice: Bags, buffer: Array) -> Shaped[Array, "n ..."]:
        video, starts = self.setup.data.videos[0], self.setup.devices.split(choice.first_samples)
        return buffer[starts[:, None] + jnp.arange(video.span)].reshape(-1, *video.segment_shape)

    def read(self, choices: Any, buffer: FrameBuffer) -> Shaped[Array, "steps n ..."]:
        starts = choices.first_samples
        return self.setup.devices.load_split(
            (*starts.shape, *buffer.videos[0].segment_shape),
            lambda own: buffer.read_segments(starts[:, own]),
        )
