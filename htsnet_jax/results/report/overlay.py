"""Writes a copy of a video with its heat map and a score bar, as H.264 that a browser plays."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageDraw

from htsnet_jax.config import CELL, Footage
from htsnet_jax.messages import progress_bar
from htsnet_jax.results.report.h264 import h264_writer
from htsnet_jax.scoring.frames import FrameScores
from htsnet_jax.video.decode import read_frames, shown_size
from htsnet_jax.video.decode.frame import Picture
from htsnet_jax.video.input_spec import InputSpec
from htsnet_jax.video.sources import Source
from htsnet_jax.video.working_frames import crop_box

_WARM, _HOT = np.array([255, 200, 0]), np.array([255, 30, 0])
_OPACITY = 0.55
_WIDTHS = (480, 1280)
_BAR = 28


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


def write_overlay(
    painter: Painter, source: Source, video: FrameScores, threshold: float, path: Path
) -> None:
    """Writes every frame of the input at its own time. A broken frame repeats the one before."""
    assert video.centres is not None and video.heat_maps is not None
    segments = np.arange(len(video.centres))
    nearest = np.rint(np.interp(video.times, video.times[video.centres], segments)).astype(int)
    rows, columns = shown_size(source)
    width = int(np.clip(columns, *_WIDTHS)) // 2 * 2
    size = width, max(2, round(width * rows / columns / 2) * 2)
    picture: Picture = np.zeros((*size[::-1], 3), np.uint8)
    heat_maps = video.heat_maps
    layer_of = lru_cache(1)(lambda segment: painter.layer(heat_maps[segment], size))

    with (
        h264_writer(path, 23) as write,
        progress_bar(f"Drawing {source.name}", len(video.times)) as update,
    ):
        for i, frame in enumerate(read_frames(source, quiet=True)):
            picture = frame.picture.scaled(size) if frame.picture else picture
            image = Image.fromarray(picture)
            if layer := layer_of(nearest[i]):
                image.paste(layer.image, layer.corner, layer.image)
            bar = _bar(width, float(video.scores[i]), threshold)
            write(np.concatenate([np.asarray(image) if layer else picture, bar]), frame.time_s)
            update(advance=1)


def _bar(width: int, score: float, threshold: float) -> Picture:
    canvas = Image.new("RGB", (width, _BAR), (24, 24, 24))
    draw, left = ImageDraw.Draw(canvas), 80
    span, top, bottom = width - left - 8, 8, _BAR - 8
    draw.text((8, top), f"score {score:.2f}", fill="white")
    draw.rectangle((left, top, left + span, bottom), (70, 70, 70))
    colour = (235, 70, 50) if score >= threshold else (90, 160, 240)
    draw.rectangle((left, top, left + span * score, bottom), colour)
    draw.line((left + span * threshold, top - 4, left + span * threshold, bottom + 4), "white", 2)
    return np.asarray(canvas)
