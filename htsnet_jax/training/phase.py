"""The base of the training phases, what they share, and how long each is."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np

from htsnet_jax.config import Config, flatten, with_settings
from htsnet_jax.datasets.download import Backbone
from htsnet_jax.messages import UserError
from htsnet_jax.model.cue import Variables
from htsnet_jax.model.detector import Detector
from htsnet_jax.model.encoder import MOTION, VIEWS
from htsnet_jax.scoring.stream import TrainedModel
from htsnet_jax.training.calibration import MIN_HOURS, calibrate_cue
from htsnet_jax.training.data.feed import Batches, Feed, TrainStep
from htsnet_jax.training.data.training_set import TrainingSet
from htsnet_jax.training.sharding import Devices
from htsnet_jax.training.state import Losses, Schedule, State
from htsnet_jax.video.input_spec import InputKind

_MIN_STEPS, _MAX_STEPS = 1000, 4000
_STEPS_PER_10_S = 50
_SNOW, _STEPS_FOR_SNOW = 0.1, 3000
"""A shorter run cannot learn to tell flakes and threads from runners, and would miss runners."""

_DEFAULTS = {
    # For the CNN, and for features.
    "steps": (_MAX_STEPS, 200),
    "training.learning_rate": (4e-3, 5e-4),
    "weak.classifier_steps": (300, 100),
    "weak.learning_rate": (1e-3, 3e-4),
    "weak.bag": ((2, 6), (32, 32)),
}
DEPENDS_ON_DATA = (*_DEFAULTS, "appearance.learned", "training.snow")
"""The settings for which null means a value that suits the data. A run stores that value."""


@dataclass(frozen=True)
class Setup:
    """What all phases of a run share."""

    config: Config
    data: TrainingSet
    devices: Devices
    network: nn.Module | None = None
    """A user's own encoder."""
    backbone: Backbone | None = None
    """The weights of the appearance cue's pretrained patches."""

    @property
    def detector(self) -> Detector:
        """The detector for the cached videos, which hold a backbone's features if there is one."""
        spec, weak = self.data.spec.after_backbone, bool(self.data.classes)
        return Detector.build(self.config, spec, weak, self.network)

    @property
    def crop_count(self) -> int:
        """The encoder's crops that weak training uses. A mirror would reverse one-way traffic."""
        one_way = self.data.blobs and np.any(self.data.blobs.one_way)
        return VIEWS if one_way else self.detector.encoder.crop_count

    def feed(self, batches: Batches, schedule: Schedule, first_step: int) -> Feed:
        return Feed(
            batches, schedule, first_step, self.data.buffer, self.devices, self.config.machine
        )

    def model(self, variables: Variables) -> TrainedModel:
        """A model on this host's first device, to score cached videos between steps."""
        local = jax.device_put(jax.device_get(variables))
        return TrainedModel(self.config, self.detector, local, classes=self.data.classes)

    def encoder_model(self, variables: Variables) -> TrainedModel:
        """The same with only the encoder, and any cue that adds to its logit."""
        cues = [cue.name for cue in self.detector.cues if MOTION in (cue.name, cue.adds_to)]
        return self.model(variables).with_cues(cues)


@dataclass(frozen=True)
class Phase(ABC):
    """Jitted steps under one schedule, and then a finishing step on the host.

    A phase must compute all it needs from the state, so that a run can resume anywhere in it.
    """

    name: str
    train_step: TrainStep
    setup: Setup
    schedule: Schedule

    def begin(self, state: State) -> tuple[State, Feed]:
        """Gives the state under this phase's schedule, and the batches that are left of it."""
        if not self.schedule.start <= int(state.step) <= self.schedule.stop:
            raise UserError(
                f"The {self.name} phase cannot begin at step {state.step}. "
                "Begin and finish each phase in order."
            )
        schedule, batches = self.prepare(state)
        feed = self.setup.feed(batches, schedule, int(state.step))
        return state.replace(schedule=self.setup.devices.replicate(schedule)), feed

    def finish(self, state: State) -> State:
        """Does what needs a pass over whole videos, and gives the state for the next phase."""
        state = self.complete(jax.device_get(state))
        fresh = jax.tree.map(np.zeros_like, state.optimiser)
        state = state.replace(optimiser=fresh, step=np.int32(self.schedule.stop + 1))
        return self.setup.devices.replicate_state(state)

    @abstractmethod
    def prepare(self, state: State) -> tuple[Schedule, Batches]:
        """The phase's schedule, and how to make its batches."""

    @abstractmethod
    def complete(self, state: State) -> State:
        """The phase's own part of `finish`. The state is on the host."""


def _no_step(state: State, _batch: Any) -> tuple[State, Losses]:
    return state, {}


class CueTraining(NamedTuple):
    """How a cue beside the encoder is trained. It may have a memory to fill, steps, or both."""

    memory: Callable[[], dict[str, Any]] = dict
    """Gives entries of the cue's memory, before the run's first step."""
    train_step: TrainStep = _no_step
    batches: Callable[[State], Batches] = lambda _state: Batches(lambda _key, _data: None)
    learning_rate: float | None = None
    late_memory: Callable[[], dict[str, Any]] = dict
    """Gives more entries after the cue's own steps, so that earlier checkpoints stay small."""
    more_memory: Callable[[dict[str, Any]], dict[str, Any]] = dict
    """For `train --from`: gives a finished run's memory, with the setup's footage added to it."""


@dataclass(frozen=True)
class CuePhase(Phase):
    """Trains one cue by itself, and then calibrates it."""

    training: CueTraining

    def prepare(self, state: State) -> tuple[Schedule, Batches]:
        return self.schedule, self.training.batches(state)

    def complete(self, state: State) -> State:
        cue = self.setup.detector.cue(self.name)
        variables = cue.with_memory(state.variables, **self.training.late_memory())
        model = self.setup.model(variables).with_cues([MOTION, self.name])
        return state.replace(variables=calibrate_cue(model, self.setup.data, self.name))


def resolve_defaults(config: Config, data: TrainingSet) -> Config:
    """Fills in the settings that depend on the data.

    Short footage, and features, get fewer steps to avoid overfitting.
    """
    frames, given = data.spec.kind is InputKind.FRAMES, flatten(config)
    defaults: dict[str, Any] = {
        name: cnn if frames else other for name, (cnn, other) in _DEFAULTS.items()
    }
    if frames:
        steps = _MIN_STEPS + _STEPS_PER_10_S * round(data.normal_seconds / 10)
        defaults["steps"] = min(_MAX_STEPS, steps)
    enough_steps = (config.steps or defaults["steps"]) >= _STEPS_FOR_SNOW
    defaults["training.snow"] = _SNOW if enough_steps else 0.0
    long = data.hours(held_out=False) >= MIN_HOURS
    defaults["appearance.learned"] = long or not data.spec.kind.uses_patches(config)
    return with_settings(config, {k: v for k, v in defaults.items() if given[k] is None})


def phase_lengths(config: Config, detector: Detector, weak: bool) -> list[int]:
    """The steps of each phase. The first has `steps`, whichever it is."""
    assert config.steps and config.weak.classifier_steps, "call resolve_defaults first"
    lengths = [config.steps] if detector.spec.kind.uses_synthesis(config) else []
    lengths += [cue.steps for cue in detector.cues if cue.steps is not None]
    if weak:
        lengths += [config.weak.classifier_steps, config.weak.cleaner_steps] * config.weak.rounds
    return [config.steps, *lengths[1:]]
