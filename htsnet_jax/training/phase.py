"""The base of the training phases. A run goes through a list of phases, in order."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import ClassVar

import jax

from htsnet_jax.config import Config
from htsnet_jax.model.detector import Detector, Variables
from htsnet_jax.scoring.model import Model
from htsnet_jax.training.data.feed import Advance
from htsnet_jax.training.data.training_set import TrainingSet
from htsnet_jax.training.schedule import Schedule
from htsnet_jax.training.sharding import Devices
from htsnet_jax.training.state import State


@dataclass(frozen=True)
class Setup:
    """What all phases of a run share."""

    config: Config
    data: TrainingSet
    devices: Devices

    @property
    def detector(self) -> Detector:
        """The detector for the cached videos, which hold a backbone's features if there is one."""
        return Detector.build(self.config, self.data.spec.after_backbone, len(self.data.classes))

    def model(self, variables: Variables) -> Model:
        """A model on this host's first device, to score cached videos between steps."""
        local = jax.device_put(jax.device_get(variables))
        return Model(self.config, self.detector, local, classes=self.data.classes)


@dataclass(frozen=True)
class Phase(ABC):
    """Jitted steps under one schedule, and then a finishing step on the host.

    A phase must compute all it needs from the state, so that a run can resume anywhere in it.
    """

    title: ClassVar[str]
    """For progress messages."""

    setup: Setup
    schedule: Schedule

    @abstractmethod
    def start(self, state: State) -> AbstractContextManager[Advance]:
        """Gives the function that takes the phase's steps, each with its batch."""

    @abstractmethod
    def finish(self, state: State) -> State:
        """Completes the phase. The state is on the host."""
