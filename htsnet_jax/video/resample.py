"""Resamples footage of any size and frame rate to the model's size and rate.

There is a sample at each multiple of `footage.gap_s`. It is a cross-fade of the two different
pictures around that time, so the optical flow between two samples is the motion in `gap_s`,
whatever the camera's rate. In a pause of the recording, a sample is invalid, and so is each segment
that includes it.
"""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float, UInt8

from htsnet_jax.config import Footage
from htsnet_jax.messages import log
from htsnet_jax.video.clock import is_pause, true_ranges
from htsnet_jax.video.colour import Colour, colour_of, small_rgb
from htsnet_jax.video.decode import read_frames
from htsnet_jax.video.decode.frame import Frame, HeldPicture
from htsnet_jax.video.faults import Period, PictureCheck
from htsnet_jax.video.repeats import Picked, RepeatFilter
from htsnet_jax.video.sources import Source
from htsnet_jax.video.stabilise import Stabiliser
from htsnet_jax.video.working_frames import BLANK, Size, ignored_pixels, to_working

# As factors on `footage.gap_s`.
_LONGEST_FADE = 2.75
"""Motion is measured between pictures that are at most this far apart."""
_LONGEST_STEP = 1.05
"""The same without `footage.interpolate`."""
_ON_TIME, _NEAR = 0.1, 0.25
"""A picture this close to a sample's time is used as it is; the second applies beside a pause."""

_MAX_INVALID = 128
"""A gap in the recording gives at most this many samples, enough to cut the graphs there."""
_NAMED_FAULTS = 10


@dataclass(frozen=True)
class SampledFrame:
    time_s: float
    pixels: UInt8[np.ndarray, "height width *colour"] | None
    """None if the sample is invalid."""
    jump: bool = False
    """True if the motion since the last sample is unknown: a picture is late, or dark."""
    colour: Colour | None = None
    """If it was asked for. It is renewed only at the middle frames of segments."""

    @property
    def trainable(self) -> bool:
        return self.pixels is not None and not self.jump


class Resampler:
    """Takes a camera's frames one by one, and gives the samples that are then complete."""

    def __init__(
        self, footage: Footage, size: Size, rgb: bool = False, colour: bool = False
    ) -> None:
        """The samples are grey unless `rgb`. With `colour`, each has its colour beside it."""
        self.footage, self.size = footage, size
        self._rgb, self.colour = rgb, colour
        self.input_size: Size = size
        self.progress = 0.0
        self.forgotten = 0
        """The number of frames before those in `times`."""
        self.stalls: list[Period] = []
        self._times: list[float] = []
        self._broken: dict[int, str] = {}
        self._follows_broken = False
        self._longest_s = footage.gap_s * (_LONGEST_FADE if footage.interpolate else _LONGEST_STEP)
        self._repeats = RepeatFilter(footage, self._longest_s)
        self._stabiliser = Stabiliser() if footage.stabilise and not rgb else None
        self.check = PictureCheck(ignored_pixels(footage, size))
        self._before: Frame | None = None
        self._last_step_s = np.inf
        self._converted: list[tuple[float, np.ndarray]] = []
        self._index, self._count = 0, 0
        """The next sample's time in steps of `footage.gap_s`, and the number of samples so far."""
        self._jump = False
        self._colour: Colour | None = None

    @property
    def times(self) -> Float[np.ndarray, " frames"]:
        return np.array(self._times)

    @property
    def readable(self) -> Bool[np.ndarray, " frames"]:
        return ~np.isin(self.forgotten + np.arange(len(self._times)), list(self._broken))

    def forget(self, before_s: float) -> None:
        """Drops what is known about the earlier frames, so that a stream's memory stays flat."""
        count = bisect_left(self._times, before_s)
        self._times, self.forgotten = self._times[count:], self.forgotten + count
        self._broken = {n: fault for n, fault in self._broken.items() if n >= self.forgotten}
        for periods in (self.stalls, self.check.dark, self.check.frozen):
            periods[:] = [period for period in periods if period[1] >= before_s]

    def push(self, frame: Frame) -> Iterator[SampledFrame]:
        self._times.append(frame.time_s)
        self.progress = frame.progress
        if not frame.picture:
            self._broken[self.forgotten + len(self._times) - 1] = frame.fault
            self._follows_broken = True
            return
        for picked in self._repeats.push(frame) if self.footage.interpolate else [Picked(frame)]:
            yield from self._up_to(*picked)

    def pause(self) -> Iterator[SampledFrame]:
        """The recording ends here, or has a break."""
        for picked in self._repeats.flush():
            yield from self._up_to(*picked)
        self._repeats, self._last_step_s = RepeatFilter(self.footage, self._longest_s), 0.0

    def release_decoder(self) -> None:
        """Converts the frames in hand to arrays, so that they can be stored."""

        def held(frame: Frame) -> Frame:
            assert frame.picture
            small = small_rgb(frame.picture, self.footage, self.size)
            return replace(frame, picture=HeldPicture(frame.picture.pixels(self._rgb), small))

        self._before = self._before and held(self._before)
        self._repeats.waiting = [held(frame) for frame in self._repeats.waiting]

    def _up_to(self, frame: Frame, stalled_since: float | None) -> Iterator[SampledFrame]:
        """The samples between the last picture and this one."""
        gap, fades, before = self.footage.gap_s, self.footage.interpolate, self._before or frame
        step = frame.time_s - before.time_s
        linked = 0 < step <= self._longest_s and (fades or not self._follows_broken)
        slow = fades and step > self._longest_s and not is_pause(step, self._last_step_s)
        if stalled := stalled_since is not None:
            self.stalls.append((stalled_since or 0.0, frame.time_s))
        self._index = max(self._index, int(frame.time_s / gap) - _MAX_INVALID)
        while (time_s := self._index * gap) <= frame.time_s + 1e-6:
            # The small bias breaks a tie the same way whatever the rounding of the clock.
            nearest = before if time_s - before.time_s < frame.time_s - time_s + 1e-6 else frame
            off, pixels = abs(nearest.time_s - time_s) / gap, None
            if linked and fades and off > _ON_TIME + 1e-6 and not self._rgb:
                pixels = self._fade(before, frame, (time_s - before.time_s) / step)
            elif linked or slow or off <= _NEAR:
                pixels = self._working(nearest)
            dark = fades and self.check.in_darkness
            jump = self._jump or slow or stalled or dark
            yield SampledFrame(time_s, pixels, jump, self._colour_at(nearest))
            self._index, self._count, self._jump = self._index + 1, self._count + 1, dark
        self._jump |= stalled and (self._index - 1) * gap < frame.time_s - 1e-6
        self._before, self._follows_broken = frame, False
        self._last_step_s = step or self._last_step_s

    def _colour_at(self, frame: Frame) -> Colour | None:
        middle = (self._count - self.footage.frames // 2) % self.footage.stride == 0
        if self.colour and (middle or self._colour is None):
            assert frame.picture
            self._colour = colour_of(frame.picture, self.footage, self.size)
        return self._colour

    def _fade(self, first: Frame, second: Frame, share: float) -> np.ndarray:
        start, end = self._working(first).astype(np.float32), self._working(second)
        return (start + np.float32(share) * (end - start) + 0.5).astype(np.uint8)

    def _working(self, frame: Frame) -> np.ndarray:
        """The frame at the working size, and steady. Each is converted once, in order."""
        for time_s, pixels in self._converted:
            if time_s == frame.time_s:
                return pixels
        assert frame.picture
        picture = frame.picture.pixels(self._rgb)
        self.input_size = picture.shape[0], picture.shape[1]
        pixels = to_working(picture, self.footage, self.size)
        self.check.push(frame.time_s, pixels[..., 0] if self._rgb else pixels)
        if self._stabiliser:
            pixels = self._stabiliser(pixels, frame.time_s)
            if self.footage.ignore:
                pixels = np.where(ignored_pixels(self.footage, self.size), BLANK, pixels)
        self._converted = [*self._converted[-1:], (frame.time_s, pixels)]
        return pixels

    def warn_of_broken_frames(self, path: Path, first: int = 0) -> None:
        """`first` is the number of frames before that file's."""
        ranges = true_ranges(~self.readable[first - self.forgotten :]).tolist()
        for start, stop in ranges[:_NAMED_FAULTS]:
            which = f"frame {stop} is" if stop == start + 1 else f"frames {start + 1}-{stop} are"
            log.warning(f"{path}: {which} {self._broken[first + start]}, and not examined.")
        if rest := sum(stop - start for start, stop in ranges[_NAMED_FAULTS:]):
            log.warning(f"{path}: {rest} more frames are broken.")


class FrameSampler(Resampler):
    """Iterates over one video's samples, each time from the start."""

    def __init__(
        self, source: Source, footage: Footage, size: Size, rgb: bool = False, colour: bool = False
    ) -> None:
        super().__init__(footage, size, rgb, colour)
        self.source = source

    def __iter__(self) -> Iterator[SampledFrame]:
        super().__init__(self.footage, self.size, self._rgb, self.colour)
        for frame in read_frames(self.source):
            yield from self.push(frame)
        yield from self.pause()
        self.warn_of_broken_frames(self.source.path)
