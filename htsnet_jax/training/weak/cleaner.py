"""The cleaner phase: the head learns from the classifier's confident labels (eq. 7-9)."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.special import expit

from htsnet_jax.model.detector import Variables
from htsnet_jax.scoring.model import Model
from htsnet_jax.scoring.stream import head_logits
from htsnet_jax.training.data.feed import Advance, with_fixed_data
from htsnet_jax.training.data.segment_index import Groups
from htsnet_jax.training.phase import Phase
from htsnet_jax.training.schedule import Schedule, split_into
from htsnet_jax.training.state import Losses, State, apply_gradients
from htsnet_jax.training.weak import losses
from htsnet_jax.training.weak.patterns import train_patterns
from htsnet_jax.training.weak.pseudo_labels import PseudoLabeller, PseudoLabels

_WINDOWS = 8
"""Graphs in a step."""


class _Keys(NamedTuple):
    sequences: Array
    offsets: Array
    dropout: Array


@dataclass(frozen=True)
class CleanerPhase(Phase):
    title = "cleaner"

    labeller: PseudoLabeller
    last_round: bool

    @property
    def sequences(self) -> Groups:
        assert self.setup.data.segments
        return self.setup.data.segments.sequences

    def start(self, state: State) -> AbstractContextManager[Advance]:
        setup, data = (
            self.setup,
            (self.schedule, self.sequences, self.labeller.current(state.variables)),
        )
        return nullcontext(with_fixed_data(self.step, setup.devices, setup.config.machine, *data))

    def step(
        self, state: State, schedule: Schedule, sequences: Groups, pseudo: PseudoLabels
    ) -> tuple[State, Losses]:
        config, detector = self.setup.config, self.setup.detector
        keys, window = split_into(_Keys, schedule.key(state.step)), config.graph.window
        start, length = sequences.draw(keys.sequences, _WINDOWS)
        start += jax.random.randint(
            keys.offsets, start.shape, 0, jnp.maximum(length - window, 0) + 1
        )
        mask = jnp.arange(window) < length[:, None]
        index = self.setup.devices.split(start[:, None] + jnp.arange(window) * mask)
        drawn, means = jax.tree.map(lambda column: column[index], pseudo), state.labels["mean"]

        def loss(variables: Variables) -> tuple[Losses, Array]:
            nodes = drawn.logit, drawn.feature, mask
            logits = detector.head_on_windows(variables, *nodes, keys.dropout).mean(axis=1)
            direct = losses.direct_loss(logits, drawn.label, drawn.confident & mask)
            indirect = config.weak.indirect * losses.indirect_loss(logits, means[index], mask)
            return {"direct": direct, "indirect": indirect}, jax.nn.sigmoid(logits)

        optimiser = schedule.optimiser(config)
        state, parts, scores = apply_gradients(state, optimiser, loss, ("head",))
        # A segment that was drawn twice counts once, with the mean of its scores.
        total, visits = (jnp.zeros_like(means).at[index].add(x * mask) for x in (scores, 1.0))
        latest = jnp.where(visits > 0, total / jnp.maximum(visits, 1), means)
        means = losses.running_mean(means, latest, config.weak.momentum)
        return state._replace(labels=state.labels | {"mean": means}), parts

    def finish(self, state: State) -> State:
        model, motion = self.setup.model(state.variables), self.setup.motion_model(state.variables)
        cleaned = _clean(motion, self.sequences, self.labeller.current(state.variables))
        variables = train_patterns(model, self.setup.data) if self.last_round else state.variables
        return state._replace(variables=variables, labels=state.labels | {"cleaned": cleaned})


def _clean(model: Model, sequences: Groups, pseudo: PseudoLabels) -> Float[np.ndarray, " segments"]:
    """The cleaned labels: the head's scores in the anomalous videos, and 0 in the normal ones."""
    logit, feature = np.asarray(pseudo.logit), np.asarray(pseudo.feature)
    cleaned, slices = np.zeros_like(logit), sequences.slices()
    for part in (slices[i] for i in np.asarray(sequences.anomalous)):
        cleaned[part] = expit(head_logits(model, logit[part], feature[part]))
    return cleaned
