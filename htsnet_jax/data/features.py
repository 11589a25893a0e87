"""Pre-extracted features: a row for each segment of a video."""

import warnings
from pathlib import Path

import numpy as np
from jaxtyping import Float, Float32

from htsnet_jax.data.sources import Source
from htsnet_jax.data.tables import read_lines
from htsnet_jax.errors import UserError

_SPARE_ROWS = 2


def read_features(
    source: Source, shape: tuple[int | None, int | None] = (None, None)
) -> Float32[np.ndarray, "rows crops d"]:
    """`shape` is the crops and width that a run was trained on."""
    crops, width = shape
    parts = [_read(path) for path in source.crops or (source.path,)]
    for path, part in zip(source.crops, parts, strict=False):
        if part.shape != (len(parts[0]), 1, parts[0].shape[2]):
            raise UserError(f"{path} must be one crop with the shape of {source.path.name}.")
    if width is not None and parts[0].shape[2] != width:
        raise UserError(
            f"{source.path} has features of width {parts[0].shape[2]}, but the run's have {width}. "
            "Extract them all with the same network."
        )
    rows = np.concatenate(parts, axis=1) if source.crops else parts[0]
    if crops is not None and rows.shape[1] != crops:
        raise UserError(
            f"{source.path} reads as {len(rows)} rows of {rows.shape[1]} crops, but the run's "
            f"features have {crops}. Extract them alike, as (T, crops, D)."
        )
    return rows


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
    """How many frames lie before each row; last, the video's length."""
    if per_row is None and source.frames is None:
        raise UserError(
            f"Nothing says which frames the rows of {source.path} cover. Give --frames_per_row."
        )
    if per_row is None:
        return np.linspace(0, source.frames or 0, rows + 1)
    frames = source.frames or rows * per_row
    if abs(frames - rows * per_row) > _SPARE_ROWS * per_row:
        raise UserError(
            f"{source.path} has {rows} rows of {per_row} frames, but its labels speak of {frames} "
            "frames. Correct --frames_per_row, or leave it out to spread the rows evenly."
        )
    return np.append(np.arange(rows) * per_row, frames).clip(max=frames).astype(float)
