"""Reads any source as the segments that a model takes, and maps those back to its frames."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator

import numpy as np
from jaxtyping import Float, Int

from htsnet_jax.config import Footage
from htsnet_jax.messages import log
from htsnet_jax.video.camera import CameraCheck, Signatures, check_scale
from htsnet_jax.video.clock import true_ranges, unbroken_ranges
from htsnet_jax.video.decode.frame import Frame
from htsnet_jax.video.faults import DARK, FROZEN, NOT_EXAMINED, Fault, faults_of, frames_in
from htsnet_jax.video.features import read_features, row_edges
from htsnet_jax.video.input_spec import InputSpec
from htsnet_jax.video.resample import FrameSampler
from htsnet_jax.video.segments import Segment, segments_of
from htsnet_jax.video.sources import Source
from htsnet_jax.video.working_frames import crop_box


class VideoReader:
    """Iterates once over a video's segments. Its properties cover what has been read."""

    def __init__(
        self,
        source: Source,
        spec: InputSpec,
        footage: Footage,
        backgrounds: Signatures | None,
        frames: Iterable[Frame] | None = None,
    ) -> None:
        self._sampler = FrameSampler(source, footage, spec.size, spec.rgb, frames, spec.colour)
        self._camera = None if backgrounds is None else CameraCheck(source.path, backgrounds)
        self._examined: list[float] = []
        """The times of the segments in which motion could be measured."""

    def __iter__(self) -> Iterator[Segment]:
        footage = self._sampler.footage
        for segment in segments_of(self._sampler, footage):
            yield segment
            if segment.values is not None and segment.shows_motion:
                self._examined.append(segment.time_s)
            if self._camera:
                self._camera.push(segment)
        if self._camera:
            self._camera.flush()
        if len(self.times) and self.times[-1] + 1e-6 < (footage.frames - 1) * footage.gap_s:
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
    def progress(self) -> float:
        """The share of the video that has been read."""
        return self._sampler.progress

    @property
    def has_picture(self) -> bool:
        return bool(self._sampler.readable.any())

    @property
    def forgotten(self) -> int:
        """The number of frames before those in `times`."""
        return self._sampler.forgotten

    def forget(self, before_s: float, at_least_s: float) -> None:
        """Drops what is known about earlier frames, but keeps a possible freeze if it may."""
        since = self._sampler.check.still_since
        before_s = max(at_least_s, before_s if since is None else min(before_s, since))
        self._sampler.forget(before_s)
        del self._examined[: bisect_left(self._examined, before_s - self._reach)]

    @property
    def unbroken(self) -> Int[np.ndarray, "ranges 2"]:
        """The ranges of frames in which events can lie: between gaps, and away from darkness."""
        reach, periods = self._reach, self._sampler.check.dark_so_far
        lit = ~frames_in(self.times, ((start - reach, end + reach) for start, end in periods))
        return np.concatenate([a + true_ranges(lit[a:b]) for a, b in self._between_gaps])

    @property
    def _between_gaps(self) -> Int[np.ndarray, "ranges 2"]:
        return unbroken_ranges(self.times, self._sampler.readable)

    @property
    def _reach(self) -> float:
        """How far a frame can be from its segment's middle: most at the end of a video."""
        footage = self._sampler.footage
        return footage.frames // 2 * footage.gap_s + footage.segment_period_s

    def faults(self) -> list[Fault]:
        """A gap in the recording is listed with the frames on either side of it."""
        sampler, times = self._sampler, self.times
        footage, check, reach = sampler.footage, sampler.check, self._reach
        examined = frames_in(times, ((time - reach, time + reach) for time in self._examined))
        dark, frozen = (
            frames_in(times, p, footage.gap_s / 2) for p in (check.dark_so_far, check.frozen)
        )
        stalled = frames_in(times, sampler.stalls)
        # A freeze or a blackout is a stall too, which may reach a little further.
        explained = frozen | dark
        for start, stop in true_ranges(stalled):
            stalled[start:stop] = explained[start:stop].mean() < 0.5
        skipped = (~examined | stalled) & ~dark | ~sampler.readable
        for stop, start in self._between_gaps.ravel()[1:-1].reshape(-1, 2):
            skipped[stop - 1 : start + 1] = True
        flags = {NOT_EXAMINED: skipped, FROZEN: frozen & ~dark & ~skipped, DARK: dark & ~skipped}
        return faults_of(sampler.source.name, times, flags)

    def to_input_pixels(self, points: Float[np.ndarray, "n 2"]) -> Int[np.ndarray, "n 2"]:
        """Converts (y, x) in working pixels to (x, y) in the video's own."""
        sampler = self._sampler
        left, top, right, bottom = crop_box(sampler.footage, sampler.input_size)
        zoom = np.array([right - left, bottom - top]) / sampler.size[::-1]
        return (points[:, ::-1] * zoom + (left, top)).astype(int)


class FeatureReader:
    """Iterates over a feature file's rows as segments, whose times count frames."""

    progress, unbroken = 0.0, None

    def __init__(self, source: Source, spec: InputSpec, known: Signatures | None) -> None:
        rows = read_features(source)
        spec.check_features(source, rows.shape)
        self._rows = np.broadcast_to(rows, (len(rows), *spec.segment_shape))
        self.other_camera = None if known is None else check_scale(source.path, rows, known)
        self._edges = row_edges(source, len(self._rows), source.frames_per_row)
        self.clock = np.arange(round(self._edges[-1]), dtype=float)
        self.times = self.clock / (source.fps or np.nan)

    def __iter__(self) -> Iterator[Segment]:
        return map(Segment, (self._edges[:-1] + self._edges[1:] - 1) / 2, self._rows)

    def faults(self) -> list[Fault]:
        return []


def open_reader(
    source: Source, spec: InputSpec, footage: Footage, backgrounds: Signatures | None = None
) -> VideoReader | FeatureReader:
    """With `backgrounds`, a video that matches none of them draws a warning."""
    spec.check_source(source)
    if spec.is_video:
        return VideoReader(source, spec, footage, backgrounds)
    return FeatureReader(source, spec, backgrounds)
