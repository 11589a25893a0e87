"""Reads feature files, which hold a row for each segment of a video."""

from contextlib import suppress
from itertools import chain
from pathlib import Path

import numpy as np
from jaxtyping import Float, Float32

from htsnet_jax.files import read_lines
from htsnet_jax.messages import UserError
from htsnet_jax.video.arrays import MAX_CROPS, ArraySource
from htsnet_jax.video.sources import Source

_USUAL_CROPS = (5, 10)
_SPARE_ROWS = 2
"""The rows may cover this many more or fewer than the labelled length needs."""


def read_features(source: Source) -> Float32[np.ndarray, "rows crops d"]:
    if isinstance(source, ArraySource):
        return _as_rows(source.path, source.array)
    parts = [_as_rows(path, _open(path)) for path in source.crops or (source.path,)]
    for path, part in zip(source.crops, parts, strict=False):
        if part.shape != (len(parts[0]), 1, parts[0].shape[2]):
            raise UserError(f"{path} must be one crop with the shape of {source.path.name}.")
    return np.concatenate(parts, axis=1) if source.crops else parts[0]


def count_rows(source: Source) -> int:
    """It reads only the header of a .npy file."""
    return len(source.array if isinstance(source, ArraySource) else _open(source.path))


def _open(path: Path) -> np.ndarray:
    """The file's array, with the rows on its first axis."""
    array = _stored(path)
    return array.swapaxes(0, 1) if _has_crops_first(path, array.shape) else array


def _has_crops_first(path: Path, shape: tuple[int, ...]) -> bool:
    """If a short video's own shape does not tell, that of another file in its folder does."""
    if len(shape) != 3 or shape[0] not in _USUAL_CROPS:
        return False
    shapes = (_shape_of(other) for other in sorted(path.parent.glob("*.npy")))
    for other in chain([shape], (s for s in shapes if s[2:] == shape[2:])):
        if other[0] != shape[0] or other[1] > MAX_CROPS:
            return other[0] == shape[0]
    return False


def _shape_of(path: Path) -> tuple[int, ...]:
    with suppress(UserError):
        return _stored(path).shape
    return ()


def _stored(path: Path) -> np.ndarray:
    try:
        if path.suffix.lower() == ".npy":
            array: np.ndarray = np.lib.format.open_memmap(path, mode="r")
        else:
            lines = [line for line in read_lines(path) if line.strip()]
            array = np.loadtxt(lines, ndmin=2) if lines else np.zeros(0)
        return np.atleast_1d(array if array.dtype.kind in "fiu" else array.astype(np.float32))
    except (ValueError, TypeError, EOFError) as error:
        cause = str(error).rstrip(".") if path.stat().st_size else "it is empty"
        raise UserError(
            f"{path} holds no array of numbers: {cause}. Save it with numpy.save, or as text with "
            "spaces between the numbers."
        ) from None


def _as_rows(path: Path, array: np.ndarray) -> Float32[np.ndarray, "rows crops d"]:
    with np.errstate(over="ignore"):
        values = np.array(array, np.float32, order="C")
    if not values.size:
        raise UserError(f"{path} is empty. Extract it again, or remove it.")
    if values.ndim not in (2, 3):
        raise UserError(f"{path} has the shape {values.shape}. It must be (T, D) or (T, crops, D).")
    if not np.isfinite(values).all():
        raise UserError(f"{path} holds values that are not finite. Extract it again.")
    return values.reshape(len(values), -1, values.shape[-1])


def row_edges(source: Source, rows: int, per_row: int | None) -> Float[np.ndarray, " edges"]:
    """The number of frames before each row, and then the video's length."""
    if per_row is None and source.frames is None:
        raise UserError(
            f"Nothing says which frames the rows of {source.path} cover. Give --frames-per-row."
        )
    if per_row is None:
        return np.linspace(0, source.frames or 0, rows + 1)
    frames = source.frames or rows * per_row
    if abs(frames - rows * per_row) > _SPARE_ROWS * per_row:
        raise UserError(
            f"{source.path} has {rows} rows of {per_row} frames, but its labels are for {frames} "
            "frames. Correct --frames-per-row, or leave it out to spread the rows evenly."
        )
    return np.append(np.arange(rows) * per_row, frames).clip(max=frames).astype(float)
