"""The classifier phase: the encoder learns from video-level labels, then from cleaned labels.

If the run has synthetic anomalies, they stay in every step.

A few labelled videos also teach their own quirks. If the one-class encoder already finds their
anomalies, gentle fine-tuning and weight averaging do better on other videos. But with either, it
could not learn an anomaly that it does not see at all. So `recall` decides how far it may move.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jaxtyping import Array, Bool, Float, Int
from scipy.special import expit

from htsnet_jax.model.cue import Variables, with_params
from htsnet_jax.model.encoder import MOTION, Positions
from htsnet_jax.scoring.stream import score_segments
from htsnet_jax.training.calibration import calibrate_cue
from htsnet_jax.training.data.feed import Batches, Drawn
from htsnet_jax.training.data.segment_index import SegmentIndex, drawn_anomalous
from htsnet_jax.training.phase import Phase, Setup
from htsnet_jax.training.state import Losses, Schedule, State
from htsnet_jax.training.synthetic.phase import CropBatch, crop_batches, synthetic_losses
from htsnet_jax.training.weak.pseudo_labels import PseudoLabeller

_MAX_RECALL_LOST = 0.1


class BagBatch(struct.PyTreeNode):
    """A random crop of each segment in some bags. Normal and anomalous videos alternate."""

    views: tuple[Array, Positions | None]
    cleaned: Float[Array, "videos segments"] | None
    """The segments' cleaned labels, from the second round on."""
    synthetic: CropBatch | None
    videos: int = struct.field(pytree_node=False)
    top_share: float = struct.field(pytree_node=False)
    """The share of a bag's segments, highest-scoring first, that get the video's label."""


def train_step(state: State, batch: BagBatch) -> tuple[State, Losses]:
    encoder, trust = state.detector.encoder, state.config.weak.trust

    def loss(variables: Variables) -> tuple[Losses, Any]:
        losses: Losses = {}
        if batch.synthetic:
            losses, statistics = synthetic_losses(
                state.detector, variables, batch.synthetic, state.key
            )
            # Whole frames are mostly empty, and would skew the crops' batch statistics.
            encoding = encoder.encode(variables, *batch.views)
        else:
            encoding, statistics = encoder.encode_training(variables, *batch.views, state.key)
        logits = encoding.logit.reshape(batch.videos, -1)
        labels = bag_loss(logits, drawn_anomalous(batch.videos), batch.top_share)
        if batch.cleaned is not None:
            by_segment = optax.sigmoid_binary_cross_entropy(logits, batch.cleaned).mean()
            labels = trust * by_segment + (1 - trust) * labels
        return losses | {"labels": labels}, statistics

    state, losses, statistics = state.update(loss, ("encoder",))
    return state.with_statistics(statistics), losses


def bag_loss(
    logits: Float[Array, "videos segments"], anomalous: Bool[Array, " videos"], share: float
) -> Float[Array, ""]:
    """Cross-entropy of each video's highest-scoring segments against the video's label."""
    top, _ = jax.lax.top_k(logits, max(1, round(share * logits.shape[1])))
    return optax.sigmoid_binary_cross_entropy(top, anomalous[:, None]).mean()


@dataclass(frozen=True)
class ClassifierPhase(Phase):
    labeller: PseudoLabeller
    first_round: bool
    last_round: bool

    def prepare(self, state: State) -> tuple[Schedule, Batches]:
        setup, schedule, weak = self.setup, self.schedule, self.setup.config.weak
        assert weak.bag
        videos, top_share = weak.bag[0], weak.top_share
        if state.one_class and recall(setup, state.one_class) < weak.novel_below:
            schedule = schedule._replace(learning_rate=setup.config.training.learning_rate)
            videos, top_share = videos * weak.novel_videos, min(1.0, 2 * top_share)
        crops = crop_batches(setup) if setup.data.blobs else None

        def make(key: Array, cleaned: Array | None, bags: Drawn, *patches: Drawn) -> BagBatch:
            view_key, synthesis_key = jax.random.split(key)
            segments = setup.devices.split(bags.values).reshape(
                -1, *setup.detector.spec.segment_shape
            )
            which = jax.random.randint(view_key, (len(segments),), 0, setup.crop_count)
            return BagBatch(
                setup.detector.encoder.crop(segments, which),
                None if cleaned is None else cleaned[bags.choice.segments],
                crops.make(synthesis_key, crops.data, *patches) if crops else None,
                videos,
                top_share,
            )

        cleaned = None if self.first_round else state.labels["cleaned"]
        samplers = [BagSampler(setup, videos), *(crops.samplers if crops else ())]
        return schedule, Batches(make, cleaned, samplers)

    def complete(self, state: State) -> State:
        setup, variables = self.setup, state.variables
        if self.last_round and state.one_class:
            variables = averaged_if_as_good(setup, variables, state.one_class)
        variables = calibrate_cue(setup.encoder_model(variables), setup.data, MOTION)
        label = self.labeller.relabel(variables).label
        labels = {"mean": label, "first": label} if self.first_round else {"mean": label}
        return state.replace(variables=variables, labels=state.labels | labels)


def averaged_if_as_good(setup: Setup, tuned: Variables, one_class: Variables) -> Variables:
    """Moves the tuned encoder back towards the one-class one, unless that loses the anomalies."""

    def mix(new: Any, old: Any) -> Any:
        return jax.tree.map(lambda a, b: a + setup.config.weak.keep * (b - a), new, old)

    encoder = mix(tuned["params"]["encoder"], one_class["params"]["encoder"])
    statistics = mix(tuned["batch_stats"], one_class["batch_stats"])
    averaged = with_params(tuned, encoder=encoder) | {"batch_stats": statistics}
    lost = recall(setup, tuned) - recall(setup, averaged)
    return averaged if lost <= _MAX_RECALL_LOST else tuned


def recall(setup: Setup, variables: Variables) -> float:
    """The encoder's mean probability on the top segments of the anomalous training videos."""
    model, found = setup.encoder_model(variables), []
    for video in setup.data.anomalous_videos:
        logits = np.sort(score_segments(model, video.segments()).cue_logits[MOTION])
        count = max(1, round(setup.config.weak.top_share * len(logits)))
        found.append(expit(logits[-count:]).mean())
    return float(np.mean(found))


class Bags(NamedTuple):
    segments: Int[Array, "*steps videos segments"]
    """Numbers in the segment index. Normal and anomalous videos alternate."""
    frames: Int[Array, "*steps n span"]
    """Their samples in the frame buffer. Each is a patch of the whole size."""
    corners: Int[Array, "*steps n span 2"]
    used: Bool[Array, "*steps n span"]


@dataclass(frozen=True)
class BagSampler:
    """Draws bags: segments spread over a whole video, which share that video's label."""

    setup: Setup
    videos: int

    @property
    def index(self) -> SegmentIndex:
        assert self.setup.data.segments
        return self.setup.data.segments

    @property
    def size(self) -> tuple[int, int]:
        return self.setup.data.videos[0].shape

    def choose(self, key: Array, step: Array, index: SegmentIndex) -> Bags:
        """Takes a segment from each equal part of a video, so a bag seldom misses its anomaly."""
        assert self.setup.config.weak.bag
        videos, parts = self.videos, self.setup.config.weak.bag[1]
        video_key, part_key = jax.random.split(key)
        start, length = (column[:, None] for column in index.videos.draw(video_key, videos))
        share = (jnp.arange(parts) + jax.random.uniform(part_key, (videos, parts))) / parts
        segments = start + jnp.minimum((share * length).astype(jnp.int32), length - 1)
        starts = jnp.asarray(index.first_sample)[segments.ravel()]
        frames = starts[:, None] + jnp.arange(self.setup.data.videos[0].span)
        return Bags(
            segments, frames, jnp.zeros((*frames.shape, 2), int), jnp.ones(frames.shape, bool)
        )
