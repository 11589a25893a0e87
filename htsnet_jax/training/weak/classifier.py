"""The classifier phase: the encoder learns from video-level labels, then from cleaned labels.

If the run has synthetic anomalies, they stay in every step.
"""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import jax
import optax
from jaxtyping import Array, Float, Int

from htsnet_jax.model.detector import Variables
from htsnet_jax.training.calibration import calibrate_motion
from htsnet_jax.training.data.feed import Advance, Batch, Sampler, feed
from htsnet_jax.training.data.segment_index import drawn_anomalous
from htsnet_jax.training.phase import Phase, Setup
from htsnet_jax.training.schedule import Schedule, StepKeys, split_into
from htsnet_jax.training.state import Losses, State, apply_gradients
from htsnet_jax.training.synthetic.losses import synthetic_losses
from htsnet_jax.training.synthetic.phase import crop_sampler, make_crops
from htsnet_jax.training.weak.bags import BagKeys, BagSampler
from htsnet_jax.training.weak.fine_tuning import averaged_if_as_good, fine_tuning_strength
from htsnet_jax.training.weak.losses import bag_loss
from htsnet_jax.training.weak.pseudo_labels import PseudoLabeller


@dataclass(frozen=True)
class ClassifierPhase(Phase):
    title = "classifier"

    labeller: PseudoLabeller
    first_round: bool
    last_round: bool

    def start(self, state: State) -> AbstractContextManager[Advance]:
        setup = self.setup
        schedule, top_share, videos = fine_tuning_strength(setup, self.schedule, state.one_class)
        step = ClassifierStep(setup, top_share, cleaned=not self.first_round)
        samplers: list[Sampler] = [BagSampler(setup, videos)]
        if setup.data.blobs:
            samplers.append(crop_sampler(setup))
        return feed(
            step, schedule, samplers, setup.data.buffer, setup.devices, setup.config.machine
        )

    def finish(self, state: State) -> State:
        setup, variables = self.setup, state.variables
        if self.last_round and state.one_class:
            variables = averaged_if_as_good(setup, variables, state.one_class)
        variables = calibrate_motion(setup.motion_model(variables), setup.data)
        label = self.labeller.relabel(variables).label
        labels = {"mean": label, "first": label} if self.first_round else {"mean": label}
        return state._replace(variables=variables, labels=state.labels | labels)


@dataclass(frozen=True)
class ClassifierStep:
    setup: Setup
    top_share: float
    """The share of a bag's segments, highest-scoring first, that get the video's label."""
    cleaned: bool
    """Whether the cleaned labels exist yet."""

    def __call__(
        self, state: State, schedule: Schedule, bags: Batch, patches: Batch | None = None
    ) -> tuple[State, Losses]:
        config, detector = self.setup.config, self.setup.detector
        key = schedule.key(state.step)
        keys, segments = BagKeys.of(key), self.setup.devices.split(bags.values)
        which = jax.random.randint(keys.crops, (len(segments),), 0, self.setup.crop_count)
        views = detector.encoder.crop(segments, which)
        synthetic = make_crops(self.setup, key, patches) if patches else None

        def loss(variables: Variables) -> tuple[Losses, Any]:
            losses: Losses = {}
            if synthetic:
                step_keys = split_into(StepKeys, key)
                losses, statistics = synthetic_losses(detector, variables, step_keys, *synthetic)
                # Whole frames are mostly empty, and would skew the crops' batch statistics.
                encoding = detector.encode(variables, *views)
            else:
                encoding, statistics = detector.encode_training(variables, *views, keys.dropout)
            numbers = bags.choice.segments
            labels = self._label_loss(encoding.logit.reshape(numbers.shape), numbers, state)
            return losses | {"labels": labels}, statistics

        optimiser = schedule.optimiser(config)
        state, losses, statistics = apply_gradients(state, optimiser, loss, ("encoder",))
        return state._replace(variables=state.variables | {"batch_stats": statistics}), losses

    def _label_loss(
        self,
        logits: Float[Array, "videos segments"],
        numbers: Int[Array, "videos segments"],
        state: State,
    ) -> Float[Array, ""]:
        by_video = bag_loss(logits, drawn_anomalous(len(logits)), self.top_share)
        if not self.cleaned:
            return by_video
        by_segment = optax.sigmoid_binary_cross_entropy(logits, state.labels["cleaned"][numbers])
        trust = self.setup.config.weak.trust
        return trust * by_segment.mean() + (1 - trust) * by_video
