"""Crops, blanks and scales a frame to the size at which a run sees it."""

from functools import lru_cache

import numpy as np
from jaxtyping import Bool
from PIL import Image
from scipy import ndimage

from htsnet_jax.config import Footage
from htsnet_jax.video.decode import shown_size
from htsnet_jax.video.decode.frame import Picture
from htsnet_jax.video.sources import Source

Size = tuple[int, int]
"""Height and width, in pixels."""

BLANK = 128
"""The grey level of an ignored area."""


def crop_box(footage: Footage, size: Size) -> tuple[float, float, float, float]:
    """Left, top, right and bottom of the part in use, in pixels of a frame of that size."""
    left, top, right, bottom = footage.crop
    return left * size[1], top * size[0], right * size[1], bottom * size[0]


def working_size(source: Source, footage: Footage) -> Size:
    """The size at which a run trained on this video sees all footage."""
    left, top, right, bottom = crop_box(footage, shown_size(source))
    scale = min(1, footage.max_rows / (bottom - top))
    return round((bottom - top) * scale), round((right - left) * scale)


def to_working(picture: Picture, footage: Footage, size: Size) -> np.ndarray:
    rows, columns = picture.shape[:2]
    picture, box = _blanked(picture, footage), crop_box(footage, (rows, columns))
    if box == (0, 0, size[1], size[0]) and (rows, columns) == size:
        return picture
    image = Image.fromarray(picture)
    return np.asarray(image.resize(size[::-1], Image.Resampling.LANCZOS, box, reducing_gap=2))


def part_in_use(picture: Picture, footage: Footage) -> Picture:
    """The picture blanked and cropped, at its own scale."""
    left, top, right, bottom = crop_box(footage, (picture.shape[0], picture.shape[1]))
    return _blanked(picture, footage)[int(top) : int(bottom) + 1, int(left) : int(right) + 1]


@lru_cache
def ignored_pixels(footage: Footage, size: Size) -> Bool[np.ndarray, "height width"]:
    """The working pixels in or right beside an ignored area."""
    blanked = to_working(np.zeros((2 * size[0], 2 * size[1]), np.uint8), footage, size)
    return ndimage.binary_dilation(blanked > BLANK // 2, np.ones((5, 5)))


def _blanked(picture: Picture, footage: Footage) -> Picture:
    if footage.ignore:
        picture, (rows, columns) = picture.copy(), picture.shape[:2]
        for left, top, right, bottom in footage.ignore:
            ys = slice(int(top * rows), int(np.ceil(bottom * rows)))
            picture[ys, int(left * columns) : int(np.ceil(right * columns))] = BLANK
    return picture
