"""The frame buffer: all cached videos' samples, numbered as one array of a fixed shape."""

import math
from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter

import jax
import numpy as np
from jaxtyping import Array, Bool, Int, Shaped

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

    def read_patches(
        self,
        frames: Int[np.ndarray, "*n"],
        corners: Int[np.ndarray, "*n 2"],
        wanted: Bool[np.ndarray, "*n"],
        size: tuple[int, int],
    ) -> Shaped[np.ndarray, "*n h w"]:
        """Rectangles of samples, blank where they are not wanted.

        It uses plain reads, since mapped pages would count towards the process's memory.
        """
        (height, width), dtype = self.videos[0].shape, self.videos[0].dtype
        videos = np.searchsorted(self.offsets, frames.ravel(), "right") - 1
        own, (top, left) = frames.ravel() - self.offsets[videos], corners.reshape(-1, 2).T
        starts = ((own * height + top) * width + left) * dtype.itemsize
        patches = _aligned_zeros(len(own) * math.prod(size) * dtype.itemsize)
        patches = patches.view(dtype).reshape(-1, *size)
        # One read covers a patch's rows, and all that lies between them.
        band = np.empty((size[0], width), dtype)
        into, patch = band.ravel()[: band.size - width + size[1]].data, band[:, : size[1]]
        order = np.flatnonzero(wanted)
        order = order[np.argsort(videos[order], kind="stable")]
        reads = zip(videos[order].tolist(), order.tolist(), starts[order].tolist(), strict=True)
        for video, group in groupby(reads, itemgetter(0)):
            with self.videos[video].file.open("rb", buffering=0) as file:
                for _, i, start in group:
                    file.seek(start)
                    file.readinto(into)
                    patches[i] = patch
        return patches.reshape(*frames.shape, *size)


def gather_patches(
    buffer: Shaped[Array, "samples height width"],
    frames: Int[Array, "n patches"],
    corners: Int[Array, "n patches 2"],
    size: tuple[int, int],
) -> Shaped[Array, "n patches h w"]:
    """The same rectangles from the loaded array, inside jit."""

    def patch(frame: Array, corner: Array) -> Array:
        return jax.lax.dynamic_slice(buffer, (frame, corner[0], corner[1]), (1, *size))[0]

    return jax.vmap(jax.vmap(patch))(frames, corners)


def _aligned_zeros(size: int) -> np.ndarray:
    spare = np.zeros(size + _ALIGNMENT, np.uint8)
    return spare[-spare.ctypes.data % _ALIGNMENT :][:size]
