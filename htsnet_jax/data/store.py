"""Training videos, decoded once into a cache on disk.

An entry is a folder named by a hash of the video's content and of how it was read, so a changed
file gets a new entry and a moved one keeps its own. It is renamed into place when complete.

rows.bin    the ticks and then their backgrounds; or the rows of features
index.npz   their shape and times, which are sound, and the table of movers
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import platformdirs
from filelock import FileLock
from jaxtyping import Bool, Float, Float32, Int, Shaped

from htsnet_jax.config import Config
from htsnet_jax.console import progress_bar
from htsnet_jax.data import movers
from htsnet_jax.data.segments import Segment
from htsnet_jax.data.sources import Source
from htsnet_jax.data.ticks import Size, TickReader
from htsnet_jax.errors import UserError
from htsnet_jax.files import hash_json, whole_folder

_VERSION = 2
_STRETCH = 100
"""Ticks that share a background. A video's last stretch may be up to half as long again."""
_WORKERS = min(8, os.cpu_count() or 1)


@dataclass(frozen=True)
class Stored:
    """A video as rows of one size: frames, or (crops, width) features, where a row is a segment."""

    source: Source
    file: Path
    size: Size
    span: int
    """Rows in a segment."""
    stride: int
    times: Float[np.ndarray, " ticks"]
    sound: Bool[np.ndarray, " ticks"]
    movers: Float32[np.ndarray, "movers 6"]
    background: Int[np.ndarray, " _ticks"]
    """The row that holds each tick's background; empty for features."""

    @property
    def rows(self) -> int:
        return int(self.background[-1]) + 1 if len(self.background) else len(self.sound)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.uint8 if len(self.background) else np.float32)

    @property
    def segment_shape(self) -> tuple[int, ...]:
        return (self.span, *self.size) if len(self.background) else self.size

    def read(self, start: int, stop: int) -> Shaped[np.ndarray, "n rows columns"]:
        area = self.size[0] * self.size[1]
        offset = int(start) * area * self.dtype.itemsize
        flat = np.fromfile(self.file, self.dtype, (stop - start) * area, offset=offset)
        return flat.reshape(-1, *self.size)

    def segment(self, start: int) -> np.ndarray:
        return self.read(start, start + self.span).reshape(self.segment_shape)

    def segments(self, start: int = 0, stop: int | None = None) -> Iterator[Segment]:
        for i in range(start, (stop or len(self.sound)) - self.span + 1, self.stride):
            values = self.segment(i) if self.sound[i : i + self.span].all() else None
            yield Segment(float(self.times[i + self.span // 2]), values)


def cache_folder(config: Config) -> Path:
    folder = Path(config.machine.cache or platformdirs.user_cache_dir("htsnet")).expanduser()
    # It holds copies of the user's footage.
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def store_videos(sources: Sequence[Source], config: Config, size: Size) -> list[Stored]:
    footage = config.footage

    def write(source: Source, folder: Path) -> None:
        _write_frames(TickReader(source, footage, size), folder)

    return _store(sources, config, [repr(footage), size], write, footage.frames, footage.stride)


def store_rows(
    sources: Sequence[Source],
    config: Config,
    method: object,
    rows: Callable[[Source], Iterable[Segment]],
) -> list[Stored]:
    """`method` is JSON that tells this way of making rows from any other."""
    return _store(sources, config, method, lambda s, folder: _write_rows(s, rows(s), folder), 1, 1)


def _store(
    sources: Sequence[Source],
    config: Config,
    method: object,
    write: Callable[[Source, Path], None],
    span: int,
    stride: int,
) -> list[Stored]:
    cache = cache_folder(config)

    def entry(source: Source) -> Stored:
        folder = cache / hash_json([_VERSION, source.digest(), method])[:32]
        with FileLock(folder.with_suffix(".lock")):
            if not (folder / "index.npz").exists():
                with whole_folder(folder) as partial:
                    write(source, partial)
        with np.load(folder / "index.npz") as index:
            arrays = (index[name] for name in ("times", "sound", "movers", "background"))
            size = tuple(index["size"].tolist())
            return Stored(source, folder / "rows.bin", size, span, stride, *arrays)

    stored, pool = [], ThreadPoolExecutor(_WORKERS)
    try:
        with progress_bar("Reading", len(sources)) as update:
            for video in pool.map(entry, sources):
                stored.append(video)
                update(advance=1)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return stored


def _write_rows(source: Source, segments: Iterable[Segment], folder: Path) -> None:
    times, sound, size = [], [], None
    with (folder / "rows.bin").open("wb") as file:
        for i, segment in enumerate(segments):
            times.append(segment.time_s)
            sound.append(segment.values is not None)
            if segment.values is not None:
                size = segment.values.shape
                file.seek(i * segment.values.nbytes)
                file.write(segment.values.tobytes())
        if size is None:
            raise UserError(f"{source.path} has no sound segment. Remove it.")
        file.truncate(len(sound) * size[0] * size[1] * 4)
    none = np.zeros((0, 6))
    np.savez(folder / "index.npz", size=size, times=times, sound=sound, movers=none, background=[])


def _write_frames(reader: TickReader, folder: Path) -> None:
    times, sound = [], []
    with (folder / "rows.bin").open("w+b") as file:
        pixels = np.zeros(reader.size, np.uint8)
        for tick in reader:
            # A hole repeats the last picture, which keeps it from looking like motion.
            pixels = pixels if tick.pixels is None else tick.pixels
            times.append(tick.time_s)
            sound.append(tick.pixels is not None)
            file.write(pixels.tobytes())
        count = len(sound)
        starts = list(range(0, max(1, count - _STRETCH // 2), _STRETCH))
        tables = []
        for start, stop in zip(starts, [*starts[1:], count], strict=True):
            file.seek(start * pixels.size)
            raw = file.read((stop - start) * pixels.size)
            frames = np.frombuffer(raw, np.uint8).reshape(-1, *reader.size)
            background = np.asarray(np.median(frames, axis=0).round(), np.uint8)
            file.seek(0, 2)
            file.write(background.tobytes())
            tables.append(movers.find_movers(frames, background))
            tables[-1][:, movers.TICK] += start
    np.savez(
        folder / "index.npz",
        size=reader.size,
        times=times,
        sound=sound,
        movers=np.concatenate(tables),
        background=count + np.minimum(np.arange(count) // _STRETCH, len(starts) - 1),
    )
