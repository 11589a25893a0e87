"""Training videos, decoded once into a cache on disk.

An entry is a folder named by a hash of the video's content and the footage settings, so a changed
file gets a new entry and a moved one keeps its own. It is renamed into place when complete.

frames.u8   the ticks, then one background for each stretch of them
index.npz   which ticks are sound, and the table of movers
"""

import dataclasses
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import platformdirs
from filelock import FileLock
from jaxtyping import Bool, Float32, Int, UInt8

from htsnet_jax.config import Config, Footage
from htsnet_jax.console import progress_bar
from htsnet_jax.data import movers
from htsnet_jax.data.sources import Source
from htsnet_jax.data.ticks import Size, TickReader
from htsnet_jax.files import hash_json, whole_folder

_VERSION = 1
_STRETCH = 100
"""Ticks that share a background. A video's last stretch may be up to half as long again."""
_WORKERS = 8


@dataclass(frozen=True)
class Stored:
    source: Source
    file: Path
    size: Size
    sound: Bool[np.ndarray, " ticks"]
    movers: Float32[np.ndarray, "movers 6"]
    background: Int[np.ndarray, " ticks"]
    """The row of the file that holds each tick's background."""

    @property
    def rows(self) -> int:
        return int(self.background[-1]) + 1

    def read(self, start: int, stop: int) -> UInt8[np.ndarray, "n rows columns"]:
        area = self.size[0] * self.size[1]
        flat = np.fromfile(self.file, np.uint8, (stop - start) * area, offset=start * area)
        return flat.reshape(-1, *self.size)


def cache_folder(config: Config) -> Path:
    folder = Path(config.machine.cache or platformdirs.user_cache_dir("htsnet")).expanduser()
    # It holds copies of the user's footage.
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def store_videos(sources: Sequence[Source], config: Config, size: Size) -> list[Stored]:
    cache, stored = cache_folder(config), []
    pool = ThreadPoolExecutor(_WORKERS)
    try:
        with progress_bar("Reading", len(sources)) as update:
            for entry in pool.map(lambda s: _entry(s, config.footage, size, cache), sources):
                stored.append(entry)
                update(advance=1)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return stored


def _entry(source: Source, footage: Footage, size: Size, cache: Path) -> Stored:
    key = hash_json([_VERSION, source.digest(), dataclasses.asdict(footage), size])[:32]
    folder = cache / key
    with FileLock(cache / f"{key}.lock"):
        if not (folder / "index.npz").exists():
            with whole_folder(folder) as partial:
                _decode(TickReader(source, footage, size), partial)
    with np.load(folder / "index.npz") as index:
        arrays = index["sound"], index["movers"], index["background"]
    return Stored(source, folder / "frames.u8", size, *arrays)


def _decode(reader: TickReader, folder: Path) -> None:
    sound: list[bool] = []
    with (folder / "frames.u8").open("w+b") as file:
        pixels = np.zeros(reader.size, np.uint8)
        for tick in reader:
            # A hole repeats the last picture, which keeps it from looking like motion.
            pixels = pixels if tick.pixels is None else tick.pixels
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
    rows = count + np.minimum(np.arange(count) // _STRETCH, len(starts) - 1)
    np.savez(folder / "index.npz", sound=sound, movers=np.concatenate(tables), background=rows)
