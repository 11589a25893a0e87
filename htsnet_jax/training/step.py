"""The train step: from uint8 frames on the device to the next state, in one jitted function."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, UInt8

from htsnet_jax.config import Config
from htsnet_jax.model.detector import Detector, Variables
from htsnet_jax.model.encoder import places_of
from htsnet_jax.training import losses, sampling
from htsnet_jax.training.montage import splice
from htsnet_jax.training.reel import Catalogue
from htsnet_jax.training.sharding import Devices
from htsnet_jax.training.synthesis import synthesise

Losses = dict[str, Float[Array, ""]]


class State(NamedTuple):
    variables: Variables
    optimiser: Any
    step: Int[Array, ""]


def optimiser(config: Config) -> optax.GradientTransformation:
    assert config.steps
    peak, warm = config.training.learning_rate, config.steps // 10
    schedule = optax.warmup_cosine_decay_schedule(peak / 25, peak, warm, config.steps, peak / 2500)
    return optax.adamw(
        schedule,
        weight_decay=config.training.weight_decay,
        mask=lambda params: jax.tree.map(lambda p: p.ndim > 1, params),
    )


def initial_state(config: Config) -> State:
    variables = Detector(config).init(jax.random.key(config.seed))
    return State(variables, optimiser(config).init(variables["params"]), jnp.zeros((), jnp.int32))


def make_step(config: Config, devices: Devices) -> Callable[..., tuple[State, Losses]]:
    detector, update = Detector(config), optimiser(config).update

    def step(
        state: State, reel: UInt8[Array, "rows height width"], catalogue: Catalogue
    ) -> tuple[State, Losses]:
        keys = jax.random.split(jax.random.fold_in(jax.random.key(config.seed), state.step), 4)
        size = reel.shape[1], reel.shape[2]
        side = sampling.crop_side(config, size)
        plan = devices.split(sampling.plan_batch(keys[0], state.step, catalogue, config, size))
        crops = devices.split(synthesise(keys[1], plan, sampling.cut(reel, plan, side)))
        places = places_of(plan.corners[:, 0], (side, side), size)

        def loss(params: Any) -> tuple[Array, tuple[Losses, Any]]:
            variables = {**state.variables, "params": params}
            encoding, stats = detector.encode_training(variables, crops.pixels, places)
            # The head adapts to the encoder; the encoder learns from its cells' labels alone.
            video = splice(
                keys[2], jax.lax.stop_gradient(encoding), crops.positive.any(axis=(1, 2))
            )
            everything = jnp.ones_like(video.label)
            logits = detector.branches(variables, video.logit, video.feature, everything, keys[3])
            parts = {
                "cells": losses.cell_loss(encoding.heat, crops.positive, crops.negative),
                "graph": optax.sigmoid_binary_cross_entropy(logits.mean(1), video.label).mean(),
            }
            return parts["cells"] + parts["graph"], (parts, stats)

        params = state.variables["params"]
        gradients, (parts, stats) = jax.grad(loss, has_aux=True)(params)
        updates, moments = update(gradients, state.optimiser, params)
        variables = {"params": optax.apply_updates(params, updates), "batch_stats": stats}
        return State(variables, moments, state.step + 1), parts

    return jax.jit(step, donate_argnums=0, out_shardings=devices.replicated)
