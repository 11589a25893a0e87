"""A decoded frame, whose pixels are converted only when they are needed."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from htsnet_jax.messages import UserError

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

    @property
    def size(self) -> tuple[int, int]:
        """The upright width and height."""

    def scaled(self, size: tuple[int, int]) -> Picture:
        """The upright picture in RGB, at this width and height."""

    def glance(self) -> UInt8[np.ndarray, "rows columns"]:
        """A sparse grid of grey pixels with about GLANCE_ROWS rows. It costs almost nothing."""


@dataclass(frozen=True)
class ImagePicture:
    image: Image.Image
    pixel_aspect: float = 1.0

    def pixels(self, colour: bool) -> Picture:
        return np.asarray(self.image.convert("RGB" if colour else "L"))

    @property
    def size(self) -> tuple[int, int]:
        return self.image.size

    def scaled(self, size: tuple[int, int]) -> Picture:
        return np.asarray(self.image.convert("RGB").resize(size, reducing_gap=2))

    def glance(self) -> Picture:
        step = max(1, self.image.height // GLANCE_ROWS)
        size = max(1, self.image.width // step), self.image.height // step
        return np.asarray(self.image.resize(size, Image.Resampling.NEAREST).convert("L"))


@dataclass(frozen=True)
class HeldPicture:
    """A picture that can be stored. It has only the two forms that resampling will ask for."""

    whole: Picture
    small: Picture
    pixel_aspect: float = 1.0

    def pixels(self, colour: bool) -> Picture:
        return self.whole

    @property
    def size(self) -> tuple[int, int]:
        return self.whole.shape[1], self.whole.shape[0]

    def scaled(self, size: tuple[int, int]) -> Picture:
        return self.small

    def glance(self) -> Picture:
        return ImagePicture(Image.fromarray(self.whole)).glance()


@dataclass(frozen=True)
class Frame:
    time_s: float
    progress: float
    """The share of the video that comes before it."""
    picture: LazyPicture | None
    """None for a broken frame."""
    fault: str = ""


def size_within(picture: LazyPicture, max_side: int) -> tuple[int, int]:
    """The width and height in square pixels, scaled down if a side is over `max_side`."""
    sides = picture.size[0] * picture.pixel_aspect, picture.size[1]
    width, height = (max(1, round(side * min(1, max_side / max(sides)))) for side in sides)
    return width, height


def refuse_huge(path: Path | str, height: int, width: int) -> None:
    if max(height, width) > MAX_SIDE or height * width > MAX_PIXELS:
        raise UserError(f"{path}: frames of {width}x{height} are larger than 8K. Scale them down.")
