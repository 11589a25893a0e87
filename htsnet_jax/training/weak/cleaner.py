"""The cleaner phase, with the paper's loss: the head learns from the confident labels (eq. 7-9)."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int
from scipy.special import expit

from htsnet_jax.model.cue import Variables
from htsnet_jax.model.encoder import MOTION
from htsnet_jax.scoring.patterns import fit_patterns
from htsnet_jax.scoring.stream import TrainedModel, head_logits, score_segments
from htsnet_jax.training.calibration import find_threshold
from htsnet_jax.training.data.feed import Batches
from htsnet_jax.training.data.segment_index import Groups
from htsnet_jax.training.phase import Phase
from htsnet_jax.training.state import Losses, Schedule, State
from htsnet_jax.training.weak.pseudo_labels import PseudoLabeller, PseudoLabels

_WINDOWS = 8
"""Graphs in a step."""


class WindowBatch(NamedTuple):
    """Windows of consecutive segments. Each is one graph."""

    segments: Int[Array, "windows nodes"]
    """Numbers in the segment index."""
    mask: Bool[Array, "windows nodes"]
    pseudo: PseudoLabels


def train_step(state: State, batch: WindowBatch) -> tuple[State, Losses]:
    weak, (segments, mask, pseudo) = state.config.weak, batch
    head, means = state.detector.head, state.labels["mean"]

    def loss(variables: Variables) -> tuple[Losses, Array]:
        """Eq. 7: L = L_D + L_I."""
        logits = head.on_windows(variables, pseudo.logit, pseudo.feature, mask, state.key).mean(
            axis=1
        )
        direct = direct_loss(logits, pseudo.label, pseudo.confident & mask)
        indirect = weak.indirect * indirect_loss(logits, means[segments], mask)
        return {"direct": direct, "indirect": indirect}, jax.nn.sigmoid(logits)

    state, losses, scores = state.update(loss, ("head",))
    # The running mean m of eq. 9. A segment that was drawn twice counts once, with its mean score.
    total, visits = (jnp.zeros_like(means).at[segments].add(x * mask) for x in (scores, 1.0))
    latest = jnp.where(visits > 0, total / jnp.maximum(visits, 1), means)
    means += (1 - weak.momentum) * (latest - means)
    return state.replace(labels=state.labels | {"mean": means}), losses


def direct_loss(
    logits: Float[Array, "videos n"],
    labels: Float[Array, "videos n"],
    confident: Bool[Array, "videos n"],
) -> Float[Array, ""]:
    """Eq. 8, averaged over the videos."""
    return _masked_mean(optax.sigmoid_binary_cross_entropy(logits, labels), confident)


def indirect_loss(
    logits: Float[Array, "videos n"], means: Float[Array, "videos n"], mask: Bool[Array, "videos n"]
) -> Float[Array, ""]:
    """Eq. 9, averaged over the videos."""
    return _masked_mean(abs(jax.nn.sigmoid(logits) - jax.lax.stop_gradient(means)), mask)


def _masked_mean(values: Float[Array, "videos n"], mask: Bool[Array, "videos n"]) -> Array:
    return ((values * mask).sum(axis=1) / jnp.maximum(mask.sum(axis=1), 1)).mean()


@dataclass(frozen=True)
class CleanerPhase(Phase):
    labeller: PseudoLabeller
    last_round: bool

    @property
    def sequences(self) -> Groups:
        assert self.setup.data.segments
        return self.setup.data.segments.sequences

    def prepare(self, state: State) -> tuple[Schedule, Batches]:
        data = self.sequences, self.labeller.current(state.variables)
        return self.schedule, Batches(self._draw_windows, data)

    def _draw_windows(self, key: Array, data: tuple[Groups, PseudoLabels]) -> WindowBatch:
        (sequences, pseudo), size = data, self.setup.config.graph.window
        sequence_key, offset_key = jax.random.split(key)
        start, length = sequences.draw(sequence_key, _WINDOWS)
        start += jax.random.randint(offset_key, start.shape, 0, jnp.maximum(length - size, 0) + 1)
        mask = jnp.arange(size) < length[:, None]
        segments = self.setup.devices.split(start[:, None] + jnp.arange(size) * mask)
        return WindowBatch(segments, mask, jax.tree.map(lambda column: column[segments], pseudo))

    def complete(self, state: State) -> State:
        model, data = self.setup.model(state.variables), self.setup.data
        state = state.replace(labels=state.labels | {"cleaned": self._cleaned_labels(model)})
        if not self.last_round:
            return state
        model = replace(model, threshold=find_threshold(model, data).value)
        videos = [score_segments(model, video.segments()) for video in data.anomalous_videos]
        classes = [str(video.source.category) for video in data.anomalous_videos]
        return state.replace(variables=fit_patterns(model, videos, classes))

    def _cleaned_labels(self, model: TrainedModel) -> Float[np.ndarray, " segments"]:
        """The head's scores in the anomalous videos, and 0 in the normal ones."""
        pseudo, slices = self.labeller.current(model.variables), self.sequences.slices()
        logit, feature = np.asarray(pseudo.logit), np.asarray(pseudo.feature)
        cleaned = np.zeros_like(logit)
        for part in (slices[i] for i in np.asarray(self.sequences.anomalous)):
            valid = np.ones(len(logit[part]), bool)
            cleaned[part] = expit(head_logits(model, {MOTION: logit[part]}, feature[part], valid))
        return cleaned
