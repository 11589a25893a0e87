"""The frame buffer: all cached videos' samples, numbered as one array of a fixed shape."""

from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter

import numpy as np
from jaxtyping import Bool, Int, Shaped, UInt8

from htsnet_jax.training.data.cache import CachedVideo

_ALIGNMENT = 64
"""On a CPU, JAX takes an array that starts at a multiple of this many bytes without copying it."""


class FrameBuffer:
    """Loads the whole array, or reads parts of it from the cache."""

    def __init__(self, videos: Sequence[CachedVideo]) -> None:
        self.videos = videos
        self.offsets = np.cumsum([0, *(video.stored for video in videos)])
        """The number of each video's first sample, and then the total."""

    @property
    def nbytes(self) -> int:
        return int(self.offsets[-1]) * self.videos[0].sample_bytes

    def load(self) -> Shaped[np.ndarray, "samples height width"]:
        array = np.empty((self.offsets[-1], *self.videos[0].shape), self.videos[0].dtype)
        for video, start in zip(self.videos, self.offsets, strict=False):
            with video.file.open("rb") as file:
                file.readinto(array[start : start + video.stored].data)
        return array

    def read_segments(self, starts: Int[np.ndarray, "*n"]) -> Shaped[np.ndarray, "..."]:
        first = self.videos[0]
        located = zip(*self._locate(starts), strict=True)
        found = [self.videos[video].read(start, start + first.span) for video, start in located]
        return np.stack(found).reshape(*starts.shape, *first.segment_shape)

    def read_patches(
        self,
        frames: Int[np.ndarray, "*n"],
        corners: Int[np.ndarray, "*n 2"],
        side: int,
        wanted: Bool[np.ndarray, "*n"],
    ) -> UInt8[np.ndarray, "*n side side"]:
        """Squares of frames, blank where they are not wanted.

        It uses plain reads, since mapped pages would count towards the process's memory.
        """
        height, width = self.videos[0].shape
        (videos, own), (top, left) = self._locate(frames), corners.reshape(-1, 2).T
        starts = (own * height + top) * width + left
        patches = _aligned_zeros(len(own) * side * side).reshape(-1, side, side)
        band = np.empty((side, width), np.uint8)
        into, patch = band.ravel()[: band.size - width + side].data, band[:, :side]
        order = np.flatnonzero(wanted)
        order = order[np.argsort(videos[order], kind="stable")]
        reads = zip(videos[order].tolist(), order.tolist(), starts[order].tolist(), strict=True)
        for video, group in groupby(reads, itemgetter(0)):
            with self.videos[video].file.open("rb", buffering=0) as file:
                for _, i, start in group:
                    file.seek(start)
                    file.readinto(into)
                    patches[i] = patch
        return patches.reshape(*frames.shape, side, side)

    def _locate(self, samples: Int[np.ndarray, "..."]) -> tuple[np.ndarray, np.ndarray]:
        """Each sample's video, and its number within that video."""
        video = np.searchsorted(self.offsets, samples.ravel(), "right") - 1
        return video, samples.ravel() - self.offsets[video]


def _aligned_zeros(size: int) -> np.ndarray:
    spare = np.zeros(size + _ALIGNMENT, np.uint8)
    return spare[-spare.ctypes.data % _ALIGNMENT :][:size]
