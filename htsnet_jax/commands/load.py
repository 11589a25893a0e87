"""A trained run, for use in one's own JAX code."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float, Shaped

from htsnet_jax.commands.datasets import open_inputs
from htsnet_jax.errors import UserError
from htsnet_jax.model.detector import Variables
from htsnet_jax.run import Run
from htsnet_jax.scoring.inputs import open_input


class Segments(NamedTuple):
    values: Shaped[np.ndarray, "n ..."]
    mask: Bool[np.ndarray, " n"]
    """False where a segment would span a gap or a broken frame."""
    times: Float[np.ndarray, " n"]
    """Of each middle frame, in seconds; for a feature file, the row's index."""


def load(run: str | Path) -> tuple[Variables, Callable[..., Float[Array, " n"]]]:
    """The variables, and a pure function `score(variables, segments, mask=None)`.

    It takes one video's consecutive segments, as grey levels from 0 to 255 at the run's working
    size (RGB for a backbone, rows for features), and gives each a score. It works under jit, vmap
    and grad.
    """
    opened = Run.open(run)
    return opened.variables(), opened.detector.score


def read_segments(run: str | Path, video: str | Path, fps: float | None = None) -> Segments:
    """A whole video's segments in memory, just as the commands cut them."""
    opened = Run.open(run)
    source, *others = open_inputs(opened, [video], fps, 1)
    if others:
        raise UserError(f"{video} holds several videos. Name one.")
    segments = list(open_input(opened, source))
    if (sample := next((s.values for s in segments if s.values is not None), None)) is None:
        raise UserError(f"{video} has no segment free of gaps and broken frames.")
    blank = np.zeros_like(sample)
    return Segments(
        np.stack([blank if s.values is None else s.values for s in segments]),
        np.array([s.values is not None for s in segments]),
        np.array([s.time_s for s in segments]),
    )
