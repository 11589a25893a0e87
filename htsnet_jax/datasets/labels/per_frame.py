"""Reads labels that are given for each frame: a 0 or 1, or a pixel mask."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np
from jaxtyping import Bool
from PIL import Image

from htsnet_jax.csv_files import CsvRow
from htsnet_jax.datasets.benchmarks import class_in_name
from htsnet_jax.datasets.labels.truth import Labels, Range, Truth, readings
from htsnet_jax.files import hash_arrays, read_lines
from htsnet_jax.messages import UserError, log
from htsnet_jax.video.clock import true_ranges
from htsnet_jax.video.decode import count_frames
from htsnet_jax.video.features import count_rows
from htsnet_jax.video.frame_names import numbered_frames
from htsnet_jax.video.sources import NORMAL, Source, is_frame_folder
from htsnet_jax.video.tree import natural_key

MASK_FILE = "masks.npz"
_MAX_BYTES = 2**31
"""For one video's masks, unpacked."""
_DAMAGE = (BadZipFile, EOFError, ValueError, zlib.error)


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


def truth_from_masks(read: Callable[[], Iterable[np.ndarray]], where: str) -> Truth:
    return replace(truth_from_flags(np.array([mask.any() for mask in read()]), where), masks=read)


def read_npz(path: Path) -> Labels:
    """An array for each video's name: a mask for each frame, or just a 0 or 1."""
    named = {}
    for name in _names_in(path):
        array, where = _stored(path, name), f"{path}, key {name}"
        if array.ndim == 3:
            named[name] = truth_from_masks(partial(_stored, path, name), where)
        else:
            named[name] = truth_from_flags(array, where)
    return Labels(path, named, unlisted=None)


def add_masks(truths: dict[str, Truth], sources: Sequence[Source], root: Path) -> None:
    """Gives each truth the masks that the data set holds beside its labels."""
    packed = _names_in(root / MASK_FILE) if (root / MASK_FILE).is_file() else []
    keys = {reading: key for key in packed for reading in readings(key.removesuffix("_gt"))}
    if packed and not any(source.name.casefold() in keys for source in sources):
        log.warning(f"{root / MASK_FILE} names no test video: it has keys such as {packed[0]!r}.")
    for source in sources:
        truth, folder = truths[source.name], source.path.parent
        if truth.masks or source.is_features:
            continue
        if key := keys.get(source.name.casefold()):
            truth.masks = partial(_stored, root / MASK_FILE, key)
        elif is_frame_folder(ucsd := folder / f"{source.name}_gt"):
            truth.masks = partial(_pictures, ucsd)
        elif (array := folder.parent / "test_pixel_mask" / f"{source.name}.npy").is_file():
            truth.masks = partial(load_array, array)


def _names_in(path: Path) -> list[str]:
    try:
        with ZipFile(path) as archive:
            members = archive.infolist()
    except _DAMAGE:
        raise UserError(f"{path} is damaged. Save it with numpy.savez_compressed.") from None
    if huge := [member.filename for member in members if member.file_size > _MAX_BYTES]:
        raise UserError(f"{path}: {huge[0]} is over 2 GiB. Save smaller masks, as bool.")
    return [member.filename.removesuffix(".npy") for member in members]


def _stored(path: Path, name: str) -> np.ndarray:
    try:
        with np.load(path) as file:
            return np.asarray(file[name]).astype(bool, copy=False)
    except _DAMAGE:
        raise UserError(f"{path}, key {name} is damaged or holds no numbers.") from None


def _pictures(folder: Path) -> Iterator[np.ndarray]:
    for path in numbered_frames(Source(folder.name, folder).pictures()).values():
        try:
            with Image.open(path) as picture:
                yield np.asarray(picture.convert("L")) > 0
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
            raise UserError(f"{path} cannot be read as a mask. Copy it again.") from None
