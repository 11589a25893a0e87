"""The base of the training phases. A run goes through a list of phases, in order."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import flax.linen as nn
import jax
import numpy as np

from htsnet_jax.config import Config
from htsnet_jax.model.crops import VIEWS
from htsnet_jax.model.detector import Detector, Variables
from htsnet_jax.scoring.model import Model
from htsnet_jax.training.appearance.memory import NormalStills, choose_stills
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
    network: nn.Module | None = None
    """A user's own encoder."""

    @property
    def detector(self) -> Detector:
        """The detector for the cached videos, which hold a backbone's features if there is one."""
        spec, classes = self.data.spec.after_backbone, len(self.data.classes)
        return Detector.build(self.config, spec, classes, self.network)

    @cached_property
    def stills(self) -> NormalStills:
        assert self.detector.appearance
        return choose_stills(self.data, self.detector.appearance, self.config.seed)

    @property
    def crop_count(self) -> int:
        """The encoder's crops that weak training uses. A mirror would reverse one-way traffic."""
        one_way = self.data.blobs and np.any(self.data.blobs.one_way)
        return VIEWS if one_way else self.detector.encoder.crop_count

    def motion_model(self, variables: Variables) -> Model:
        """A model without the appearance cue, for work on the encoder alone."""
        return replace(self.model(variables), detector=replace(self.detector, appearance=None))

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
