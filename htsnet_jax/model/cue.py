"""The interface of a cue, which is one way for a segment to be anomalous.

The forward pass works on columns: named arrays with an entry for each segment. A cue first encodes
each segment by itself. If it needs context, its stages then look at the segments around each one.
In the end, the column with the cue's name holds its logit. A cue for frames also fills the column
`cue.heat` with a logit for each cell of the frame.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float, Int, Real

from htsnet_jax.config import Config
from htsnet_jax.video.input_spec import InputSpec

Variables = dict[str, Any]
"""Flax collections. `params` and `memory` have an entry for each part of the model that has any."""
Columns = dict[str, Any]
"""Arrays by name, each with an entry for each of the same consecutive segments."""


class Stage(NamedTuple):
    """A step of the forward pass in which a segment's result depends on the segments around it."""

    compute: Callable[[Variables, Columns, Any], Columns]
    """A method that takes the variables, the selected columns and `live`, and gives new columns."""
    reads: tuple[str, ...]
    before: int
    after: int
    """A result depends on at most this many earlier and later segments."""
    selection: Callable[[Any, Any], tuple[Any, Any]] | None = None
    """It replaces `select`, for a stage that needs only some of those segments."""
    multiple: int = 1
    """The stage takes segments in batches of a multiple of this size."""
    crosses_files: bool = False
    """Whether the earlier segments may come from the file before."""

    def select(self, valid: Bool[Any, " n"], at: Int[Any, " m"]) -> tuple[Any, Any]:
        """The numbers of the segments that those in `at` read, and `live`: which of them count.

        It takes NumPy or JAX arrays, so that a stream can keep its past on the host.
        """
        if self.selection:
            return self.selection(valid, at)
        wanted = at[:, None] + np.arange(-self.before, self.after + 1)
        index = wanted.clip(0, len(valid) - 1)
        return index, valid[index] & (index == wanted)

    def batch_size(self, at_least: int) -> int:
        return math.ceil(at_least / self.multiple) * self.multiple


class Cue(ABC):
    """A cue holds no weights. Make it a frozen dataclass, so that equal cues share their code."""

    name: ClassVar[str]
    """The key of its variables and its evidence."""
    label: ClassVar[str | None] = None
    """The name that its events get, if that is not its own."""
    calibration_segments: ClassVar[float] = math.inf
    """A cue that is slow to score is calibrated on a sample of about this many segments."""
    adds_to: ClassVar[str | None] = None
    """The cue to whose logit this one's is added. With None, it is evidence of its own."""

    @classmethod
    def build(cls, config: Config, spec: InputSpec) -> "Cue | None":
        """The cue for a run, or None if that run does not use it."""
        return cls()

    @abstractmethod
    def init(self, key: Array, spec: InputSpec) -> Variables:
        """The cue's own variables, before training."""

    @abstractmethod
    def encode(
        self, variables: Variables, segments: Real[Array, "n ..."], flow: Array | None
    ) -> Columns:
        """The columns that each segment gives by itself. `flow` is theirs, if it is known."""

    @property
    def stages(self) -> list[Stage]:
        return []

    @property
    def heat(self) -> str:
        return f"{self.name}_heat"

    @property
    def event_name(self) -> str:
        return self.label or self.name

    @property
    def steps(self) -> int | None:
        """The steps in its own phase of training, or None if it has no phase."""
        return None

    @property
    def join_s(self) -> float | None:
        """Its events join others at the same place that are at most this many seconds away."""
        return None

    def memory(self, variables: Variables) -> dict[str, Any]:
        return variables["memory"][self.name]

    def with_memory(self, variables: Variables, **changes: Any) -> Variables:
        memories = variables["memory"] | {self.name: self.memory(variables) | changes}
        return variables | {"memory": memories}

    def forgetting(self, variables: Variables, start_s: float, stop_s: float) -> Variables:
        """The variables, with what they remember of this period of the training footage hidden."""
        return variables

    def evidence(self, variables: Variables, logit: Float[Array, " n"]) -> Float[Array, " n"]:
        """How far the logit is above the cue's centre, which is the top of what is normal."""
        return logit - self.memory(variables)["centre"]

    def calibrated(self, variables: Variables, normal: float, trust: float) -> Variables:
        """Sets the centre from the level that `normal` footage reaches, by `centre_for`."""
        return self.with_memory(variables, centre=centre_for(normal, trust, floor=0.0))


def centre_for(normal: float, trust: float, floor: float, margin: float = 0.0) -> np.float32:
    """Moves from `floor + margin`, which holds for any scene, to this scene's own `normal` level.

    `trust` rises from 0 to 1 with the length of the footage. The centre is never below `floor`.
    """
    return np.float32((1 - trust) * (floor + margin) + trust * max(floor, normal))


def with_params(variables: Variables, **parts: Any) -> Variables:
    """A copy of the variables with the parameters of some parts replaced."""
    return variables | {"params": variables["params"] | parts}


def dropout_rngs(key: Array | None) -> dict[str, Array]:
    return {} if key is None else {"dropout": key}
