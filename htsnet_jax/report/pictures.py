"""Frames under their heat maps. Scoring keeps no pixels, so these take another pass."""

import base64
import io
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Float
from PIL import Image

from htsnet_jax.config import CELL
from htsnet_jax.data.decode import Frame, Picture
from htsnet_jax.data.sources import Source
from htsnet_jax.data.ticks import crop_box
from htsnet_jax.model.detector import Detector
from htsnet_jax.run import Run
from htsnet_jax.scoring.inputs import VideoInput
from htsnet_jax.scoring.results import Event, FrameScores
from htsnet_jax.scoring.scorer import Scorer

Heat = Float[np.ndarray, "rows columns"]

_WIDTH = 360
_WARM, _HOT = np.array([255, 200, 0]), np.array([255, 30, 0])
_OPACITY = 0.55

_encode = jax.jit(Detector.encode, static_argnums=0)


def heat_of(scorer: Scorer, segment: np.ndarray) -> Heat | None:
    """Each cell's probability. A backbone has no heat map."""
    if scorer.detector.width:
        return None
    logits = np.asarray(_encode(scorer.detector, scorer.variables, segment[None]).heat[0])
    return (0.5 + 0.5 * np.tanh(logits / 2)).astype(np.float16)


def paint(run: Run, picture: Picture, heat: Heat | None, size: tuple[int, int]) -> Image.Image:
    """The colour frame at `size` (width, height), with the heat over the part that the run sees."""
    image = Image.fromarray(picture).resize(size, Image.Resampling.BICUBIC, reducing_gap=2)
    if heat is None or run.origin.size is None:
        return image
    level = heat.astype(np.float32)[..., None]
    colours = np.concatenate([_WARM + level * (_HOT - _WARM), 255 * _OPACITY * level**2], axis=-1)
    left, top, right, bottom = crop_box(run.config.footage, size[::-1])
    rows, columns = np.array(heat.shape) * CELL / run.origin.size
    covered = max(1, round((right - left) * columns)), max(1, round((bottom - top) * rows))
    layer = Image.fromarray(colours.astype(np.uint8)).resize(covered, Image.Resampling.BILINEAR)
    image.paste(layer, (round(left), round(top)), layer)
    return image


def peak_pictures(
    scorer: Scorer, source: Source, video: FrameScores, events: Sequence[Event]
) -> dict[Event, str]:
    """Each event's peak frame, as a JPEG in base64."""
    assert video.centres is not None
    half = scorer.run.config.footage.gap_s * scorer.run.config.footage.stride / 2
    # The nearest segment's middle frame is sound, and is the moment that its heat map shows.
    peaks = {
        event: float(video.times[video.centres[abs(video.centres - event.peak_frame + 1).argmin()]])
        for event in events
    }
    waiting, pictures = set(peaks.values()), {}
    frames: dict[float, Picture] = {}

    def keep(frame: Frame) -> None:
        if frame.picture and frame.time_s in waiting:
            frames[frame.time_s] = frame.picture(True)

    reader = VideoInput(scorer.run, source, warn=False)
    reader.reader.on_frame = keep
    for segment in reader:
        for time in [time for time in frames if abs(time - segment.time_s) < half]:
            picture = frames.pop(time)
            waiting.remove(time)
            heat = None if segment.values is None else heat_of(scorer, segment.values)
            size = _WIDTH, max(1, round(_WIDTH * picture.shape[0] / picture.shape[1]))
            paint(scorer.run, picture, heat, size).save(jpeg := io.BytesIO(), "JPEG", quality=80)
            pictures[time] = base64.b64encode(jpeg.getvalue()).decode()
        if not waiting:
            break
    return {event: pictures[time] for event, time in peaks.items() if time in pictures}
