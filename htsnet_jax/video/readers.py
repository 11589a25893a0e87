"""Reads any source as the segments that a model takes, and maps those back to its frames."""

import math
from bisect import bisect_left
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice

import numpy as np
from jaxtyping import Bool, Float, Int

from htsnet_jax.config import Footage
from htsnet_jax.messages import UserError
from htsnet_jax.video.camera import CameraCheck, Signatures, check_scale
from htsnet_jax.video.clock import (
    MAX_SLOW_STEP_S,
    MIN_GAP_S,
    recorded_seconds,
    true_ranges,
    unbroken_ranges,
)
from htsnet_jax.video.decode import read_frames
from htsnet_jax.video.decode.containers import read_header
from htsnet_jax.video.decode.frame import Frame
from htsnet_jax.video.faults import (
    DARK,
    FROZEN,
    MOVED,
    NO_PICTURE,
    NOT_EXAMINED,
    Fault,
    Period,
    faults_of,
    frames_in,
)
from htsnet_jax.video.features import read_features, row_edges
from htsnet_jax.video.input_spec import InputSpec
from htsnet_jax.video.recorder import FOLLOWS_WITHIN_S, NAME_RESOLUTION_S
from htsnet_jax.video.repeats import frames_are_lost, glance_at
from htsnet_jax.video.resample import Resampler
from htsnet_jax.video.segments import Segment, Segmenter
from htsnet_jax.video.sources import Source
from htsnet_jax.video.working_frames import crop_box

_JOIN_FRAMES = 5
"""This many frames on either side of a join tell whether any are lost there."""
_FALSE_PICTURE_REACH_S = 3.0
"""A frozen picture or a card looks like a change that stays, which raises the scores this far."""


class VideoReader:
    """Reads a camera's footage as one timeline. Its properties cover what is not forgotten.

    Call `read` with each file, or `segments` with a stream's frames, and `flush` at the end.
    """

    def __init__(self, spec: InputSpec, footage: Footage, backgrounds: Signatures | None) -> None:
        self._spec, self._footage = spec, footage
        self._sampler = Resampler(footage, spec.size, spec.rgb, spec.colour)
        self._segmenter = Segmenter(footage)
        self._camera = None
        if backgrounds is not None:
            self._camera = CameraCheck(backgrounds, footage.frames // 2 * footage.gap_s)
        self._examined: list[float] = []
        """The times of the segments in which motion could be measured."""
        self.start_s = self.end_s = 0.0
        """When the latest file begins and ends."""
        self._period_s = footage.gap_s
        self._joins: list[float] = []
        self._last_glances: list[np.ndarray] = []

    def read(self, source: Source, gap_s: float = 0.0) -> Iterator[Segment]:
        """`gap_s` is the time since the end of the file before, going by their names."""
        self._spec.check_source(source)
        first, frames = self.forgotten + len(self.times), read_frames(source)
        opening = list(islice(frames, _JOIN_FRAMES))
        if first:
            yield from self._join(opening, gap_s)
        closing: deque[Frame] = deque(maxlen=_JOIN_FRAMES)
        for frame in chain(opening, frames):
            closing.append(frame)
            yield from self.segments([replace(frame, time_s=self.start_s + frame.time_s)])
        if not self._sampler.readable[first - self.forgotten :].any():
            raise UserError(f"{source.path} has no frame that can be read.")
        times = self.times[first - self.forgotten :]
        if len(times) > 1:
            self._period_s = recorded_seconds(times) / len(times)
        else:
            self._period_s = read_header(source).seconds or self._period_s
        self.end_s, self._last_glances = float(times[-1] + self._period_s), self._glances(closing)
        self._sampler.warn_of_broken_frames(source.path, first)
        self._sampler.release_decoder()

    def segments(self, frames: Iterable[Frame]) -> Iterator[Segment]:
        for frame in frames:
            yield from self._checked(self._segmenter.extend(self._sampler.push(frame)))

    def flush(self) -> Iterator[Segment]:
        yield from self._checked(self._segmenter.extend(self._sampler.pause()))
        yield from self._checked(self._segmenter.flush())
        self._sampler.check.flush()
        if self._camera:
            self._camera.flush()

    def _join(self, opening: list[Frame], gap_s: float) -> Iterator[Segment]:
        """Places the next file. If frames may be lost before it, no segment spans the join."""
        self.start_s = self.end_s
        exact = abs(gap_s) < NAME_RESOLUTION_S - 1e-6
        if exact and not frames_are_lost(self._last_glances, self._glances(opening)):
            return
        yield from self._checked(self._segmenter.extend(self._sampler.pause()))
        if gap_s > FOLLOWS_WITHIN_S:
            self._sampler.check.flush()
        start_s = self.end_s + (gap_s if gap_s > FOLLOWS_WITHIN_S else NAME_RESOLUTION_S)
        self.start_s = math.ceil(start_s / self._footage.gap_s - 1e-6) * self._footage.gap_s
        self._joins.append(self.start_s)

    def _glances(self, frames: Iterable[Frame]) -> list[np.ndarray]:
        return [glance_at(frame, self._footage) for frame in frames if frame.picture]

    def _checked(self, segments: Iterable[Segment]) -> Iterator[Segment]:
        for segment in segments:
            if segment.values is not None and segment.shows_motion:
                self._examined.append(segment.time_s)
            if self._camera:
                self._camera.push(segment)
            yield segment

    @property
    def times(self) -> Float[np.ndarray, " frames"]:
        """Each frame's time in seconds."""
        return self._sampler.times

    clock = times
    """Each frame's time in the unit of the segments' times."""

    @property
    def other_camera(self) -> str | None:
        """The warning for footage with a `moved` fault."""
        return self._camera.warning if self._camera else None

    @property
    def progress(self) -> float:
        """The share of the latest file that has been read."""
        return self._sampler.progress

    @property
    def has_picture(self) -> bool:
        return bool(self._sampler.readable.any())

    @property
    def forgotten(self) -> int:
        """The number of frames before those in `times`."""
        return self._sampler.forgotten

    @property
    def settled_s(self) -> float:
        """No later footage can change the faults before this time."""
        doubts = [self._sampler.check.in_doubt_since - _FALSE_PICTURE_REACH_S]
        if self._camera:
            doubts.append(self._camera.in_doubt_since)
        return min(float(self.times[-1]) - MAX_SLOW_STEP_S, *doubts)

    def forget(self, before_s: float) -> None:
        """Drops what is known about earlier frames, so that memory stays flat."""
        self._sampler.forget(before_s)
        for times in (self._examined, self._joins):
            del times[: bisect_left(times, before_s - self._reach)]
        for periods in (self._camera.cards, self._camera.moved) if self._camera else ():
            periods[:] = [period for period in periods if period[1] >= before_s]

    def unbroken(self, while_frozen: bool) -> Int[np.ndarray, "ranges 2"]:
        """The ranges of frames in which events can lie: between gaps, and with a true picture."""
        check = self._sampler.check
        blind = self._near(check.dark_so_far, self._reach)
        frozen = [] if while_frozen else check.frozen_so_far
        blind |= self._near(frozen + self._cards, _FALSE_PICTURE_REACH_S)
        return np.concatenate([a + true_ranges(~blind[a:b]) for a, b in self._between_gaps])

    def _near(self, periods: Iterable[Period], reach_s: float) -> Bool[np.ndarray, " frames"]:
        return frames_in(self.times, ((start - reach_s, end + reach_s) for start, end in periods))

    @property
    def _cards(self) -> list[Period]:
        return self._camera.cards if self._camera else []

    @property
    def _between_gaps(self) -> Int[np.ndarray, "ranges 2"]:
        return unbroken_ranges(self.times, self._sampler.readable)

    @property
    def _reach(self) -> float:
        """How far a frame can be from its segment's middle: most at the end of a video."""
        return self._footage.frames // 2 * self._footage.gap_s + self._footage.segment_period_s

    def faults(self, name: str) -> list[Fault]:
        """A gap within a file or a stream is listed with the frames on either side of it."""
        sampler, times, slack_s = self._sampler, self.times, self._footage.gap_s / 2
        card = self._near(self._cards, self._footage.segment_period_s)
        dark = frames_in(times, sampler.check.dark_so_far, slack_s) & ~card
        frozen = frames_in(times, sampler.check.frozen_so_far, slack_s) & ~dark & ~card
        # A freeze or a blackout is a stall too, which may reach a little further.
        stalled, explained = frames_in(times, sampler.stalls), frozen | dark | card
        for start, stop in true_ranges(stalled):
            stalled[start:stop] = explained[start:stop].mean() < 0.5
        examined = self._near(((time, time) for time in self._examined), self._reach)
        skipped = (~examined | stalled) & ~dark & ~card | ~sampler.readable
        for after in np.flatnonzero(np.diff(times) > MIN_GAP_S) + 1:
            if times[after] not in self._joins and not (dark[after] and dark[after - 1]):
                skipped[after - 1 : after + 1] = True
        for stop, start in self._between_gaps.ravel()[1:-1].reshape(-1, 2):
            if start > stop:  # Broken frames make this gap.
                skipped[stop - 1 : start + 1] = True
        moved = frames_in(times, self._camera.moved_so_far if self._camera else ()) & ~explained
        flags = {FROZEN: frozen, DARK: dark, NO_PICTURE: card, MOVED: moved}
        flags = {NOT_EXAMINED: skipped} | {kind: own & ~skipped for kind, own in flags.items()}
        return faults_of(name, times, flags)

    def to_input_pixels(self, points: Float[np.ndarray, "n 2"]) -> Int[np.ndarray, "n 2"]:
        """Converts (y, x) in working pixels to (x, y) in the video's own."""
        left, top, right, bottom = crop_box(self._footage, self._sampler.input_size)
        zoom = np.array([right - left, bottom - top]) / self._sampler.size[::-1]
        return (points[:, ::-1] * zoom + (left, top)).astype(int)


class FeatureReader:
    """Reads one feature file's rows as segments, whose times count frames."""

    progress = start_s = 0.0
    forgotten = 0

    def __init__(self, spec: InputSpec, known: Signatures | None) -> None:
        self._spec, self._known = spec, known
        self.other_camera: str | None = None
        self.clock = self.times = np.zeros(0)

    def read(self, source: Source, gap_s: float = 0.0) -> Iterator[Segment]:
        self._spec.check_source(source)
        rows = read_features(source)
        self._spec.check_features(source, rows.shape)
        if self._known is not None:
            self.other_camera = check_scale(rows, self._known)
        edges = row_edges(source, len(rows), source.frames_per_row)
        self.clock = np.arange(round(edges[-1]), dtype=float)
        self.times = self.clock / (source.fps or np.nan)
        rows = np.broadcast_to(rows, (len(rows), *self._spec.segment_shape))
        return map(Segment, (edges[:-1] + edges[1:] - 1) / 2, rows)

    def flush(self) -> Iterator[Segment]:
        return iter(())

    def faults(self, name: str) -> list[Fault]:
        return []

    def unbroken(self, while_frozen: bool) -> None:
        """Events can lie in all frames."""


Reader = VideoReader | FeatureReader


def reader_for(spec: InputSpec, footage: Footage, backgrounds: Signatures | None = None) -> Reader:
    """With `backgrounds`, footage that matches none of them is noticed."""
    if spec.is_video:
        return VideoReader(spec, footage, backgrounds)
    return FeatureReader(spec, backgrounds)


def whole_video(reader: Reader, source: Source) -> Iterator[Segment]:
    """The segments of a video by itself."""
    yield from reader.read(source)
    yield from reader.flush()
