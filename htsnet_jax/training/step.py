"""The encoder's train step: from the reel on the device to the next state, in one function.

It learns from anomalies that it makes itself, from the videos' labels, or from both.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, Real

from htsnet_jax.model.crops import CROPS, crop_segments
from htsnet_jax.model.detector import Detector, Variables
from htsnet_jax.model.encoder import Places, places_of
from htsnet_jax.training import losses, sampling
from htsnet_jax.training.clips import Clips, draw_clips
from htsnet_jax.training.montage import splice
from htsnet_jax.training.reel import Catalogue
from htsnet_jax.training.sharding import Devices
from htsnet_jax.training.state import Losses, Phase, State, descend, optimiser, step_keys
from htsnet_jax.training.synthesis import Crop, synthesise

Step = Callable[..., tuple[State, Losses]]


class Tables(NamedTuple):
    """Each is None where the phase does not use it."""

    catalogue: Catalogue | None
    clips: Clips | None


@dataclass(frozen=True)
class EncoderStep:
    detector: Detector
    devices: Devices
    phase: Phase
    size: tuple[int, int]
    """The shape of a row of the reel."""
    cleaned: bool = False
    """Whether segments have their cleaned labels, or their video's."""
    top_share: float = 1.0
    """The highest share of a video's segments that is labelled as the video is."""

    def jitted(self) -> Step:
        return self.devices.jit(self.__call__)

    def __call__(
        self, state: State, tables: Tables, reel: Real[Array, "rows height width"]
    ) -> tuple[State, Losses]:
        detector, config = self.detector, self.detector.config
        keys = step_keys(config, state.step, 4)
        if tables.catalogue:
            side = sampling.crop_side(config, self.size)
            plan = sampling.plan_batch(keys[0], state.step, tables.catalogue, config, self.size)
            plan = self.devices.split(plan)
            crops = self.devices.split(synthesise(keys[1], plan, sampling.cut(reel, plan, side)))
            places = places_of(plan.corners[:, 0], (side, side), self.size)
        if tables.clips:
            weak_keys = jax.random.split(jax.random.fold_in(keys[0], 2), 3)
            bags = self._draw_bags(weak_keys[0], tables.clips)
            views = self._views(weak_keys[1], reel, jnp.asarray(tables.clips.row)[bags.ravel()])

        def loss(variables: Variables) -> tuple[Losses, Any]:
            parts: Losses = {}
            if tables.catalogue:
                parts, stats = self._made_losses(keys[2:], variables, crops, places)
            if tables.clips:
                if tables.catalogue:
                    # Whole frames are mostly empty, and would skew the crops' batch statistics.
                    encoding = detector.encode(variables, *views)
                else:
                    encoding, stats = detector.encode_training(variables, *views, weak_keys[2])
                parts["labels"] = self._label_loss(encoding.logit.reshape(bags.shape), bags, state)
            return parts, stats

        learning = ("encoder",) if tables.clips else ("encoder", "head")
        state, parts, stats = descend(state, optimiser(config, self.phase), loss, learning)
        return state._replace(variables=state.variables | {"batch_stats": stats}), parts

    def _made_losses(
        self, keys: Array, variables: Variables, crops: Crop, places: Places
    ) -> tuple[Losses, Any]:
        encoding, stats = self.detector.encode_training(variables, crops.pixels, places)
        # The head adapts to the encoder; the encoder learns from its cells' labels alone.
        video = splice(keys[0], jax.lax.stop_gradient(encoding), crops.positive.any(axis=(1, 2)))
        mask = jnp.ones_like(video.label)
        logits = self.detector.branches(variables, video.logit, video.feature, mask, keys[1])
        return {
            "cells": losses.cell_loss(encoding.heat, crops.positive, crops.negative),
            "graph": optax.sigmoid_binary_cross_entropy(logits.mean(1), video.label).mean(),
        }, stats

    def _draw_bags(self, key: Array, clips: Clips) -> Int[Array, "videos segments"]:
        """Segments spread over the whole of each clip, so that a bag seldom misses its anomaly."""
        assert self.detector.config.weak.bag
        videos, segments = self.detector.config.weak.bag
        keys = jax.random.split(key)
        start, length = (column[:, None] for column in draw_clips(keys[0], clips, videos))
        share = (jnp.arange(segments) + jax.random.uniform(keys[1], (videos, segments))) / segments
        return start + jnp.minimum((share * length).astype(jnp.int32), length - 1)

    def _views(
        self, key: Array, reel: Array, rows: Int[Array, " n"]
    ) -> tuple[Array, Places | None]:
        """One of each segment's crops, at random."""
        rows = self.devices.split(rows)
        if self.detector.width:
            return reel[rows, jax.random.randint(key, rows.shape, 0, self.size[0])][:, None], None
        segments = reel[rows[:, None] + jnp.arange(self.detector.config.footage.frames)]
        return crop_segments(segments, jax.random.randint(key, rows.shape, 0, CROPS))

    def _label_loss(
        self, logits: Float[Array, "videos segments"], bags: Array, state: State
    ) -> Float[Array, ""]:
        weak = self.detector.config.weak
        loss = losses.bag_loss(logits, jnp.arange(len(logits)) % 2 == 1, self.top_share)
        if not self.cleaned:
            return loss
        taught = optax.sigmoid_binary_cross_entropy(logits, state.labels["cleaned"][bags]).mean()
        return weak.trust * taught + (1 - weak.trust) * loss
