"""The appearance phase: the edge function learns to tell new objects from the usual changes.

A training still's neighbours come from other times, so the network sees what usually varies.
"""

from functools import cache
from typing import NamedTuple

import jax
from jaxtyping import Array, Float

from htsnet_jax.model.appearance.cue import AppearanceCue
from htsnet_jax.model.cue import Variables
from htsnet_jax.training.appearance.memory import choose_stills
from htsnet_jax.training.appearance.objects import LabelledStill, add_objects
from htsnet_jax.training.calibration import hidden_near, near_in_time_s
from htsnet_jax.training.data.feed import Batches
from htsnet_jax.training.phase import CueTraining, Setup
from htsnet_jax.training.state import Losses, State
from htsnet_jax.training.synthetic.phase import cell_loss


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
        made = split(add_objects(objects_key, *split((stills[own], stills[other]))))
        return StillBatch(
            made, hidden_near(memory_times, times[own, None], times[own, None], near_s)
        )

    def batches(state: State) -> Batches:
        memory_times = cue.memory(state.variables)["times"]
        return Batches(
            make, (normal().stills, normal().times, memory_times, near_in_time_s(setup.data))
        )

    return CueTraining(lambda: normal().memory, train_step, batches, cue.settings.learning_rate)
