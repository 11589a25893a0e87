"""HTSNet as pure functions: from a video's segments, through the cues and two graphs, to scores.

1. Each cue gives every segment a logit. The first cue is the encoder, which also gives features.
2. A cue's evidence is how far its logit is above normal. All evidence is joined into one logit.
3. The head links nearby segments in two graphs, one weighted by similarity and one by time, and
   gives each segment a logit from each graph. The score is the sigmoid of their mean.

`encode` and `stages` are the whole forward pass. `score` applies them to a video at once, and
scoring/stream.py applies them to segments as they arrive.
"""

import math
from collections.abc import Container, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Real

from htsnet_jax.config import CELL, Config
from htsnet_jax.messages import UserError
from htsnet_jax.model import resnet
from htsnet_jax.model.appearance.cue import AppearanceCue
from htsnet_jax.model.cue import Columns, Cue, Stage, Variables
from htsnet_jax.model.encoder import EncoderCue, SegmentEncoder
from htsnet_jax.model.features import NoveltyCue, Projection
from htsnet_jax.model.head import GraphHead, centre_of
from htsnet_jax.model.motion.encoder import MotionEncoder
from htsnet_jax.model.motion.flow import cell_maps
from htsnet_jax.model.operations import map_batches, scoring_batch_size
from htsnet_jax.model.own_encoder import OwnFeatureEncoder, OwnFrameEncoder
from htsnet_jax.model.patches.colour import split_colour
from htsnet_jax.model.patches.cue import PatchCue
from htsnet_jax.video.input_spec import InputKind, InputSpec

CUES: list[type[Cue]] = [AppearanceCue, PatchCue, NoveltyCue]
"""The cues that a model may have beside its encoder."""

_MIN_HEAD_BATCH = 16


@dataclass(frozen=True)
class Detector:
    """Holds only what shapes the network, so that equal networks share their compiled code."""

    spec: InputSpec
    encoder: SegmentEncoder
    cues: tuple[Cue, ...]
    head: GraphHead

    @staticmethod
    def build(
        config: Config, spec: InputSpec, weak: bool = False, network: nn.Module | None = None
    ) -> "Detector":
        """`weak` says whether it learns from anomalous videos. `network` is a user's encoder."""
        encoder = _choose_encoder(config, spec, weak, network)
        others = [cue for kind in CUES if (cue := kind.build(config, spec))]
        graph = config.graph
        if spec.kind is not InputKind.FRAMES:
            graph = replace(graph, squash=graph.feature_squash)
        return Detector(spec, encoder, (EncoderCue(encoder), *others), GraphHead(graph))

    def cue(self, name: str) -> Any:
        return next(cue for cue in self.cues if cue.name == name)

    def with_cues(self, names: Container[str]) -> "Detector":
        """The same model with only these of its cues."""
        return replace(self, cues=tuple(cue for cue in self.cues if cue.name in names))

    @property
    def join_s(self) -> dict[str, float]:
        """For each cue whose events join others at the same place, the longest time between."""
        return {cue.event_name: cue.join_s for cue in self.cues if cue.join_s is not None}

    def init(self, key: Array) -> Variables:
        encoder_key, head_key = jax.random.split(key)
        feature = jnp.zeros((1, self.encoder.settings.width))
        head = self.head.init(head_key, jnp.zeros(1), feature, jnp.ones(1, bool))
        variables: Variables = {"params": {"head": head["params"]}}
        for number, cue in enumerate(self.cues):
            cue_key = jax.random.fold_in(key, number) if number else encoder_key
            for collection, own in cue.init(cue_key, self.spec.after_backbone).items():
                variables[collection] = variables.get(collection, {}) | own
        return variables

    def score(self, variables: Variables, segments: Any, mask: Any = None) -> Float[Array, " n"]:
        """The scores of one video's consecutive segments. Masked segments affect no other."""
        segments, mask = (jnp.asarray(x) if isinstance(x, list) else x for x in (segments, mask))
        if not isinstance(variables, Mapping) or "params" not in variables:
            raise UserError("The first argument must be all of the variables that `load` gives.")
        self.spec.check_segments(segments, mask)
        segments, columns = jnp.asarray(segments), {}
        if self.spec.colour:
            segments, columns["colour"] = split_colour(segments)
        encode = partial(self.encode, variables)
        columns |= map_batches(encode, segments, self._encoded_at_once(on_cpu=8))
        columns["valid"] = (
            jnp.ones(len(segments), bool) if mask is None else jnp.asarray(mask, bool)
        )
        for stage in self.stages:
            apply = partial(_apply_stage, stage, variables, columns)
            size = stage.batch_size(scoring_batch_size())
            columns |= map_batches(apply, jnp.arange(len(segments)), size)
        return jax.nn.sigmoid(columns["branches"].mean(axis=1))

    def encode(
        self, variables: Variables, segments: Real[Array, "n ..."], flow: Array | None = None
    ) -> Columns:
        """The columns that each segment gives by itself."""
        with exact_products():
            if self.spec.kind is InputKind.BACKBONE:
                segments = resnet.embed(variables["backbone"], segments)
            columns: Columns = {}
            for cue in self.cues:
                columns |= cue.encode(variables, segments, flow)
            return columns

    def encode_strip(
        self, variables: Variables, frames: Real[Array, "m ..."], starts: Int[Array, " n"]
    ) -> Columns:
        """The same for segments that begin at `starts`. Where they overlap, they share the flow."""
        length, maps = self.spec.segment_shape[0], None
        if type(self.encoder) is MotionEncoder:
            maps = cell_maps(frames[None], self.encoder.flow)

        def encode(starts: Array) -> Columns:
            segments = jax.vmap(lambda i: jax.lax.dynamic_slice_in_dim(frames, i, length))(starts)
            flow = jax.vmap(partial(maps.inputs, frames=length))(starts)[:, 0] if maps else None
            return self.encode(variables, segments, flow)

        return map_batches(encode, starts, self._encoded_at_once(on_cpu=4))

    @property
    def stages(self) -> list[Stage]:
        """The steps that follow `encode`, in order."""
        heat = [cue.heat for cue in self.cues if not cue.adds_to]
        reads = *(cue.name for cue in self.cues), *heat
        of_cues = [stage for cue in self.cues for stage in cue.stages]
        return [*of_cues, Stage(self._locate, reads, before=0, after=0), self.head_stage]

    @property
    def head_stage(self) -> Stage:
        """From the cues' logits and the features to `branches`, the logits of the two graphs."""
        reads = "valid", "features", *(cue.name for cue in self.cues)
        context, alignment = self.head.context, self.head.alignment
        multiple = math.ceil(_MIN_HEAD_BATCH / alignment) * alignment
        return Stage(self._branches, reads, context, context, self._piece_around, multiple)

    def logits(self, columns: Columns) -> Columns:
        """The logit of each independent cue, with the logits of the cues that add to it."""
        logits = {cue.name: columns[cue.name] for cue in self.cues if not cue.adds_to}
        for cue in self.cues:
            if cue.adds_to:
                logits[cue.adds_to] = logits[cue.adds_to] + columns[cue.name]
        return logits

    def evidence(self, variables: Variables, columns: Columns) -> Columns:
        """How far each independent cue's logit is above the top of what is normal for it."""
        logits = self.logits(columns)
        return {name: self.cue(name).evidence(variables, logits[name]) for name in logits}

    def _locate(self, variables: Variables, own: Columns, _live: Any) -> Columns:
        """Gives the evidence, and the heat map and its peak from the cue that has most."""
        own = {name: column[:, 0] for name, column in own.items()}
        evidence = self.evidence(variables, own)
        leading = jnp.stack(list(evidence.values())).argmax(axis=0)
        heats = jnp.stack([own[cue.heat] for cue in self.cues if cue.name in evidence])
        heat = heats[leading, jnp.arange(len(leading))]
        # The middle of the hottest 3x3 cells is steadier than the hottest cell.
        smooth = nn.avg_pool(jax.nn.softplus(heat)[..., None], (3, 3), padding="SAME")[..., 0]
        cell = jnp.unravel_index(smooth.reshape(len(heat), -1).argmax(axis=1), heat.shape[1:])
        return {
            "evidence": evidence,
            "peaks": (jnp.stack(cell, axis=1) + 0.5) * CELL,
            "heat_maps": jnp.rint(255 * jax.nn.sigmoid(heat)).astype(jnp.uint8),
        }

    def _piece_around(self, valid: Any, at: Any) -> tuple[Any, Any]:
        """The piece of the video that the head needs for the consecutive segments `at`.

        It also gives how much of the piece lies inside the video, and where in it the segments are.
        """
        start = (at[0] - self.head.context).clip(0)
        index = start + np.arange(len(at) + 2 * self.head.context)
        return index.clip(max=len(valid) - 1), ((index < len(valid)).sum(), at - start)

    def _branches(self, variables: Variables, piece: Columns, where: tuple[Any, Any]) -> Columns:
        count, wanted = where
        logit = join(self.evidence(variables, piece).values()) + centre_of(variables)
        branches = self.head.on_video(variables, logit, piece["features"], piece["valid"], count)
        return {"branches": branches[wanted]}

    def _encoded_at_once(self, on_cpu: int) -> int:
        """A CPU's cache holds the layers of only a few segments of frames."""
        few = jax.default_backend() == "cpu" and self.spec.kind is InputKind.FRAMES
        return on_cpu if few else scoring_batch_size()


def join(evidence: Iterable[Float[Array, " n"]]) -> Float[Array, " n"]:
    """The logit of an anomaly in at least one of several independent cues."""
    return reduce(lambda a, b: jax.nn.logsumexp(jnp.stack([a, b, a + b]), axis=0), evidence)


def exact_products() -> AbstractContextManager[Any]:
    """Keeps an accelerator from rounding float32 products, so that it gives a CPU's scores."""
    return jax.default_matmul_precision("highest")


def _apply_stage(
    stage: Stage, variables: Variables, columns: Columns, at: Int[Array, " m"]
) -> Columns:
    index, live = stage.select(columns["valid"], at)
    with exact_products():
        return stage.compute(variables, {name: columns[name][index] for name in stage.reads}, live)


def _choose_encoder(
    config: Config, spec: InputSpec, weak: bool, network: nn.Module | None
) -> SegmentEncoder:
    if network and spec.kind is InputKind.FRAMES:
        return OwnFrameEncoder(config.encoder, config.flow, network=network)
    if network:
        return OwnFeatureEncoder(config.encoder, spec.crops, network=network)
    if spec.kind is InputKind.FRAMES:
        return MotionEncoder(config.encoder, config.flow, sees_pixels=weak)
    return Projection(config.encoder, spec.crops)
