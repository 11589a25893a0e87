"""Takes a NumPy array as a video: its frames, or its features."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from htsnet_jax.files import hash_arrays, hash_json
from htsnet_jax.messages import UserError
from htsnet_jax.video.recorder import clean_name
from htsnet_jax.video.sources import Source

MAX_CROPS = 10
MIN_SIDE = 16


@dataclass(frozen=True)
class ArraySource(Source):
    """Its path is only a name for messages."""

    array: np.ndarray = field(kw_only=True, compare=False, repr=False)

    @property
    def is_features(self) -> bool:
        return self.array.dtype != np.uint8

    @property
    def has_timestamps(self) -> bool:
        return False

    def digest(self) -> str:
        if self.path not in self._hashed:
            self._hashed[self.path] = hash_arrays(self.array), self.array.shape
        return hash_json([*self._hashed[self.path], float(self.fps or 0)])


def array_source(
    name: str, given: Any, fps: float | None, features: bool | None = None
) -> ArraySource:
    """Checks the array. Without `features`, its type and shape say which kind it is."""
    path = Path(f"<{name}>")
    if not hasattr(given, "__array__"):
        raise UserError(f"{path} is a {type(given).__name__}; it must be a path or a NumPy array.")
    array = np.asarray(given)
    if features is None:
        features = array.dtype.kind == "f" and array.ndim > 1
        features = features and 0 < array[:1].size <= MAX_CROPS * array.shape[-1]
    if features and array.dtype.kind != "f":
        raise UserError(f"{path} holds {array.dtype}, but features must be floats.")
    if not features:
        _check_frames(path, array, fps)
    return ArraySource(clean_name(name), path, fps=fps, array=array)


def _check_frames(path: Path, array: np.ndarray, fps: float | None) -> None:
    wanted = "Frames must be a uint8 array, with values from 0 to 255"
    if array.dtype != np.uint8:
        raise UserError(
            f"{path} holds {array.dtype}. {wanted}. A run on features takes (rows, crops, D)."
        )
    shape = array.shape
    if len(shape) < 3 or shape[3:] not in ((), (3,)) or not shape[0] or min(shape[1:3]) < MIN_SIDE:
        raise UserError(
            f"{path} has the shape {shape}. It must be (frames, rows, columns), or (frames, rows, "
            f"columns, 3) for RGB, with at least {MIN_SIDE} rows and columns."
        )
    if array.max() == 1:
        raise UserError(f"{path} holds only zeros and ones. {wanted}; scale them before the cast.")
    if fps is None:
        raise UserError(f"{path} is an array, so give its frame rate as fps.")
