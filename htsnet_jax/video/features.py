"""Reads feature files, which hold a row for each segment of a video."""

import warnings
from pathlib import Path

import numpy as np
from jaxtyping import Float, Float32

from htsnet_jax.errors import UserError
from htsnet_jax.files import read_lines
from htsnet_jax.video.sources import Source

_SPARE_ROWS = 2
"""The rows may cover this many more or fewer than the labelled length needs."""


def read_features(source: Source) -> Float32[np.ndarray, "rows crops d"]:
    parts = [_read(path) for path in source.crops or (source.path,)]
    for path, part in zip(source.crops, parts, strict=False):
        if part.shape != (len(parts[0]), 1, parts[0].shape[2]):
            raise UserError(f"{path} must be one crop with the shape of {source.path.name}.")
    return np.concatenate(parts, axis=1) if source.crops else parts[0]


def _read(path: Path) -> Float32[np.ndarray, "rows crops d"]:
    try:
        with warnings.catch_warnings(action="ignore"):
            if path.suffix.lower() == ".npy":
                array: np.ndarray = np.lib.format.open_memmap(path, mode="r")
            else:
                array = np.loadtxt(read_lines(path), ndmin=2)
            values = np.array(array, np.float32)
    except (ValueError, TypeError, EOFError) as error:
        cause = str(error).rstrip(".") if path.stat().st_size else "it is empty"
        raise UserError(
            f"{path} holds no array of numbers: {cause}. Save it with numpy.save, or as text with "
            "spaces between the numbers."
        ) from None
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
