"""Draws heat maps on frames."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from htsnet_jax.config import CELL, Footage
from htsnet_jax.video.input_spec import InputSpec
from htsnet_jax.video.working_frames import crop_box

_WARM, _HOT = np.array([255, 200, 0]), np.array([255, 30, 0])
_OPACITY = 0.55


@dataclass(frozen=True)
class Painter:
    """Knows which part of a frame a model's heat map covers."""

    footage: Footage
    spec: InputSpec

    def paint(
        self, frame: Image.Image, heat_map: UInt8[np.ndarray, "rows columns"], size: tuple[int, int]
    ) -> Image.Image:
        """The frame at `size` (width, height), under its heat map if the model has one."""
        image = frame.resize(size, Image.Resampling.BICUBIC, reducing_gap=2)
        if not self.spec.has_heat_map:
            return image
        level = heat_map[..., None] / 255
        colours = np.concatenate([_WARM + level * (_HOT - _WARM), 255 * _OPACITY * level**2], -1)
        left, top, right, bottom = crop_box(self.footage, size[::-1])
        height, width = np.array(heat_map.shape) * CELL / self.spec.size
        covered = max(1, round((right - left) * width)), max(1, round((bottom - top) * height))
        layer = Image.fromarray(colours.astype(np.uint8)).resize(covered, Image.Resampling.BILINEAR)
        image.paste(layer, (round(left), round(top)), layer)
        return image
