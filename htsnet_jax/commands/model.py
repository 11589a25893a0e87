"""Uses a trained run from Python, as `htsnet_jax.Model` or as a pure function."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import flax.linen as nn
import numpy as np
from jaxtyping import Array, Bool, Float, Shaped

from htsnet_jax.checks import PathArgument, Positive, checked
from htsnet_jax.commands.inputs import open_video
from htsnet_jax.model.cue import Variables
from htsnet_jax.model.patches.colour import values_with_colour
from htsnet_jax.runs.folder import RunFolder
from htsnet_jax.scoring.events import Event
from htsnet_jax.scoring.tracker import score_video
from htsnet_jax.video.faults import Fault
from htsnet_jax.video.readers import reader_for, whole_video
from htsnet_jax.video.segments import no_valid_segment


@dataclass(frozen=True)
class Prediction:
    scores: Float[np.ndarray, " frames"]
    times: Float[np.ndarray, " frames"]
    """In seconds. NaN for features with no frame rate."""
    events: list[Event]
    faults: list[Fault]
    segment_times: Float[np.ndarray, " segments"]
    """Of each middle frame. A segment that would span a gap is left out."""
    heat_maps: Float[np.ndarray, "segments rows columns"]
    """Each cell's probability. Features and backbones have a single cell."""
    features: Float[np.ndarray, "segments width"]
    """The encoder's, as the graph head gets them."""


class Model:
    """A trained run, in memory. `Model.open` makes one."""

    def __init__(self, run: RunFolder) -> None:
        self._run, self._model = run, run.model()
        self.config, self.threshold = run.config, self._model.threshold
        self.classes = self._model.classes

    @staticmethod
    @checked
    def open(run: PathArgument, encoder: nn.Module | None = None) -> "Model":
        """A run that was trained with your own `encoder` needs that module again."""
        return Model(RunFolder.open(run, encoder))

    @checked
    def predict(
        self,
        video: Any,
        fps: Positive[float | None] = None,
        frames_per_row: Positive[int | None] = None,
    ) -> Prediction:
        """Scores a path, or a uint8 array of (frames, rows, columns[, 3]) at `fps`.

        A run on features takes a float array of (rows[, crops], D). Without `frames_per_row`, here
        or in the run's settings, each row counts as one frame.
        """
        source = open_video(self._run, video, fps, frames_per_row)
        source = replace(source, frames_per_row=source.frames_per_row or 1)
        found, events = score_video(self._model, source, heat_maps=True)
        assert found.heat_maps is not None
        assert found.segment_times is not None and found.features is not None
        return Prediction(
            found.scores,
            found.times,
            events,
            found.faults,
            found.segment_times,
            found.heat_maps / np.float32(255),
            found.features,
        )


class Segments(NamedTuple):
    values: Shaped[np.ndarray, "n ..."]
    mask: Bool[np.ndarray, " n"]
    """False for a segment that would span a gap or a broken frame."""
    times: Float[np.ndarray, " n"]
    """Of each middle frame, in seconds. For a feature file, the row's index."""


@checked
def load(
    run: PathArgument, encoder: nn.Module | None = None
) -> tuple[Variables, Callable[..., Float[Array, " n"]]]:
    """Gives the variables, and a pure function `score(variables, segments, mask=None)`.

    The function takes one video's consecutive segments, as `read_segments` gives them, and gives
    each a score. It works under jit, vmap and grad.
    """
    folder = RunFolder.open(run, encoder)
    return folder.variables(), folder.detector.score


@checked
def read_segments(run: PathArgument, video: Any, fps: Positive[float | None] = None) -> Segments:
    """Reads all of a video's segments into memory, as the commands cut them."""
    folder = RunFolder.settings_of(run)
    source = open_video(folder, video, fps, frames_per_row=1)
    reader = whole_video(reader_for(folder.spec, folder.config.footage), source)
    segments = [(values_with_colour(segment), segment.time_s) for segment in reader]
    if (sample := next((values for values, _ in segments if values is not None), None)) is None:
        raise no_valid_segment(source.path, folder.config.footage)
    blank = np.zeros_like(sample)
    return Segments(
        np.stack([blank if values is None else values for values, _ in segments]),
        np.array([values is not None for values, _ in segments]),
        np.array([time_s for _, time_s in segments]),
    )
