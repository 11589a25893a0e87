"""Draws heat maps on frames."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from htsnet_jax.config import CELL, Footage
from htsnet_jax.video.input_spec import InputSpec
from htsnet_jax.video.working_frames import crop_box

_WARM, _HOT = np.array([255, 200, 0]), np.array([255, 30, 0])
_OPACITY = 0.55


class Layer(NamedTuple):
    image: Image.Image
    corner: tuple[int, int]


@dataclass(frozen=True)
class Painter:
    """Knows which part of a frame a model's heat map covers."""

    footage: Footage
    spec: InputSpec

    def layer(
        self, heat_map: UInt8[np.ndarray, "rows columns"], size: tuple[int, int]
    ) -> Layer | None:
        """What to draw on a frame of `size` (width, height). None if it would not show."""
        level = heat_map[..., None] / 255
        colours = np.concatenate([_WARM + level * (_HOT - _WARM), 255 * _OPACITY * level**2], -1)
        left, top, right, bottom = crop_box(self.footage, size[::-1])
        height, width = np.array(heat_map.shape) * CELL / self.spec.size
        covered = max(1, round((right - left) * width)), max(1, round((bottom - top) * height))
        image = Image.fromarray(colours.astype(np.uint8))
        if not (self.spec.has_heat_map and image.getbbox()):
            return None
        image = image.resize(covered, Image.Resampling.BILINEAR)
        box = image.getbbox() or (0, 0, 1, 1)
        return Layer(image.crop(box), (round(left) + box[0], round(top) + box[1]))
