"""Decodes each training video once, into a cache on disk.

An entry is a folder named by a hash of the video's content and of how it was read, so a changed
file gets a new entry and a moved one keeps its own. A damaged entry is written again.

samples.bin  the sampled frames and then their backgrounds; or the rows of features
colour.bin   the colour of each sampled frame, or nothing
index.npz    the samples' times, which of them are valid, and the table of moving blobs
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Float32, Int, Shaped

from htsnet_jax.config import Config, Machine
from htsnet_jax.files import cached_folder, hash_json
from htsnet_jax.messages import UserError, collecting, progress_bar, raise_all
from htsnet_jax.system import cache_folder, usable_cores
from htsnet_jax.training.data import blobs
from htsnet_jax.video.colour import Colour, colour_size
from htsnet_jax.video.input_spec import InputKind
from htsnet_jax.video.resample import FrameSampler
from htsnet_jax.video.segments import Segment
from htsnet_jax.video.sources import Source
from htsnet_jax.video.working_frames import Size

_VERSION = 9
_SAMPLES, _COLOUR, _INDEX = "samples.bin", "colour.bin", "index.npz"
BACKGROUND_SAMPLES = 100
"""Sampled frames that share a background. A video's last group may be half as long again."""


@dataclass(frozen=True)
class CachedVideo:
    """A video as samples of one shape. A sample is a frame, or a segment's (crops, d) features."""

    source: Source
    file: Path
    shape: tuple[int, int]
    dtype: np.dtype
    segment_shape: tuple[int, ...]
    span: int
    """Samples in a segment."""
    stride: int
    """Samples between the starts of two segments."""
    times: Float[np.ndarray, " samples"]
    valid: Bool[np.ndarray, " samples"]
    blobs: Float32[np.ndarray, "blobs 8"]
    background: Int[np.ndarray, " _samples"]
    """Where in the file each frame's background is. Features have none."""
    has_colour: bool = False
    held_out: Bool[np.ndarray, " samples"] | None = None
    """Set if this is a sample of long footage, whose held-out part was chosen as it was read."""
    sampled_from_s: Float[np.ndarray, " 2"] | None = None
    """The seconds of that footage that were for training, and that were held out."""

    @property
    def stored(self) -> int:
        """The number of samples and backgrounds in the file."""
        return len(self.valid) + len(np.unique(self.background))

    @property
    def sample_bytes(self) -> int:
        return self.shape[0] * self.shape[1] * self.dtype.itemsize

    def read(self, start: int, stop: int) -> Shaped[np.ndarray, "n height width"]:
        count, offset = (stop - start) * self.shape[0] * self.shape[1], start * self.sample_bytes
        return np.fromfile(self.file, self.dtype, count, offset=offset).reshape(-1, *self.shape)

    def colour(self, sample: int) -> Colour:
        shape = *colour_size(self.shape), 2
        count, file = math.prod(shape), self.file.with_name(_COLOUR)
        return np.fromfile(file, np.uint8, count, offset=int(sample) * count).reshape(shape)

    def segment(self, start: int) -> Segment:
        """The segment that starts at this sample."""
        start, stop, values = int(start), int(start) + self.span, None
        if self.valid[start:stop].all():
            values = self.read(start, stop).reshape(self.segment_shape)
        middle = start + self.span // 2
        colour = self.colour(middle) if self.has_colour else None
        return Segment(float(self.times[middle]), values, colour=colour)

    def segment_starts(self, start: int = 0, stop: int | None = None) -> Int[np.ndarray, " n"]:
        """Where the segments start that fit between two samples."""
        return np.arange(start, (stop or len(self.valid)) - self.span + 1, self.stride)

    def segments(self, start: int = 0, stop: int | None = None) -> Iterator[Segment]:
        return map(self.segment, self.segment_starts(start, stop))

    def backgrounds(self) -> Iterator[np.ndarray]:
        return (self.read(i, i + 1)[0] for i in range(len(self.valid), self.stored))


class Files(NamedTuple):
    """An entry's files, open for writing."""

    samples: BinaryIO
    colour: BinaryIO

    def write_frame(self, number: int, pixels: np.ndarray, colour: Colour | None) -> None:
        for file, array in zip(self, (pixels, colour), strict=True):
            if array is not None:
                file.seek(number * array.size)
                file.write(array.tobytes())


@dataclass(frozen=True)
class CacheEntry:
    """How to make one entry of the cache, and how to read it."""

    sources: Sequence[Source]
    method: object
    """A JSON value that tells this way of reading the sources from any other."""
    write: Callable[[Files], dict[str, Any]]
    """Writes the samples, and gives the index."""
    open: Callable[[Path, dict[str, Any]], CachedVideo]


def frames_entry(
    sources: Sequence[Source],
    config: Config,
    size: Size,
    write: Callable[[Files], dict[str, Any]],
    method: object = None,
) -> CacheEntry:
    footage, colour = config.footage, InputKind.FRAMES.uses_patches(config)

    def open_frames(file: Path, index: dict[str, Any]) -> CachedVideo:
        shape, sampling = (footage.frames, *size), (footage.frames, footage.stride)
        return CachedVideo(
            sources[0], file, size, np.dtype(np.uint8), shape, *sampling, has_colour=colour, **index
        )

    return CacheEntry(sources, [repr(footage), size, colour, method], write, open_frames)


def sampler_for(source: Source, config: Config, size: Size) -> FrameSampler:
    return FrameSampler(source, config.footage, size, colour=InputKind.FRAMES.uses_patches(config))


def video_entry(source: Source, config: Config, size: Size) -> CacheEntry:
    """For all of one video's sampled frames."""
    write = partial(_write_frames, sampler_for(source, config, size))
    return frames_entry([source], config, size, write)


def features_entry(
    source: Source, method: object, extract: Callable[[Source], Iterable[Segment]]
) -> CacheEntry:
    def open_features(file: Path, index: dict[str, Any]) -> CachedVideo:
        shape = tuple(index.pop("shape").tolist())
        return CachedVideo(source, file, shape, np.dtype(np.float32), shape, 1, 1, **index)

    def write(files: Files) -> dict[str, Any]:
        return _write_features(source, extract(source), files.samples)

    return CacheEntry([source], method, write, open_features)


def open_entries(entries: Sequence[CacheEntry], machine: Machine) -> list[CachedVideo]:
    """Opens the entries, after writing the missing ones in parallel."""
    cache = cache_folder(machine)

    def open_entry(entry: CacheEntry) -> CachedVideo:
        digests = [source.timed_digest() for source in entry.sources]
        folder = cache / hash_json([_VERSION, digests, entry.method])[:32]

        def write(new: Path) -> None:
            with (new / _SAMPLES).open("w+b") as samples, (new / _COLOUR).open("wb") as colour:
                np.savez(new / _INDEX, **entry.write(Files(samples, colour)))

        cached_folder(folder, write)
        with np.load(folder / _INDEX) as index:
            return entry.open(folder / _SAMPLES, dict(index))

    errors: list[str] = []
    videos, pool = [], ThreadPoolExecutor(usable_cores())
    try:
        with progress_bar("Reading", len(entries)) as update:
            for future in [pool.submit(open_entry, entry) for entry in entries]:
                with collecting(errors):
                    videos.append(future.result())
                update(advance=1)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    raise_all(errors)
    return videos


def _write_features(source: Source, segments: Iterable[Segment], file: BinaryIO) -> dict[str, Any]:
    times, valid, last = [], [], None
    for i, segment in enumerate(segments):
        times.append(segment.time_s)
        valid.append(segment.values is not None)
        if segment.values is not None:
            last = segment.values
            file.seek(i * last.nbytes)
            file.write(last.tobytes())
    if last is None:
        raise UserError(f"{source.path} has no segment free of gaps and broken frames. Remove it.")
    file.truncate(len(valid) * last.nbytes)
    none = np.zeros((0, blobs.BLOB_COLUMNS))
    return {"shape": last.shape, "times": times, "valid": valid, "blobs": none, "background": []}


def _write_frames(sampler: FrameSampler, files: Files) -> dict[str, Any]:
    times, valid, pixels = [], [], np.zeros(sampler.size, np.uint8)
    for number, sample in enumerate(sampler):
        # An invalid sample repeats the last picture, which keeps it from looking like motion.
        pixels = pixels if sample.pixels is None else sample.pixels
        times.append(sample.time_s)
        valid.append(sample.trainable)
        files.write_frame(number, pixels, sample.colour)
    count = len(valid)
    starts = range(0, max(1, count - BACKGROUND_SAMPLES // 2), BACKGROUND_SAMPLES)
    index = index_frames(files.samples, sampler.size, count, starts, [*starts[1:], count])
    return index | {"times": times, "valid": valid}


def index_frames(
    file: BinaryIO, size: Size, count: int, starts: Sequence[int], stops: Sequence[int]
) -> dict[str, Any]:
    """Appends a background for each range of the file's frames, and finds the blobs in it."""
    area, tables = size[0] * size[1], []
    for start, stop in zip(starts, stops, strict=True):
        file.seek(start * area)
        frames = np.frombuffer(file.read((stop - start) * area), np.uint8).reshape(-1, *size)
        background = np.asarray(np.median(frames, axis=0).round(), np.uint8)
        file.seek(0, 2)
        file.write(background.tobytes())
        tables.append(blobs.find_blobs(frames, background))
        tables[-1][:, blobs.SAMPLE] += start
    where = count + np.searchsorted(starts, np.arange(count), "right") - 1
    return {"blobs": np.concatenate(tables), "background": where}
