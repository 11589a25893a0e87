"""Draws heat maps on frames."""

import base64
import io
from dataclasses import dataclass

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from htsnet_jax.config import CELL, Footage
from htsnet_jax.results.outcome import Outcome
from htsnet_jax.results.report.page import ranked
from htsnet_jax.scoring.events import Event
from htsnet_jax.scoring.snapshots import SNAPSHOT_SIDE, Snapshot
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


def event_pictures(painter: Painter, outcome: Outcome) -> dict[Event, str]:
    """The peak of each event that the report shows, as a JPEG in base64."""
    snapshots, pictures = {video.video: video.snapshots for video in outcome.videos}, {}
    slack = painter.footage.gap_s / 2
    for event in ranked(outcome.events or ()):
        start, end = event.start_s - slack, event.end_s + slack
        if inside := [s for s in snapshots[event.video] if start <= s.time_s <= end]:
            pictures[event] = _draw(painter, max(inside))
    return pictures


def _draw(painter: Painter, snapshot: Snapshot) -> str:
    frame = Image.open(io.BytesIO(snapshot.jpeg))
    size = SNAPSHOT_SIDE, max(1, round(SNAPSHOT_SIDE * frame.height / frame.width))
    painter.paint(frame, snapshot.heat_map, size).save(jpeg := io.BytesIO(), "JPEG", quality=80)
    return base64.b64encode(jpeg.getvalue()).decode()
