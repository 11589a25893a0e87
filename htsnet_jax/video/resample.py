"""Resamples footage of any size and frame rate to the model's size and rate.

There is a sample at each multiple of `footage.gap_s`. It is a cross-fade of the two different
pictures around that time, so the optical flow between two samples is the motion in `gap_s`,
whatever the camera's rate. In a pause of the recording, a sample is invalid, and so is each segment
that includes it.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from jaxtyping import Bool, Float, UInt8

from htsnet_jax.config import Footage
from htsnet_jax.messages import log
from htsnet_jax.video.clock import is_pause, true_ranges
from htsnet_jax.video.colour import Colour, colour_of
from htsnet_jax.video.decode import read_frames
from htsnet_jax.video.decode.frame import Frame
from htsnet_jax.video.faults import Period, PictureCheck
from htsnet_jax.video.repeats import Picked, without_repeats
from htsnet_jax.video.sources import Source
from htsnet_jax.video.stabilise import Stabiliser
from htsnet_jax.video.working_frames import BLANK, Size, ignored_pixels, part_in_use, to_working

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
_CHECKED_PIXELS = 4096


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


class FrameSampler:
    """Iterates once over a video's sampled frames. Afterwards it knows about every frame."""

    def __init__(
        self,
        source: Source,
        footage: Footage,
        size: Size,
        rgb: bool = False,
        frames: Iterable[Frame] | None = None,
        colour: bool = False,
    ) -> None:
        """The samples are grey unless `rgb`. A live stream gives its own `frames`.

        With `colour`, each grey sample has its colour beside it.
        """
        self._frames = frames
        self.forgotten = 0
        """The number of frames before those in `times`."""
        self.source, self.footage, self.size = source, footage, size
        self._rgb, self.colour = rgb, colour
        self.input_size: Size = size
        self.progress = 0.0
        self.check = PictureCheck()
        self.stalls: list[Period] = []
        self._times: list[float] = []
        self._broken: dict[int, str] = {}
        self._last_broken = 0
        self._stabiliser = Stabiliser() if footage.stabilise and not rgb else None
        self._ignored = ignored_pixels(footage, size)
        watched = np.flatnonzero(~self._ignored | self._ignored.all())
        self._watched = watched[:: len(watched) // _CHECKED_PIXELS | 1] * (3 if rgb else 1)
        self._converted: list[tuple[Frame, np.ndarray]] = []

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

    def __iter__(self) -> Iterator[SampledFrame]:
        footage, colour = self.footage, None
        for number, (sample, nearest) in enumerate(self._samples()):
            middle = (number - footage.frames // 2) % footage.stride == 0
            if self.colour and (middle or colour is None):
                assert nearest.picture
                colour = colour_of(nearest.picture, footage, self.size)
            yield replace(sample, colour=colour) if self.colour else sample

    def _samples(self) -> Iterator[tuple[SampledFrame, Frame]]:
        """Each sample, and the frame that is nearest to it."""
        gap, fades = self.footage.gap_s, self.footage.interpolate
        longest = gap * (_LONGEST_FADE if fades else _LONGEST_STEP)
        frames, watched = self._readable_frames(), partial(part_in_use, footage=self.footage)
        pictures = without_repeats(frames, longest, watched) if fades else map(Picked, frames)
        index, broken, last_step, jump = 0, 0, np.inf, False
        before: Frame | None = None
        for frame, stalled_since in pictures:
            before = before or frame
            step = frame.time_s - before.time_s
            linked = 0 < step <= longest and (fades or self._last_broken == broken)
            slow = fades and step > longest and not is_pause(step, last_step)
            if stalled := stalled_since is not None:
                self.stalls.append((stalled_since or 0.0, frame.time_s))
            index = max(index, int(frame.time_s / gap) - _MAX_INVALID)
            while (time_s := index * gap) <= frame.time_s + 1e-6:
                # The small bias breaks a tie the same way whatever the rounding of the clock.
                nearest = before if time_s - before.time_s < frame.time_s - time_s + 1e-6 else frame
                off, pixels = abs(nearest.time_s - time_s) / gap, None
                if linked and fades and off > _ON_TIME + 1e-6 and not self._rgb:
                    pixels = self._fade(before, frame, (time_s - before.time_s) / step)
                elif linked or slow or off <= _NEAR:
                    pixels = self._working(nearest)
                dark = fades and self.check.in_darkness
                yield SampledFrame(time_s, pixels, jump or slow or stalled or dark), nearest
                index, jump = index + 1, dark
            jump |= stalled and (index - 1) * gap < frame.time_s - 1e-6
            before, broken, last_step = frame, self._last_broken, step or last_step
        self.check.flush()
        if not self._frames:
            self._warn_of_broken_frames()

    def _readable_frames(self) -> Iterator[Frame]:
        for number, frame in enumerate(self._frames or read_frames(self.source)):
            self._times.append(frame.time_s)
            self.progress = frame.progress
            if frame.picture:
                yield frame
            else:
                self._broken[number], self._last_broken = frame.fault, number + 1

    def _fade(self, first: Frame, second: Frame, share: float) -> np.ndarray:
        start, end = self._working(first).astype(np.float32), self._working(second)
        return (start + np.float32(share) * (end - start) + 0.5).astype(np.uint8)

    def _working(self, frame: Frame) -> np.ndarray:
        """The frame at the working size, and steady. Each is converted once, in order."""
        for known, pixels in self._converted:
            if known is frame:
                return pixels
        assert frame.picture
        picture = frame.picture.pixels(self._rgb)
        self.input_size = picture.shape[0], picture.shape[1]
        pixels = to_working(picture, self.footage, self.size)
        self.check.push(frame.time_s, pixels.take(self._watched))
        if self._stabiliser:
            pixels = self._stabiliser(pixels, frame.time_s)
            pixels = np.where(self._ignored, BLANK, pixels) if self.footage.ignore else pixels
        self._converted = [*self._converted[-1:], (frame, pixels)]
        return pixels

    def _warn_of_broken_frames(self) -> None:
        path, ranges = self.source.path, true_ranges(~self.readable).tolist()
        for start, stop in ranges[:_NAMED_FAULTS]:
            which = f"frame {stop} is" if stop == start + 1 else f"frames {start + 1}-{stop} are"
            log.warning(f"{path}: {which} {self._broken[start]}, and not examined.")
        if rest := sum(stop - start for start, stop in ranges[_NAMED_FAULTS:]):
            log.warning(f"{path}: {rest} more frames are broken.")
