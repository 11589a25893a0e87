"""Loads a trained run as a pure function, for use in your own JAX code."""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import numpy as np
from jaxtyping import Array, Bool, Float, Shaped

from htsnet_jax.checks import PathArgument, checked
from htsnet_jax.commands.inputs import open_video
from htsnet_jax.model.detector import Variables
from htsnet_jax.runs.folder import RunFolder
from htsnet_jax.video.readers import open_reader
from htsnet_jax.video.segments import no_valid_segment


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
def read_segments(run: PathArgument, video: Any, fps: float | None = None) -> Segments:
    """Reads all of a video's segments into memory, as the commands cut them."""
    folder = RunFolder.settings_of(run)
    source = open_video(folder, video, fps, frames_per_row=1)
    reader = open_reader(source, folder.spec, folder.config.footage, folder.backgrounds())
    segments = [(segment.values, segment.time_s) for segment in reader]
    if (sample := next((values for values, _ in segments if values is not None), None)) is None:
        raise no_valid_segment(source, folder.config.footage)
    blank = np.zeros_like(sample)
    return Segments(
        np.stack([blank if values is None else values for values, _ in segments]),
        np.array([values is not None for values, _ in segments]),
        np.array([time_s for _, time_s in segments]),
    )
