"""The synthetic phase: the encoder and the head learn from anomalies that each step makes."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float

from htsnet_jax.model.cue import Variables, with_params
from htsnet_jax.model.detector import Detector
from htsnet_jax.model.encoder import MOTION, Positions, positions_of
from htsnet_jax.model.motion.encoder import PIXEL_LAYER
from htsnet_jax.training.calibration import calibrate_cue
from htsnet_jax.training.data.feed import Batches, Drawn
from htsnet_jax.training.phase import Phase, Setup
from htsnet_jax.training.state import Losses, Schedule, State
from htsnet_jax.training.synthetic.crops import Crop, synthesise
from htsnet_jax.training.synthetic.sampling import CropSampler
from htsnet_jax.training.synthetic.sequences import make_sequences

_NEGATIVE_WEIGHT = 8
_IGNORED_LOGIT = -30.0


class CropBatch(NamedTuple):
    crops: Crop
    positions: Positions


def train_step(state: State, batch: CropBatch) -> tuple[State, Losses]:
    def loss(variables: Variables) -> tuple[Losses, Any]:
        return synthetic_losses(state.detector, _freeze_pixels(variables), batch, state.key)

    state, losses, statistics = state.update(loss, ("encoder", "head"))
    return state.with_statistics(statistics), losses


def synthetic_losses(
    detector: Detector, variables: Variables, batch: CropBatch, key: Array
) -> tuple[Losses, Any]:
    """The encoder's loss on the cells and the head's on sequences; and the new batch statistics."""
    crops, positions = batch
    dropout, head_dropout, sequences_key = jax.random.split(key, 3)
    encoding, statistics = detector.encoder.encode_training(
        variables, crops.pixels, positions, dropout
    )
    # The head adapts to the encoder. The encoder learns from its cells' labels alone.
    logit, feature = jax.lax.stop_gradient((encoding.logit, encoding.feature))
    made = make_sequences(sequences_key, logit, feature, crops.positive.any(axis=(1, 2)))
    mask = jnp.ones_like(made.label)
    logits = detector.head.on_windows(variables, made.logit, made.feature, mask, head_dropout)
    return {
        "cells": cell_loss(encoding.heat, crops.positive, crops.negative),
        "graph": optax.sigmoid_binary_cross_entropy(logits.mean(axis=1), made.label).mean(),
    }, statistics


def cell_loss(
    heat: Float[Array, "n rows columns"],
    positive: Bool[Array, "n rows columns"],
    negative: Bool[Array, "n rows columns"],
) -> Float[Array, ""]:
    """Cross-entropy on each labelled cell, plus that on each crop's highest cells of either label.

    A small anomaly weighs as much as a large one. The second part is there because a segment is
    scored by its highest cells, so one false peak spoils it.
    """
    cells = (1, 2)
    missed = (jax.nn.softplus(-heat) * positive).sum(cells) / jnp.maximum(positive.sum(cells), 1)
    false = (jax.nn.softplus(heat) * negative).mean(cells)

    def peak(where: Array) -> Array:
        return jax.nn.logsumexp(jnp.where(where, heat, _IGNORED_LOGIT), axis=cells)

    peaks = jax.nn.softplus(peak(negative)) + jax.nn.softplus(-peak(positive)) * positive.any(cells)
    return (missed + _NEGATIVE_WEIGHT * false + peaks).mean() / 2


@dataclass(frozen=True)
class SyntheticPhase(Phase):
    def prepare(self, state: State) -> tuple[Schedule, Batches]:
        return self.schedule, crop_batches(self.setup)

    def complete(self, state: State) -> State:
        calibrated = calibrate_cue(
            self.setup.encoder_model(state.variables), self.setup.data, MOTION
        )
        one_class = state.variables if self.setup.data.segments else {}
        return state.replace(variables=calibrated, one_class=one_class)


def crop_batches(setup: Setup) -> Batches:
    def make(key: Array, _data: Any, patches: Drawn) -> CropBatch:
        plan, pixels = setup.devices.split(patches)
        positions = positions_of(plan.scene_corner, pixels.shape[2:], setup.data.spec.size)
        crops = synthesise(key, plan, pixels, setup.config.training)
        return CropBatch(setup.devices.split(crops), positions)

    assert setup.data.blobs
    sampler = CropSampler(setup.config, setup.data.spec.size, setup.data.blobs)
    return Batches(make, samplers=[sampler])


def _freeze_pixels(variables: Variables) -> Variables:
    """Stops the gradient to the pixel layer. Real anomalies do not look like synthetic ones."""
    encoder = {
        name: jax.lax.stop_gradient(layer) if name == PIXEL_LAYER else layer
        for name, layer in variables["params"]["encoder"].items()
    }
    return with_params(variables, encoder=encoder)
