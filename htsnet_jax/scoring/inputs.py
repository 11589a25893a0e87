"""A source as the segments that a run takes, and the way back from those to its frames."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float, Int

from htsnet_jax.console import log
from htsnet_jax.data.camera import Watch
from htsnet_jax.data.features import read_features, row_edges
from htsnet_jax.data.segments import Segment, segments_of
from htsnet_jax.data.sources import Source
from htsnet_jax.data.ticks import TickReader, crop_box
from htsnet_jax.errors import UserError
from htsnet_jax.run import BACKGROUNDS, Run


class VideoInput:
    """Its clock is in seconds, and is known once the segments have been read."""

    def __init__(self, run: Run, source: Source, warn: bool = True) -> None:
        assert run.origin.size
        colour = run.origin.width is not None
        self.reader = TickReader(source, run.config.footage, run.origin.size, colour, warn)
        watching = warn and not colour
        self._watch = Watch(source.path, np.load(run.path / BACKGROUNDS)) if watching else None

    @property
    def other_camera(self) -> str | None:
        return self._watch.warning if self._watch else None

    def __iter__(self) -> Iterator[Segment]:
        reader, footage = self.reader, self.reader.footage
        segments = segments_of(reader, footage)
        yield from self._watch.over(segments) if self._watch else segments
        if reader.warn and self.clock[-1] + 1e-6 < (footage.frames - 1) * footage.gap_s:
            log.warning(
                f"{reader.source.path} is shorter than a segment: its motion is underrated."
            )

    @property
    def broken(self) -> int:
        return len(self.reader.broken)

    @property
    def clock(self) -> Float[np.ndarray, " frames"]:
        return self.reader.times

    times = clock

    def to_pixels(self, peaks: Float[np.ndarray, "n 2"]) -> Int[np.ndarray, "n 2"] | None:
        """Working rows and columns to the input's x and y. A backbone has no heat map."""
        if self.reader.colour:
            return None
        left, top, right, bottom = crop_box(self.reader.footage, self.reader.input_size)
        zoom = np.array([right - left, bottom - top]) / self.reader.size[::-1]
        return (peaks[:, ::-1] * zoom + (left, top)).astype(int)


class FeatureInput:
    """Its clock counts frames."""

    other_camera, broken = None, 0

    def __init__(self, run: Run, source: Source) -> None:
        self.rows = read_features(source, (run.origin.crops, run.origin.width))
        self.edges = row_edges(source, len(self.rows), source.frames_per_row)
        self.clock = np.arange(round(self.edges[-1]), dtype=float)
        self.times = self.clock / (source.fps or np.nan)

    def __iter__(self) -> Iterator[Segment]:
        return map(Segment, (self.edges[:-1] + self.edges[1:] - 1) / 2, self.rows)

    def to_pixels(self, peaks: Float[np.ndarray, "n 2"]) -> None:
        return None


def open_input(run: Run, source: Source) -> VideoInput | FeatureInput:
    if source.is_features != (run.origin.size is None):
        given, wanted = ("features", "video")[:: 1 if source.is_features else -1]
        raise UserError(
            f"{source.path} is taken for {given}, but {run.path} was trained on {wanted}."
        )
    return FeatureInput(run, source) if source.is_features else VideoInput(run, source)
