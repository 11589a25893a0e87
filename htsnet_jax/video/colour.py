"""A frame's colour, as two planes that stay the same when the light gets brighter or dimmer."""

import numpy as np
from jaxtyping import UInt8

from htsnet_jax.config import Footage
from htsnet_jax.video.decode.frame import LazyPicture, Picture
from htsnet_jax.video.working_frames import Size, to_working

Colour = UInt8[np.ndarray, "rows columns 2"]
"""Log(red / green) and log(blue / green), at half the working size."""

NEUTRAL = 128
"""The value of both planes where there is no colour."""
LEVELS_PER_LOG = 64
_DARK = 12
"""Added to each channel, since the ratios of dark pixels are mostly noise."""
_LOGS = (LEVELS_PER_LOG * np.log(np.arange(256) + _DARK)).round().astype(np.int16)


def colour_size(size: Size) -> Size:
    return size[0] // 2, size[1] // 2


def no_colour(size: Size) -> Colour:
    return np.full((*colour_size(size), 2), NEUTRAL, np.uint8)


def small_rgb(picture: LazyPicture, footage: Footage, size: Size) -> Picture:
    """The whole picture, at the scale of the colour planes. `size` is the working size."""
    (rows, columns), (left, top, right, bottom) = colour_size(size), footage.crop
    return picture.scaled((round(columns / (right - left)), round(rows / (bottom - top))))


def colour_of(picture: LazyPicture, footage: Footage, size: Size) -> Colour:
    """The colour of the part in use."""
    logs = _LOGS.take(to_working(small_rgb(picture, footage, size), footage, colour_size(size)))
    return (logs[..., ::2] - logs[..., 1:2] + NEUTRAL).clip(0, 255).astype(np.uint8)
