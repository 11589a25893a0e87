"""Reads labels that give a 0 or 1 for each frame."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from jaxtyping import Bool

from htsnet_jax.csv_files import CsvRow
from htsnet_jax.datasets.labels.truth import Labels, Range, Truth
from htsnet_jax.datasets.names import class_in_name
from htsnet_jax.errors import UserError
from htsnet_jax.files import hash_arrays, read_lines
from htsnet_jax.ranges import true_ranges
from htsnet_jax.video.decode import count_frames
from htsnet_jax.video.features import count_rows
from htsnet_jax.video.sources import NORMAL, Source, natural_key


def as_flags(values: np.ndarray, where: str) -> Bool[np.ndarray, " frames"]:
    flat = values.size and values.size == max(values.shape, default=0)
    if not (flat and values.dtype.kind in "buif" and np.isin(values, (0, 1)).all()):
        raise UserError(f"{where} must hold a 0 or 1 for each frame.")
    return np.asarray(values).ravel() == 1


def truth_from_flags(values: np.ndarray, where: str) -> Truth:
    flags = as_flags(values, where)
    return Truth(
        where, [Range(a + 1, b, where) for a, b in true_ranges(flags).tolist()], len(flags)
    )


def load_array(path: Path) -> np.ndarray:
    """The numbers in a .npy file, or in a text file with one on each line."""
    try:
        if path.suffix.lower() == ".npy":
            return np.lib.format.open_memmap(path, mode="r")
        return np.array([line for line in read_lines(path) if line.strip()], float)
    except (ValueError, EOFError):
        raise UserError(
            f"{path} must hold a 0 or 1 for each frame; in text, one on each line."
        ) from None


def labels_from_rows(path: Path, rows: Sequence[CsvRow]) -> Labels:
    """A row of video,frame,label for every frame. All videos count from 1, or all from 0."""
    videos: dict[str, dict[int, float]] = {}
    for row in rows:
        frames = videos.setdefault(row.cells["video"], {})
        if (frame := row.whole_number("frame")) in frames:
            raise UserError(f"{row.where}: frame {frame} comes twice. Keep one.")
        text = row.cells["label"].lower()
        frames[frame] = text == "true" if text in ("true", "false") else row.number("label")
        if frames[frame] not in (0, 1):
            raise row.refuse("label", "0 or 1")
    first, named = int(not any(0 in frames for frames in videos.values())), {}
    for name, frames in videos.items():
        numbers = range(first, first + len(frames))
        if missing := [number for number in numbers if number not in frames]:
            raise UserError(f"{path}: {name} has no frame {missing[0]}. Give every frame a row.")
        named[name] = truth_from_flags(np.array([frames[n] for n in numbers]), f"{path}, {name}")
    return Labels(path, named, unlisted=None)


@dataclass(frozen=True)
class FlatLabels(Labels):
    """The frames of all test videos end to end, with no names."""

    flags: Bool[np.ndarray, " frames"] = field(kw_only=True)

    def digest(self) -> str:
        return hash_arrays([self.flags])

    def match(self, sources: Sequence[Source], subset: bool = False) -> dict[str, Truth]:
        """Tries each order that is usual. The videos' classes must leave only one."""
        sources = [replace(s, category=s.category or class_in_name(s)) for s in sources]
        lengths, found = self._lengths(sources), []
        for order in _orders(sources):
            pieces = np.split(self.flags, np.cumsum([lengths[s.name] for s in order])[:-1])
            own = dict(zip((source.name for source in order), pieces, strict=True))
            if all(s.category is None or s.anomalous == own[s.name].any() for s in order):
                found.append(
                    {name: truth_from_flags(x, f"{self.path}, {name}") for name, x in own.items()}
                )
        if not found or any(other != found[0] for other in found):
            cause = "could follow several orders of" if found else "fits the classes in no order of"
            raise UserError(
                f"{self.path} holds no names, and it {cause} the videos. Give the labels as a CSV "
                "of video,frame,label, or as a file for each video."
            )
        return found[0]

    def _lengths(self, sources: Sequence[Source]) -> dict[str, int]:
        """Rows of features each cover the same number of frames, which the total gives."""
        if sources[0].is_features and sources[0].frames is None:
            rows = {source.name: count_rows(source) for source in sources}
            per_row = sources[0].frames_per_row or round(len(self.flags) / sum(rows.values()))
            lengths = {name: count * max(1, per_row) for name, count in rows.items()}
            have = f"{sum(rows.values()):,} rows of features"
        else:
            lengths = {source.name: source.frames or count_frames(source) for source in sources}
            have = f"{sum(lengths.values()):,}"
        if sum(lengths.values()) != len(self.flags):
            raise UserError(
                f"{self.path} has labels for {len(self.flags):,} frames, but the {len(sources)} "
                f"videos have {have}. It holds no names, so it must cover exactly these videos."
            )
        return lengths


def _orders(sources: Sequence[Source]) -> list[Sequence[Source]]:
    """As given, by name with 2 before 10 or after it, and with the anomalous videos first."""
    by_name = sorted(sources, key=lambda source: source.name)
    orders = [sources, by_name, sorted(sources, key=lambda source: natural_key(source.name))]
    if all(source.category for source in sources):
        orders.append(sorted(sources, key=lambda s: (s.category == NORMAL, s.name)))
    return orders
