"""Finds and reads pixel masks, which say where in each frame an anomaly is."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np
from PIL import Image

from htsnet_jax.console import log
from htsnet_jax.datasets.labels.flags import load_array, truth_from_flags
from htsnet_jax.datasets.labels.truth import Labels, Truth, readings
from htsnet_jax.errors import UserError
from htsnet_jax.video.frame_names import numbered_frames
from htsnet_jax.video.sources import Source, is_frame_folder

MASK_FILE = "masks.npz"
_MAX_BYTES = 2**31
"""For one video's masks, unpacked."""
_DAMAGE = (BadZipFile, EOFError, ValueError, zlib.error)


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
