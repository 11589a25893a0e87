"""The appearance phase: the edge function learns to tell new objects from the usual changes.

A training still's neighbours come from other times, so the network sees what usually varies.
"""

from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from htsnet_jax.model.appearance.cue import AppearanceCue
from htsnet_jax.model.appearance.stills import StillMaker, describe, median, standardise
from htsnet_jax.model.cue import Variables
from htsnet_jax.training.appearance.objects import LabelledStill, add_objects
from htsnet_jax.training.calibration import near_in_time_s
from htsnet_jax.training.data.feed import Batches
from htsnet_jax.training.data.moments import Moment, apply_to_all, moments_of
from htsnet_jax.training.data.selection import farthest_points
from htsnet_jax.training.data.training_set import TrainingSet
from htsnet_jax.training.phase import CueTraining, Setup
from htsnet_jax.training.state import Losses, State
from htsnet_jax.training.synthetic.phase import cell_loss

_ADDED_AT_ONCE, _MAX_ADDED = 128, 768
_TRAINING_STILLS = 1024
"""Half of them are the most varied, and half are drawn at random."""


class StillBatch(NamedTuple):
    stills: LabelledStill
    hidden: Float[Array, "n memory"]
    """1 for each of the memory's stills that is too close in time to be a neighbour."""


def train_step(state: State, batch: StillBatch) -> tuple[State, Losses]:
    cue, (stills, hidden) = state.detector.cue(AppearanceCue.name), batch

    def loss(variables: Variables) -> tuple[Losses, None]:
        params, memory = {"params": variables["params"][cue.name]}, cue.memory(variables)["stills"]
        past = stills.past, stills.accepted
        heat, _ = cue.graph.apply(params, stills.pixels[:, None], memory, hidden, past)
        return {cue.name: cell_loss(heat, stills.positive, stills.negative)}, None

    state, losses, _ = state.update(loss, (cue.name,))
    return state, losses


def appearance_training(cue: AppearanceCue, setup: Setup) -> CueTraining:
    normal = cache(lambda: choose_stills(setup.data, cue, setup.config.seed))
    split = setup.devices.split

    def make(key: Array, data: tuple[Array, ...]) -> StillBatch:
        stills, times, memory_times, near_s = data
        stills_key, objects_key = jax.random.split(key)
        own, other = jax.random.randint(stills_key, (2, cue.settings.batch), 0, len(stills))
        keys = jax.random.split(objects_key, len(own))
        made = split(jax.vmap(add_objects)(keys, *split((stills[own], stills[other]))))
        return StillBatch(made, 1.0 * (abs(memory_times - times[own, None]) < near_s))

    def batches(state: State) -> Batches:
        memory_times = cue.memory(state.variables)["times"]
        return Batches(
            make, (normal().stills, normal().times, memory_times, near_in_time_s(setup.data))
        )

    return CueTraining(
        lambda: normal().memory,
        train_step,
        batches,
        cue.settings.learning_rate,
        more_memory=partial(extended_memory, data=setup.data, cue=cue),
    )


class NormalStills(NamedTuple):
    memory: dict[str, Any]
    stills: Float[np.ndarray, "n h w"]
    """To train on. None of them is held out."""
    times: Float[np.ndarray, " n"]


def choose_stills(data: TrainingSet, cue: AppearanceCue, seed: int) -> NormalStills:
    """The memory takes the most varied stills, so it keeps rare states, also held-out ones."""
    stills, points, clock, trains = _candidates(data, cue)
    usable = np.flatnonzero(trains)
    kept = farthest_points(points, cue.settings.memory)
    varied = usable[farthest_points(points[usable], _TRAINING_STILLS // 2)]
    drawn = np.concatenate([varied, np.random.default_rng(seed).choice(usable, len(varied))])
    return NormalStills({"stills": stills[kept], "times": clock[kept]}, stills[drawn], clock[drawn])


def extended_memory(memory: Any, data: TrainingSet, cue: AppearanceCue) -> dict[str, Any]:
    """The memory, with the stills of more footage that are least like those in it."""
    stills, points, clock, _ = _candidates(data, cue)
    known = np.asarray(describe(standardise(jnp.asarray(memory["stills"]))))
    first = cue.settings.memory
    count = min(len(known) + int(np.clip(len(stills) // 8, 1, _ADDED_AT_ONCE)), first + _MAX_ADDED)
    # Once there is no room, the added stills are chosen again from the old and the new.
    given = len(known) if count < first + _MAX_ADDED else first
    kept = farthest_points(np.concatenate([known, points]), count, given)
    columns = {"stills": stills, "times": clock, "hidden": np.zeros_like(clock)}
    return memory | {k: np.concatenate([memory[k], new])[kept] for k, new in columns.items()}


def _candidates(data: TrainingSet, cue: AppearanceCue) -> tuple[np.ndarray, ...]:
    """Stills from all over the footage, their descriptors and times, and which are not held out."""
    moments = moments_of(data, cue.stills)
    stills, points = apply_to_all(partial(_stills, cue.stills), moments, Moment.pictures)
    times = np.array([moment.time_s for moment in moments], np.float32)
    return stills, points, times, np.array([not moment.held_out for moment in moments])


@partial(jax.jit, static_argnums=0)
def _stills(
    maker: StillMaker, frames: UInt8[Array, "n frames height width"]
) -> tuple[Float[Array, "n h w"], Float[Array, "n d"]]:
    stills = median(jax.vmap(maker.thumbnails)(frames))
    return stills, describe(standardise(stills))
