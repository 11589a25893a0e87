"""The encoder's train step: from the reel on the device to the next state, in one function.

It learns from anomalies that it makes itself, from the videos' labels, or from both.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, Real, UInt8

from htsnet_jax.model.crops import CROPS, crop_segments
from htsnet_jax.model.detector import Detector, Variables
from htsnet_jax.model.encoder import LOOKS, Places, places_of
from htsnet_jax.training import losses, sampling
from htsnet_jax.training.clips import Clips, draw_clips
from htsnet_jax.training.montage import splice
from htsnet_jax.training.reel import Catalogue
from htsnet_jax.training.sampling import Plan
from htsnet_jax.training.sharding import Devices
from htsnet_jax.training.state import Losses, Phase, State, descend, optimiser, step_keys
from htsnet_jax.training.synthesis import Crop, synthesise


class Tables(NamedTuple):
    """Each is None where the phase does not use it."""

    catalogue: Catalogue | None
    clips: Clips | None


class Batch(NamedTuple):
    """What one step reads of the footage."""

    plan: Plan | None
    patches: UInt8[Array, "*steps crops patches side side"] | None
    bags: Int[Array, "*steps videos segments"] | None
    segments: Array | None


class Stream(NamedTuple):
    """The batches of some consecutive steps, read by the host in place of the reel."""

    first: Int[Array, ""]
    batches: Batch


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

    def __call__(
        self, state: State, tables: Tables, footage: Real[Array, "rows height width"] | Stream
    ) -> tuple[State, Losses]:
        if isinstance(footage, Stream):
            # A gather: XLA would fuse a slice into each of its many uses, which is slow on a CPU.
            index = (state.step - footage.first).repeat(1)
            batch = jax.tree.map(lambda x: x[index][0], footage.batches)
            batch = jax.lax.optimization_barrier(batch)
        else:
            batch = self.cut(footage, *self.choose(state.step, tables))
        keys = step_keys(self.detector.config, state.step, 4)
        made = self.make_crops(keys[1], batch) if batch.plan else None
        return self.learn(state, made, batch.bags, batch.segments)

    def choose(self, step: Array, tables: Tables) -> tuple[Plan | None, Array | None, Array | None]:
        """The crops to make, the segments to label, and the rows at which those start."""
        config, plan = self.detector.config, None
        key = step_keys(config, step, 4)[0]
        if tables.catalogue:
            plan = sampling.plan_batch(key, step, tables.catalogue, config, self.size)
        if not tables.clips:
            return plan, None, None
        bags = self._draw_bags(_label_keys(key)[0], tables.clips)
        return plan, bags, jnp.asarray(tables.clips.row)[bags.ravel()]

    def cut(self, reel: Array, plan: Plan | None, bags: Array | None, rows: Array | None) -> Batch:
        config, (plan, rows) = self.detector.config, self.devices.split((plan, rows))
        patches = sampling.cut(reel, plan, sampling.crop_side(config, self.size)) if plan else None
        if rows is not None and not self.detector.width:
            rows = rows[:, None] + jnp.arange(config.footage.frames)
        return Batch(plan, patches, bags, None if rows is None else reel[rows])

    def make_crops(self, key: Array, batch: Batch) -> tuple[Crop, Places]:
        plan, patches = self.devices.split((batch.plan, batch.patches))
        places = places_of(plan.corners[:, 0], patches.shape[2:], self.size)
        return self.devices.split(synthesise(key, plan, patches)), places

    def learn(
        self,
        state: State,
        made: tuple[Crop, Places] | None,
        bags: Int[Array, "videos segments"] | None = None,
        segments: Real[Array, "n ..."] | None = None,
    ) -> tuple[State, Losses]:
        detector, config = self.detector, self.detector.config
        keys = step_keys(config, state.step, 4)
        weak_keys = _label_keys(keys[0])
        if segments is not None:
            views = self._views(weak_keys[1], self.devices.split(segments))

        def loss(variables: Variables) -> tuple[Losses, Any]:
            parts: Losses = {}
            if bags is None:
                variables = _with_looks_fixed(variables)
            if made:
                parts, stats = self._made_losses(keys[2:], variables, *made)
            if bags is not None:
                if made:
                    # Whole frames are mostly empty, and would skew the crops' batch statistics.
                    encoding = detector.encode(variables, *views)
                else:
                    encoding, stats = detector.encode_training(variables, *views, weak_keys[2])
                logits = encoding.logit.reshape(bags.shape)
                parts["labels"] = self._label_loss(logits, bags, state)
            return parts, stats

        learning = ("encoder", "head") if bags is None else ("encoder",)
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

    def _views(self, key: Array, segments: Real[Array, "n ..."]) -> tuple[Array, Places | None]:
        """One of each segment's crops, at random."""
        count = self.size[0] if self.detector.width else CROPS
        which = jax.random.randint(key, (len(segments),), 0, count)
        if self.detector.width:
            return jnp.take_along_axis(segments, which[:, None, None], axis=1), None
        return crop_segments(segments, which)

    def _label_loss(
        self, logits: Float[Array, "videos segments"], bags: Array, state: State
    ) -> Float[Array, ""]:
        weak = self.detector.config.weak
        loss = losses.bag_loss(logits, jnp.arange(len(logits)) % 2 == 1, self.top_share)
        if not self.cleaned:
            return loss
        taught = optax.sigmoid_binary_cross_entropy(logits, state.labels["cleaned"][bags]).mean()
        return weak.trust * taught + (1 - weak.trust) * loss


def _with_looks_fixed(variables: Variables) -> Variables:
    """From made anomalies alone it would learn their looks, which real ones do not share."""
    params = variables["params"]
    encoder = {
        k: jax.lax.stop_gradient(v) if k == LOOKS else v for k, v in params["encoder"].items()
    }
    return variables | {"params": params | {"encoder": encoder}}


def _label_keys(key: Array) -> Array:
    return jax.random.split(jax.random.fold_in(key, 2), 3)
