"""Teaches a trained model more normal footage, without the footage that it was trained on.

Nothing that it has learnt is trained again, so it forgets nothing. The appearance cue gets more
stills in its memory. The motion cue gets a layer of exceptions, which learns to tell the hot cells
of the new footage from those of synthetic anomalies.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from htsnet_jax.config import CELL, Config, with_settings
from htsnet_jax.console import log, progress_bar
from htsnet_jax.model.detector import Detector, Variables, scoring_batch_size, with_params
from htsnet_jax.model.motion.exceptions import EXCEPTION_LAYER, Exceptions
from htsnet_jax.scoring.model import Model
from htsnet_jax.scoring.stream import score_segments
from htsnet_jax.training.appearance.memory import extended_memory
from htsnet_jax.training.data.feed import Batch
from htsnet_jax.training.data.training_set import TrainingSet, with_blobs
from htsnet_jax.training.data.variety import farthest_points
from htsnet_jax.training.phase import Setup
from htsnet_jax.training.sharding import Devices
from htsnet_jax.training.synthetic.phase import crop_sampler, make_crops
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

_cells = jax.jit(Detector.cells, static_argnums=0)


def add_footage(model: Model, data: TrainingSet) -> tuple[Config, Variables]:
    """The settings and the variables of a model that takes this footage as normal."""
    config, variables = model.config, jax.device_get(model.variables)
    if cue := model.detector.appearance:
        variables["memory"] = memory = extended_memory(variables["memory"], data, cue)
        added = len(memory["stills"]) - config.appearance.memory
        config = with_settings(config, {"appearance.added": added})
    rng = np.random.default_rng(config.seed)
    if not (found := list(_hot_cells(model, data, rng))):
        log.info("The motion in this footage is normal to the run already.")
        return config, variables
    new = _draw(np.concatenate(found), _DRAWN_CELLS, rng)
    earlier = variables.get("exceptions", new)
    # The earlier exceptions weigh as much as the new ones.
    normal = np.concatenate([new, _draw(earlier, _DRAWN_CELLS, rng)])
    anomalous = _draw(_synthetic_cells(model, data), 2 * _DRAWN_CELLS, rng)
    layer = jax.device_get(_fit(jax.random.key(config.seed), normal, anomalous))
    encoder = variables["params"]["encoder"] | {EXCEPTION_LAYER: layer}
    pool = np.concatenate([earlier[:_KEPT_CELLS], new[: 2 * _KEPT_CELLS]])
    kept = {"exceptions": pool[farthest_points(pool, _KEPT_CELLS)]}
    config = with_settings(config, {"encoder.exceptions": _KEPT_CELLS})
    return config, with_params(variables, encoder=encoder) | kept


def _draw(cells: Cells, count: int, rng: np.random.Generator) -> Float[np.ndarray, "count d"]:
    return cells[rng.choice(len(cells), count, replace=len(cells) < count)]


def _hot_cells(model: Model, data: TrainingSet, rng: np.random.Generator) -> Iterator[Cells]:
    """The hot cells of the segments that are near an alarm, each seen at several small shifts."""
    motion, starts = replace(model, detector=replace(model.detector, appearance=None)), []
    with progress_bar("Finding the alarms", data.normal_seconds) as update:
        for video, start, stop, _ in data.normal_parts(held_out=False):
            evidence = score_segments(motion, video.segments(start, stop)).evidence[:, 0]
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
        heat, cells = jax.device_get(_cells(model.detector, model.variables, batch, None))
        if (heat > _HOT).any():
            yield cells[heat > _HOT]


def _synthetic_cells(model: Model, data: TrainingSet) -> Cells:
    """The hot cells of synthetic anomalies that are made from the footage. They must stay hot."""
    config = with_settings(model.config, {"training.crowded": 0.0, "training.one_way": None})
    setup = Setup(config, with_blobs(data, config), Devices.all(jax.local_devices()[:1]))
    sampler, found = crop_sampler(setup), []
    choose = jax.jit(jax.vmap(sampler.choose, (0, 0, None)))

    @jax.jit
    def anomalies(variables: Variables, key: Array, patches: Batch) -> tuple[Array, Array]:
        crops, positions = make_crops(setup, key, jax.tree.map(lambda x: x[0], patches))
        heat, cells = model.detector.cells(variables, crops.pixels, positions)
        return crops.positive & (heat > _HOT), cells

    index = jax.device_put(sampler.index)
    with progress_bar("Making anomalies", _SYNTHETIC_BATCHES) as update:
        for step, key in enumerate(
            jax.random.split(jax.random.key(config.seed), _SYNTHETIC_BATCHES)
        ):
            plan = jax.device_get(choose(key[None], np.array([step], np.int32), index))
            patches = Batch(plan, sampler.read(plan, data.buffer))
            hot, cells = jax.device_get(anomalies(model.variables, key, patches))
            found.append(cells[hot])
            update(advance=1)
    return np.concatenate(found)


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
