"""Resamples footage of any size and frame rate to the model's size and rate.

One frame is sampled for each multiple of `footage.gap_s`: the nearest, scaled to the working size.
If no intact frame is near enough, the sample is invalid, and so is each segment that includes it.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image

from htsnet_jax.config import Footage
from htsnet_jax.console import log
from htsnet_jax.errors import UserError
from htsnet_jax.video.decode import (
    MAX_BROKEN,
    Frame,
    LazyPicture,
    Picture,
    frame_size,
    read_frames,
    too_broken,
)
from htsnet_jax.video.sources import Source

Size = tuple[int, int]
"""Height and width, in pixels."""

_TOLERANCE = 1.05
"""Frames may be this factor further apart than `footage.gap_s`."""
_MAX_INVALID = 128
"""A gap in the recording gives at most this many samples, enough to cut the graphs there."""
_RATE_SAMPLE = 200
"""The frame rate is first checked after this many frames."""
_NAMED_FAULTS = 10
_BLANK = 128
"""The grey level of an ignored area."""


@dataclass(frozen=True)
class SampledFrame:
    time_s: float
    pixels: UInt8[np.ndarray, "height width *colour"] | None
    """None if the sample is invalid."""
    original: LazyPicture | None = None


def crop_box(footage: Footage, size: Size) -> tuple[float, float, float, float]:
    """Left, top, right and bottom of the part in use, in pixels of a frame of that size."""
    left, top, right, bottom = footage.crop
    return left * size[1], top * size[0], right * size[1], bottom * size[0]


def working_size(source: Source, footage: Footage) -> Size:
    """The size at which a run trained on this video sees all footage."""
    left, top, right, bottom = crop_box(footage, frame_size(source))
    scale = min(1, footage.max_rows / (bottom - top))
    return round((bottom - top) * scale), round((right - left) * scale)


def to_working(picture: Picture, footage: Footage, size: Size) -> np.ndarray:
    """Blanks the ignored areas, crops and scales."""
    rows, columns = picture.shape[:2]
    if footage.ignore:
        picture = picture.copy()
        for left, top, right, bottom in footage.ignore:
            ys = slice(int(top * rows), int(np.ceil(bottom * rows)))
            picture[ys, int(left * columns) : int(np.ceil(right * columns))] = _BLANK
    box = crop_box(footage, (rows, columns))
    if box == (0, 0, size[1], size[0]) and (rows, columns) == size:
        return picture
    image = Image.fromarray(picture)
    return np.asarray(image.resize(size[::-1], Image.Resampling.LANCZOS, box, reducing_gap=2))


class FrameSampler:
    """Iterates once over a video's sampled frames. Afterwards it knows the time of every frame."""

    def __init__(self, source: Source, footage: Footage, size: Size, colour: bool = False) -> None:
        self.source, self.footage, self.size = source, footage, size
        self.colour = colour
        self.input_size: Size = size
        self._times: list[float] = []
        self.broken: list[Frame] = []

    @property
    def times(self) -> Float[np.ndarray, " frames"]:
        return np.sort(self._times)

    def __iter__(self) -> Iterator[SampledFrame]:
        gap, index = self.footage.gap_s, 0
        before: Frame | None = None
        unbroken = True
        for frame in read_frames(self.source):
            self._times.append(frame.time_s)
            if len(self._times) == _RATE_SAMPLE:
                self._check_rate()
            if frame.picture is None:
                self.broken.append(frame)
                unbroken = False
                continue
            before = before or frame
            if frame.time_s < before.time_s - gap:
                raise UserError(
                    f"{self.source.path}: its clock jumps back at {before.time_s:.1f} s. "
                    "Split it there, or encode it again."
                )
            steady = unbroken and frame.time_s - before.time_s <= gap * _TOLERANCE
            index = max(index, int(frame.time_s / gap) - _MAX_INVALID)
            while (time_s := index * gap) <= frame.time_s + 1e-6:
                # The small bias breaks a tie the same way whatever the rounding of the clock.
                nearest = before if time_s - before.time_s < frame.time_s - time_s + 1e-6 else frame
                near = steady or abs(nearest.time_s - time_s) <= gap / 4
                yield self._sample(time_s, nearest) if near else SampledFrame(time_s, None)
                index += 1
            before, unbroken = frame, True
        self._check_rate()
        self._check_broken()

    def _sample(self, time_s: float, frame: Frame) -> SampledFrame:
        assert frame.picture
        picture = frame.picture(self.colour)
        self.input_size = picture.shape[0], picture.shape[1]
        return SampledFrame(time_s, to_working(picture, self.footage, self.size), frame.picture)

    def _check_rate(self) -> None:
        if len(self._times) < 2:
            return
        # The lower quartile, since some cameras slow down while nothing moves.
        period = float(np.quantile(np.diff(self.times), 0.25))
        if period > self.footage.gap_s * _TOLERANCE:
            raise UserError(
                f"{self.source.path} has {1 / period:.3g} frames a second, but a segment takes one "
                f"every {self.footage.gap_s:g} s. Train with --footage.gap_s {period:.3g} or more."
            )

    def _check_broken(self) -> None:
        path, times = self.source.path, self.times
        if len(self.broken) > MAX_BROKEN * len(times):
            raise too_broken(path, len(self.broken), len(times))
        for frame in self.broken[:_NAMED_FAULTS]:
            number = np.searchsorted(times, frame.time_s) + 1
            log.warning(f"{path}: frame {number} is broken ({frame.fault}); it keeps its place.")
        if rest := self.broken[_NAMED_FAULTS:]:
            numbers = ", ".join(str(np.searchsorted(times, f.time_s) + 1) for f in rest)
            log.warning(f"{path}: these frames are broken too: {numbers}.")
