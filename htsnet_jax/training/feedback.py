"""Teaches a trained model more normal footage, without the footage that it was trained on.

Nothing that it has learnt is trained again, so it forgets nothing. The appearance cue gets more
stills in its memory. The motion cue gets a layer of exceptions, which learns to tell the hot cells
of the new footage from those of synthetic anomalies.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from htsnet_jax.config import CELL, with_settings
from htsnet_jax.messages import log, progress_bar
from htsnet_jax.model.appearance.cue import AppearanceCue
from htsnet_jax.model.cue import Variables, with_params
from htsnet_jax.model.encoder import MOTION
from htsnet_jax.model.motion.encoder import EXCEPTIONS, Exceptions, MotionEncoder
from htsnet_jax.model.operations import scoring_batch_size
from htsnet_jax.model.patches.cue import PatchCue
from htsnet_jax.scoring.stages import call_compiled
from htsnet_jax.scoring.stream import TrainedModel, score_segments
from htsnet_jax.training import patches
from htsnet_jax.training.appearance.phase import extended_memory
from htsnet_jax.training.data.selection import farthest_points
from htsnet_jax.training.data.training_set import TrainingSet, with_blobs
from htsnet_jax.training.phase import Setup
from htsnet_jax.training.sharding import Devices
from htsnet_jax.training.state import Schedule
from htsnet_jax.training.synthetic.phase import crop_batches
from htsnet_jax.video.segments import in_batches

_NEAR_ALARM = -1.0
"""A segment is learnt from if its motion evidence is above this."""
_HOT = -1.0
"""So are its cells with a logit above this."""
_MAX_VIEWS, _VIEWS_OF_A_SEGMENT = 1024, 8
_SYNTHETIC_BATCHES = 100
_KEPT_CELLS, _DRAWN_CELLS = 2048, 32_768
_STEPS, _BATCH, _LEARNING_RATE = 3000, 256, 0.005
_EXCEPTION_WEIGHT = 2.0
_NOISE = 0.3
"""As a share of each input's deviation. It makes the layer cover motion that is only similar."""

Cells = Float[np.ndarray, "cells d"]


def add_footage(model: TrainedModel, data: TrainingSet) -> Variables:
    """The variables of a model that takes this footage as normal."""
    config, variables = model.config, jax.device_get(model.variables)
    for cue in model.detector.cues:
        if isinstance(cue, AppearanceCue):
            variables = cue.with_memory(
                variables, **extended_memory(cue.memory(variables), data, cue)
            )
        elif isinstance(cue, PatchCue):
            memory = patches.extended_memory(cue.memory(variables), data, cue, config.seed)
            variables = cue.with_memory(variables, **memory)
    rng = np.random.default_rng(config.seed)
    if not (found := list(_hot_cells(model, data, rng))):
        log.info("The motion in this footage is normal to the run already.")
        return variables
    new = _draw(np.concatenate(found), _DRAWN_CELLS, rng)
    earlier = variables.get(EXCEPTIONS, new)
    # The earlier exceptions weigh as much as the new ones.
    normal = np.concatenate([new, _draw(earlier, _DRAWN_CELLS, rng)])
    anomalous = _draw(_synthetic_cells(model, data), 2 * _DRAWN_CELLS, rng)
    layer = jax.device_get(_fit(jax.random.key(config.seed), normal, anomalous))
    encoder = variables["params"]["encoder"] | {EXCEPTIONS: layer}
    pool = np.concatenate([earlier[:_KEPT_CELLS], new[: 2 * _KEPT_CELLS]])
    kept = pool[farthest_points(pool, _KEPT_CELLS)]
    return with_params(variables, encoder=encoder) | {EXCEPTIONS: kept}


def _draw(cells: Cells, count: int, rng: np.random.Generator) -> Float[np.ndarray, "count d"]:
    return cells[rng.choice(len(cells), count, replace=len(cells) < count)]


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

    numbers = rng.permutation(_VIEWS_OF_A_SEGMENT * len(starts))[:_MAX_VIEWS]
    for batch in in_batches(map(view, numbers), scoring_batch_size()):
        heat, cells = call_compiled(_encoder_of(model).cells, model.variables, batch, None)
        if (heat > _HOT).any():
            yield cells[heat > _HOT]


def _synthetic_cells(model: TrainedModel, data: TrainingSet) -> Cells:
    """The hot cells of synthetic anomalies that are made from the footage. They must stay hot."""
    config = with_settings(model.config, {"training.crowded": 0.0, "training.one_way": None})
    setup = Setup(config, with_blobs(data, config), Devices.all(jax.local_devices()[:1]))
    schedule, found = Schedule(config.seed, 0, _SYNTHETIC_BATCHES, 0.0), []
    with progress_bar("Making anomalies", _SYNTHETIC_BATCHES) as update:
        for crops, positions in setup.feed(crop_batches(setup), schedule, 0):
            heat, cells = call_compiled(
                _encoder_of(model).cells, model.variables, crops.pixels, positions
            )
            found.append(cells[np.asarray(crops.positive) & (heat > _HOT)])
            update(advance=1)
    return np.concatenate(found)


def _encoder_of(model: TrainedModel) -> MotionEncoder:
    assert isinstance(model.detector.encoder, MotionEncoder)
    return model.detector.encoder


@jax.jit
def _fit(key: Array, normal: Float[Array, "n d"], anomalous: Float[Array, "m d"]) -> Any:
    layer, adam = Exceptions(), optax.adam(optax.cosine_decay_schedule(_LEARNING_RATE, _STEPS))
    deviation = jnp.concatenate([normal, anomalous]).std(axis=0)

    def loss(params: Any, key: Array) -> Array:
        *keys, noise_key = jax.random.split(key, 3)
        draw = partial(jax.random.choice, shape=(_BATCH,))
        cells = jnp.stack([draw(k, x) for k, x in zip(keys, (normal, anomalous), strict=True)])
        cells += _NOISE * deviation * jax.random.normal(noise_key, cells.shape)
        logits: Any = layer.apply({"params": params}, cells)
        return (_EXCEPTION_WEIGHT * jax.nn.softplus(-logits[0]) + jax.nn.softplus(logits[1])).mean()

    def step(number: Array, carry: Any) -> Any:
        params, moments = carry
        gradients = jax.grad(loss)(params, jax.random.fold_in(key, number))
        updates, moments = adam.update(gradients, moments)
        return optax.apply_updates(params, updates), moments

    start = layer.init(key, normal[:1])["params"]
    return jax.lax.fori_loop(0, _STEPS, step, (start, adam.init(start)))[0]
