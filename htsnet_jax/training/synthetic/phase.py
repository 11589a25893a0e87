"""The synthetic phase: the encoder and the head learn from anomalies that each step makes."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import jax
from jaxtyping import Array

from htsnet_jax.model.detector import Variables, with_params
from htsnet_jax.model.encoding import Positions, positions_of
from htsnet_jax.model.motion.encoder import PIXEL_LAYER
from htsnet_jax.training.calibration import calibrate_motion
from htsnet_jax.training.data.feed import Advance, Batch, feed
from htsnet_jax.training.phase import Phase, Setup
from htsnet_jax.training.schedule import Schedule, StepKeys, split_into
from htsnet_jax.training.state import Losses, State, apply_gradients
from htsnet_jax.training.synthetic.crops import Crop, synthesise
from htsnet_jax.training.synthetic.losses import synthetic_losses
from htsnet_jax.training.synthetic.sampling import CropSampler


@dataclass(frozen=True)
class SyntheticPhase(Phase):
    title = "synthetic"

    def start(self, state: State) -> AbstractContextManager[Advance]:
        setup = self.setup
        samplers = [crop_sampler(setup)]
        return feed(
            self.step,
            self.schedule,
            samplers,
            setup.data.buffer,
            setup.devices,
            setup.config.machine,
        )

    def step(self, state: State, schedule: Schedule, patches: Batch) -> tuple[State, Losses]:
        return self.learn(
            state, schedule, *make_crops(self.setup, schedule.key(state.step), patches)
        )

    def learn(
        self, state: State, schedule: Schedule, crops: Crop, positions: Positions
    ) -> tuple[State, Losses]:
        """The step from ready crops on."""
        config, detector = self.setup.config, self.setup.detector
        keys = split_into(StepKeys, schedule.key(state.step))

        def loss(variables: Variables) -> tuple[Losses, Any]:
            return synthetic_losses(detector, _freeze_pixels(variables), keys, crops, positions)

        optimiser = schedule.optimiser(config)
        state, losses, statistics = apply_gradients(state, optimiser, loss, ("encoder", "head"))
        return state._replace(variables=state.variables | {"batch_stats": statistics}), losses

    def finish(self, state: State) -> State:
        calibrated = calibrate_motion(self.setup.motion_model(state.variables), self.setup.data)
        one_class = state.variables if self.setup.data.segments else {}
        return state._replace(variables=calibrated, one_class=one_class)


def crop_sampler(setup: Setup) -> CropSampler:
    assert setup.data.blobs
    return CropSampler(setup.config, setup.data.spec.size, setup.data.blobs, setup.devices)


def make_crops(setup: Setup, step_key: Array, patches: Batch) -> tuple[Crop, Positions]:
    """This step's training crops, and where they are in the frame."""
    keys, (plan, pixels) = split_into(StepKeys, step_key), patches
    plan, pixels = setup.devices.split((plan, pixels))
    positions = positions_of(plan.scene_corner, pixels.shape[2:], setup.data.spec.size)
    crops = synthesise(keys.synthesis, plan, pixels, setup.config.training)
    return setup.devices.split(crops), positions


def _freeze_pixels(variables: Variables) -> Variables:
    """Stops the gradient to the pixel layer. Real anomalies do not look like synthetic ones."""
    encoder = {
        name: jax.lax.stop_gradient(layer) if name == PIXEL_LAYER else layer
        for name, layer in variables["params"]["encoder"].items()
    }
    return with_params(variables, encoder=encoder)
