"""Reads any source as the segments that a model takes, and maps those back to its frames."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float, Int

from htsnet_jax.config import Footage
from htsnet_jax.console import log
from htsnet_jax.video.camera import CameraCheck, Signatures
from htsnet_jax.video.features import read_features, row_edges
from htsnet_jax.video.input_spec import InputSpec
from htsnet_jax.video.resample import FrameSampler, crop_box
from htsnet_jax.video.segments import Segment, segments_of
from htsnet_jax.video.sources import Source


class VideoReader:
    """Iterates once over a video's segments. Its properties are known afterwards."""

    def __init__(
        self, source: Source, spec: InputSpec, footage: Footage, backgrounds: Signatures | None
    ) -> None:
        self._sampler = FrameSampler(source, footage, spec.size, spec.colour)
        self._camera = None if backgrounds is None else CameraCheck(source.path, backgrounds)

    def __iter__(self) -> Iterator[Segment]:
        footage = self._sampler.footage
        for segment in segments_of(self._sampler, footage):
            yield segment
            if self._camera:
                self._camera.push(segment)
        if self._camera:
            self._camera.flush()
        if self.times[-1] + 1e-6 < (footage.frames - 1) * footage.gap_s:
            path = self._sampler.source.path
            log.warning(f"{path} is shorter than a segment, so its motion is underestimated.")

    @property
    def times(self) -> Float[np.ndarray, " frames"]:
        """Each frame's time in seconds."""
        return self._sampler.times

    clock = times
    """Each frame's time in the unit of the segments' times."""

    @property
    def other_camera(self) -> str | None:
        return self._camera.warning if self._camera else None

    @property
    def broken(self) -> int:
        return len(self._sampler.broken)

    def to_input_pixels(self, points: Float[np.ndarray, "n 2"]) -> Int[np.ndarray, "n 2"]:
        """Converts (y, x) in working pixels to (x, y) in the video's own."""
        sampler = self._sampler
        left, top, right, bottom = crop_box(sampler.footage, sampler.input_size)
        zoom = np.array([right - left, bottom - top]) / sampler.size[::-1]
        return (points[:, ::-1] * zoom + (left, top)).astype(int)


class FeatureReader:
    """Iterates over a feature file's rows as segments, whose times count frames."""

    other_camera, broken = None, 0

    def __init__(self, source: Source, spec: InputSpec) -> None:
        self._rows = read_features(source)
        spec.check_features(source, self._rows.shape)
        self._edges = row_edges(source, len(self._rows), source.frames_per_row)
        self.clock = np.arange(round(self._edges[-1]), dtype=float)
        self.times = self.clock / (source.fps or np.nan)

    def __iter__(self) -> Iterator[Segment]:
        return map(Segment, (self._edges[:-1] + self._edges[1:] - 1) / 2, self._rows)


def open_reader(
    source: Source, spec: InputSpec, footage: Footage, backgrounds: Signatures | None = None
) -> VideoReader | FeatureReader:
    """With `backgrounds`, a video that matches none of them draws a warning."""
    spec.check_source(source)
    if spec.is_video:
        return VideoReader(source, spec, footage, backgrounds)
    return FeatureReader(source, spec)
