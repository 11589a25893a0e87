"""A decoded frame, whose pixels are converted only when they are needed."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from htsnet_jax.errors import UserError

MAX_SIDE = 8192
MAX_PIXELS = 8192 * 4320
GLANCE_ROWS = 72

Picture = UInt8[np.ndarray, "height width *colour"]


class LazyPicture(Protocol):
    @property
    def pixel_aspect(self) -> float:
        """An upright pixel's width over its height."""

    def pixels(self, colour: bool) -> Picture:
        """The upright pixels, in RGB or grey."""

    def thumbnail(self, max_side: int) -> Picture:
        """The picture in RGB with square pixels, scaled down if a side is over `max_side`."""

    def glance(self) -> UInt8[np.ndarray, "rows columns"]:
        """A sparse grid of grey pixels with about GLANCE_ROWS rows. It costs almost nothing."""


@dataclass(frozen=True)
class ImagePicture:
    image: Image.Image
    pixel_aspect: float = 1.0

    def pixels(self, colour: bool) -> Picture:
        return np.asarray(self.image.convert("RGB" if colour else "L"))

    def thumbnail(self, max_side: int) -> Picture:
        (small := self.image.copy()).thumbnail((max_side, max_side), Image.Resampling.BOX)
        return np.asarray(small.convert("RGB"))

    def glance(self) -> Picture:
        step = max(1, self.image.height // GLANCE_ROWS)
        size = max(1, self.image.width // step), self.image.height // step
        return np.asarray(self.image.resize(size, Image.Resampling.NEAREST).convert("L"))


@dataclass(frozen=True)
class Frame:
    time_s: float
    progress: float
    """The share of the video that comes before it."""
    picture: LazyPicture | None
    """None for a broken frame."""
    fault: str = ""


def refuse_huge(path: Path | str, height: int, width: int) -> None:
    if max(height, width) > MAX_SIDE or height * width > MAX_PIXELS:
        raise UserError(f"{path}: frames of {width}x{height} are larger than 8K. Scale them down.")
