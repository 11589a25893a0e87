"""The appearance phase: the edge function learns to tell new objects from the usual changes.

A training still's neighbours come from other times, so the network sees what usually varies.
"""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
from jaxtyping import Array, Float

from htsnet_jax.model.detector import Variables
from htsnet_jax.training.appearance.memory import hidden_near, near_in_time_s
from htsnet_jax.training.appearance.objects import add_objects
from htsnet_jax.training.calibration import calibrate_appearance
from htsnet_jax.training.data.feed import Advance, with_fixed_data
from htsnet_jax.training.phase import Phase
from htsnet_jax.training.schedule import Schedule, split_into
from htsnet_jax.training.state import Losses, State, apply_gradients
from htsnet_jax.training.synthetic.losses import cell_loss


class _Keys(NamedTuple):
    stills: Array
    objects: Array


@dataclass(frozen=True)
class AppearancePhase(Phase):
    title = "appearance"

    @property
    def data(self) -> tuple[Any, ...]:
        """The step's arguments after the state."""
        _, stills, times = self.setup.stills
        return self.schedule, stills, times, near_in_time_s(self.setup.data)

    def start(self, state: State) -> AbstractContextManager[Advance]:
        devices, machine = self.setup.devices, self.setup.config.machine
        return nullcontext(with_fixed_data(self.step, devices, machine, *self.data))

    def step(
        self,
        state: State,
        schedule: Schedule,
        stills: Float[Array, "n h w"],
        times: Float[Array, " n"],
        near_s: Float[Array, ""],
    ) -> tuple[State, Losses]:
        config, cue, split = (
            self.setup.config,
            self.setup.detector.appearance,
            self.setup.devices.split,
        )
        assert cue
        keys, memory = split_into(_Keys, schedule.key(state.step)), state.variables["memory"]
        own, other = jax.random.randint(keys.stills, (2, config.appearance.batch), 0, len(stills))
        made = split(add_objects(keys.objects, *split((stills[own], stills[other]))))
        hidden = hidden_near(memory["times"], times[own, None], times[own, None], near_s)

        def loss(variables: Variables) -> tuple[Losses, None]:
            params = {"params": variables["params"]["appearance"]}
            found: Any = cue.apply(
                params, made.pixels[:, None], memory["stills"], hidden, (made.past, made.accepted)
            )
            return {"appearance": cell_loss(found[0], made.positive, made.negative)}, None

        state, losses, _ = apply_gradients(state, schedule.optimiser(config), loss, ("appearance",))
        return state, losses

    def finish(self, state: State) -> State:
        model = self.setup.model(state.variables)
        return state._replace(variables=calibrate_appearance(model, self.setup.data))
