"""HTSNet as pure functions: an encoder, the graph head and the pattern classifier.

The encoder gives each segment a logit and a feature vector. The head joins nearby segments in two
graphs, one weighted by similarity and one by time, and gives each segment a logit from each graph.
A segment's score is the sigmoid of the mean of those two.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Real

from htsnet_jax.config import CELL, Config
from htsnet_jax.errors import UserError
from htsnet_jax.model import resnet
from htsnet_jax.model.encoding import Encoder, Encoding, Positions
from htsnet_jax.model.head import GraphHead
from htsnet_jax.model.motion_encoder import MotionEncoder
from htsnet_jax.model.pattern import PatternClassifier
from htsnet_jax.model.projection import Projection
from htsnet_jax.video.input_spec import InputKind, InputSpec

Variables = dict[str, Any]
"""`params` of the encoder and head, the encoder's `batch_stats`, and any `pattern`, `backbone`."""


@dataclass(frozen=True)
class Detector:
    """Holds only what shapes the network, so that equal networks share their compiled code."""

    spec: InputSpec
    encoder: Encoder
    graph_head: GraphHead
    pattern: PatternClassifier | None

    @staticmethod
    def build(settings: Config, spec: InputSpec, classes: int = 0) -> "Detector":
        """`classes` is the number of anomaly classes among the training videos."""
        pattern = PatternClassifier(classes, settings.weak.pattern_trend) if classes else None
        encoder = _choose_encoder(settings, spec, weak=classes > 0)
        return Detector(spec, encoder, GraphHead(settings.graph), pattern)

    @property
    def after_backbone(self) -> "Detector":
        """The same network, taking the backbone's features in place of frames."""
        return replace(self, spec=self.spec.after_backbone)

    def init(self, key: Array) -> Variables:
        encoder_key, head_key = jax.random.split(key)
        smallest = replace(self.spec.after_backbone, size=(CELL, CELL)).segment_shape
        encoding, encoder = self.encoder.init_with_output(encoder_key, jnp.zeros((1, *smallest)))
        head = self.graph_head.init(head_key, encoding.logit, encoding.feature, jnp.ones(1, bool))
        params = {"encoder": encoder["params"], "head": head["params"]}
        variables: Variables = {"params": params, "batch_stats": encoder.get("batch_stats", {})}
        if self.pattern:
            summary = jnp.zeros((1, 2, encoding.descriptor.shape[1]))
            variables["pattern"] = self.pattern.init(key, summary)
        return variables

    def encode(
        self,
        variables: Variables,
        segments: Real[Array, "n ..."],
        positions: Positions | None = None,
        dropout: Array | None = None,
    ) -> Encoding:
        """Encodes whole segments, or crops of them at `positions`."""
        if self.spec.kind is InputKind.BACKBONE:
            segments = resnet.embed(variables["backbone"], segments)
        encoding: Any = self.encoder.apply(
            _encoder_variables(variables), segments, positions, rngs=_rngs(dropout)
        )
        return encoding

    def encode_training(
        self,
        variables: Variables,
        segments: Real[Array, "n ..."],
        positions: Positions | None,
        dropout: Array | None = None,
    ) -> tuple[Encoding, Any]:
        """Encodes with the batch's own statistics, and also gives the updated running ones."""
        encoding, updated = self.encoder.apply(
            _encoder_variables(variables),
            segments,
            positions,
            train=True,
            mutable="batch_stats",
            rngs=_rngs(dropout),
        )
        return encoding, updated.get("batch_stats", {})

    def head_on_windows(
        self,
        variables: Variables,
        logit: Float[Array, "windows nodes"],
        feature: Float[Array, "windows nodes width"],
        mask: Bool[Array, "windows nodes"],
        dropout: Array | None = None,
    ) -> Float[Array, "windows 2 nodes"]:
        """Each branch's logits, with a graph for each window. A dropout key means training."""

        def one(logit: Array, feature: Array, mask: Array, key: Array | None) -> Any:
            params, train = {"params": variables["params"]["head"]}, key is not None
            return self.graph_head.apply(params, logit, feature, mask, train, rngs=_rngs(key))

        keys = None if dropout is None else jax.random.split(dropout, len(logit))
        return jax.vmap(one)(logit, feature, mask, keys)

    def head(
        self,
        variables: Variables,
        logit: Float[Array, " n"],
        feature: Float[Array, "n width"],
        mask: Bool[Array, " n"],
        count: Int[Array, ""] | int,
    ) -> Float[Array, "n 2"]:
        """Each branch's logits for a video whose segments are the first `count` of these."""

        def windows(index: Array, mask: Array) -> Array:
            return self.head_on_windows(variables, logit[index], feature[index], mask)

        return self.graph_head.windows.blend(windows, mask, count)

    def score(self, variables: Variables, segments: Any, mask: Any = None) -> Float[Array, " n"]:
        """The scores of one video's consecutive segments. Masked segments affect no other."""
        segments, mask = (jnp.asarray(x) if isinstance(x, list) else x for x in (segments, mask))
        if not isinstance(variables, Mapping) or "params" not in variables:
            raise UserError("The first argument must be all of the variables that `load` gives.")
        self.spec.check_segments(segments, mask)
        encoding, count = self._encode_in_batches(variables, jnp.asarray(segments)), len(segments)
        mask = jnp.ones(count, bool) if mask is None else jnp.asarray(mask, bool)
        branches = self.head(variables, encoding.logit, encoding.feature, mask, count)
        return jax.nn.sigmoid(branches.mean(axis=1))

    def _encode_in_batches(self, variables: Variables, segments: Real[Array, "n ..."]) -> Encoding:
        count, size = len(segments), scoring_batch_size()
        if count <= size:
            return self.encode(variables, segments)
        padded = jnp.pad(segments, [(0, -count % size)] + [(0, 0)] * (segments.ndim - 1))
        batches = padded.reshape(-1, size, *segments.shape[1:])
        encoded = jax.lax.map(lambda batch: self.encode(variables, batch), batches)
        return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:count], encoded)


def _choose_encoder(settings: Config, spec: InputSpec, weak: bool) -> Encoder:
    if spec.kind is InputKind.FRAMES:
        return MotionEncoder(settings.encoder, settings.flow, sees_pixels=weak)
    return Projection(settings.encoder, spec.crops)


def scoring_batch_size() -> int:
    """Segments to encode at once. On a CPU, more would not fit in its cache."""
    return 16 if jax.default_backend() == "cpu" else 64


def with_params(variables: Variables, **parts: Any) -> Variables:
    """A copy of the variables with the parameters of the `encoder` or the `head` replaced."""
    return variables | {"params": variables["params"] | parts}


def _encoder_variables(variables: Variables) -> Variables:
    return {"params": variables["params"]["encoder"], "batch_stats": variables["batch_stats"]}


def _rngs(dropout: Array | None) -> dict[str, Array]:
    return {} if dropout is None else {"dropout": dropout}
