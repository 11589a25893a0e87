"""`htsnet_jax.Model`: scores videos from Python, and writes nothing."""

from dataclasses import dataclass, replace
from typing import Any

import flax.linen as nn
import numpy as np
from jaxtyping import Float

from htsnet_jax.checks import PathArgument, checked
from htsnet_jax.commands.inputs import open_video
from htsnet_jax.runs.folder import RunFolder
from htsnet_jax.scoring.events import Event
from htsnet_jax.scoring.videos import score_video
from htsnet_jax.video.faults import Fault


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
        self, video: Any, fps: float | None = None, frames_per_row: int | None = None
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
