"""Teaches a trained model more normal footage, without the footage that it was trained on.

Nothing is trained again, so it forgets nothing. The appearance cues get more in their memories, and
the motion cue remembers the cells that were hot in the new footage.
"""

from collections.abc import Iterator

import jax
import numpy as np
from jaxtyping import Float

from htsnet_jax.config import CELL
from htsnet_jax.messages import log, progress_bar
from htsnet_jax.model.cue import Variables, with_params
from htsnet_jax.model.encoder import MOTION
from htsnet_jax.model.motion.encoder import TAUGHT, MotionEncoder
from htsnet_jax.model.operations import scoring_batch_size
from htsnet_jax.scoring.stages import call_compiled
from htsnet_jax.scoring.stream import TrainedModel, score_segments
from htsnet_jax.training.data.selection import farthest_points
from htsnet_jax.training.data.training_set import TrainingSet
from htsnet_jax.training.fit import CUE_TRAINING
from htsnet_jax.training.phase import Setup
from htsnet_jax.training.sharding import Devices
from htsnet_jax.video.segments import in_batches

_NEAR_ALARM = -1.0
"""A segment is learnt from if its motion evidence is above this."""
_HOT = -1.0
"""So are its cells with a logit above this."""
_MAX_VIEWS, _VIEWS_OF_A_SEGMENT = 1024, 8
_KEPT_CELLS, _DRAWN_CELLS = 4096, 32_768

Cells = Float[np.ndarray, "cells d"]


def add_footage(model: TrainedModel, data: TrainingSet) -> Variables:
    """The variables of a model that takes this footage as normal."""
    config, variables = model.config, jax.device_get(model.variables)
    setup = Setup(config, data, Devices.all(jax.local_devices()[:1]))
    for cue in model.detector.cues[1:]:
        more = CUE_TRAINING[type(cue)](cue, setup).more_memory(cue.memory(variables))
        variables = cue.with_memory(variables, **more)
    rng = np.random.default_rng(config.seed)
    if not (found := list(_hot_cells(model, data, rng))):
        log.info("The motion in this footage is normal to the run already.")
        return variables
    encoder, new = variables["params"]["encoder"], rng.permutation(np.concatenate(found))
    pool = np.concatenate([encoder.get(TAUGHT, new[:0]), new[:_DRAWN_CELLS]])
    # The most varied cells cover the others, so a full memory keeps each lesson.
    kept = pool[farthest_points(pool, min(_KEPT_CELLS, len(pool)))]
    return with_params(variables, encoder=encoder | {TAUGHT: kept})


def _hot_cells(model: TrainedModel, data: TrainingSet, rng: np.random.Generator) -> Iterator[Cells]:
    """The hot cells of the segments that are near an alarm, each seen at several small shifts."""
    motion, starts = model.with_cues([MOTION]), []
    with progress_bar("Finding the alarms", data.normal_seconds) as update:
        for video, start, stop, _ in data.normal_parts(held_out=False):
            evidence = score_segments(motion, video.segments(start, stop)).evidence[MOTION]
            own = video.segment_starts(start, stop)[evidence > _NEAR_ALARM]
            starts += [(video, first, stop - video.span) for first in own.tolist()]
            update(advance=(stop - start) * data.sample_period_s)

    def view(number: int) -> np.ndarray:
        video, first, last = starts[number % len(starts)]
        values = np.asarray(video.segment(min(first + rng.integers(video.stride), last)).values)
        down, right = rng.integers(CELL, size=2)
        padded = np.pad(values, [(0, 0), (CELL // 2,) * 2, (CELL // 2,) * 2], "edge")
        return padded[:, down : down + values.shape[1], right : right + values.shape[2]]

    encoder = model.detector.encoder
    assert isinstance(encoder, MotionEncoder)
    numbers = rng.permutation(_VIEWS_OF_A_SEGMENT * len(starts))[:_MAX_VIEWS]
    for batch in in_batches(map(view, numbers), scoring_batch_size()):
        heat, cells = call_compiled(encoder.cells, model.variables, batch, None)
        if (hot := heat > _HOT).any():
            yield cells[hot]
