"""HTSNet as pure functions: two cues, the graph head and the pattern classifier.

The encoder is the motion cue. It gives each segment a logit and a feature vector. The appearance
cue gives it another logit, from its edges to a memory of normal footage. The two are joined into
one. For features, the novelty cue takes the appearance cue's place, and its logit is added to the
encoder's. The head then links nearby segments in two graphs, one weighted by similarity and one by
time, and gives each segment a logit from each graph. Its score is the sigmoid of their mean.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Real

from htsnet_jax.config import Config
from htsnet_jax.errors import UserError
from htsnet_jax.model import resnet
from htsnet_jax.model.appearance.network import AppearanceCue
from htsnet_jax.model.appearance.stills import StillFrames, StillMaker
from htsnet_jax.model.encoding import Encoder, Encoding, Positions
from htsnet_jax.model.head import GraphHead
from htsnet_jax.model.motion.encoder import MotionEncoder
from htsnet_jax.model.motion.flow import cell_maps
from htsnet_jax.model.novelty import NoveltyCue
from htsnet_jax.model.own_encoder import OwnFeatureEncoder, OwnFrameEncoder
from htsnet_jax.model.pattern import PatternClassifier
from htsnet_jax.model.projection import Projection
from htsnet_jax.video.input_spec import InputKind, InputSpec

Variables = dict[str, Any]
"""Each part's `params`, `batch_stats`, and any `memory`, `exceptions`, `pattern` and `backbone`."""

ABSENT = -1e4
"""The evidence of a cue that is not used."""

_P = ParamSpec("_P")
_R = TypeVar("_R")


def _exact(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Keeps an accelerator from rounding float32 products, so that it gives a CPU's scores."""

    @wraps(function)
    def exact(*arguments: _P.args, **named: _P.kwargs) -> _R:
        with jax.default_matmul_precision("highest"):
            return function(*arguments, **named)

    return exact


@dataclass(frozen=True)
class Detector:
    """Holds only what shapes the network, so that equal networks share their compiled code."""

    spec: InputSpec
    encoder: Encoder
    graph_head: GraphHead
    pattern: PatternClassifier | None
    appearance: AppearanceCue | None
    novelty: NoveltyCue | None

    @staticmethod
    def build(
        settings: Config, spec: InputSpec, classes: int = 0, network: nn.Module | None = None
    ) -> "Detector":
        """`classes` counts the training videos' anomaly classes. `network` is a user's encoder."""
        weights = settings.weak.pattern_trend, settings.weak.pattern_deviation
        pattern = PatternClassifier(classes, *weights) if classes else None
        encoder = _choose_encoder(settings, spec, classes > 0, network)
        appearance = None
        if uses_appearance(settings, spec.kind):
            appearance = AppearanceCue(settings.appearance, StillMaker.build(settings, spec.size))
        novelty, graph = None, settings.graph
        if spec.kind is not InputKind.FRAMES:
            novelty = NoveltyCue(settings.novelty) if settings.novelty.enabled else None
            graph = replace(graph, squash=graph.feature_squash)
        return Detector(spec, encoder, GraphHead(graph), pattern, appearance, novelty)

    def init(self, key: Array) -> Variables:
        encoder_key, head_key = jax.random.split(key)
        segment = jnp.zeros((1, *self.spec.after_backbone.segment_shape))
        encoding, encoder = self.encoder.init_with_output(encoder_key, segment)
        head = self.graph_head.init(head_key, encoding.logit, encoding.feature, jnp.ones(1, bool))
        params = {"encoder": encoder["params"], "head": head["params"]}
        variables: Variables = {"params": params, "batch_stats": encoder.get("batch_stats", {})}
        if self.pattern:
            summary = jnp.zeros((1, 3, encoding.descriptor.shape[1]))
            variables["pattern"] = self.pattern.init(key, summary)
        if self.appearance:
            variables["memory"] = memory = self.appearance.empty_memory(self.spec.size)
            inputs = memory["stills"][:1, None], memory["stills"], memory["hidden"][None]
            params["appearance"] = self.appearance.init(jax.random.fold_in(key, 1), *inputs)[
                "params"
            ]
        if count := self.encoder.kept_exceptions:
            variables["exceptions"] = jnp.zeros((count, encoding.descriptor.shape[1] + 2))
        if self.novelty:
            variables["memory"] = self.novelty.empty_memory(self.spec.feature_dim)
        return variables

    def shapes(self) -> Variables:
        """The shapes and types of the variables."""
        return jax.eval_shape(lambda: self.init(jax.random.key(0)))

    @_exact
    def encode_cues(
        self, variables: Variables, segments: Real[Array, "n ..."], **known: Any
    ) -> tuple[Encoding, Float[Array, "n ..."]]:
        """Encodes whole segments, and gives what the second cue keeps of each, if there is one."""
        if self.spec.kind is InputKind.BACKBONE:
            segments = resnet.embed(variables["backbone"], segments)
        kept = jnp.zeros((len(segments), 0))
        if self.appearance:
            kept = self.appearance.stills.thumbnails(segments[:, segments.shape[1] // 2])
        if self.novelty:
            kept = self.novelty.embed(variables["memory"], segments)
        encoding: Any = self.encoder.apply(_encoder_variables(variables), segments, **known)
        return encoding, kept

    def encode_strip(
        self, variables: Variables, frames: Real[Array, "m ..."], starts: Int[Array, " n"]
    ) -> tuple[Encoding, Float[Array, "n ..."]]:
        """The same for segments that begin at `starts`. Where they overlap, they share the flow."""
        length, maps = self.spec.segment_shape[0], None
        if type(self.encoder) is MotionEncoder:
            maps = cell_maps(frames[None], self.encoder.flow)

        def encode(starts: Array) -> Any:
            segments = jax.vmap(partial(jax.lax.dynamic_slice_in_dim, frames, slice_size=length))(
                starts
            )
            if maps is None:
                return self.encode_cues(variables, segments)
            inputs = jax.vmap(partial(maps.inputs, frames=length))(starts)[:, 0]
            return self.encode_cues(variables, segments, inputs=inputs)

        return _in_batches(encode, starts, self._at_once(on_cpu=4))

    def _at_once(self, on_cpu: int) -> int:
        """Segments to encode at once. A CPU's cache holds the layers of only a few, of frames."""
        few = jax.default_backend() == "cpu" and self.spec.kind is InputKind.FRAMES
        return on_cpu if few else scoring_batch_size()

    def encode(
        self,
        variables: Variables,
        segments: Real[Array, "n ..."],
        positions: Positions | None = None,
        dropout: Array | None = None,
    ) -> Encoding:
        """Runs the encoder on segments, or crops of them at `positions`, after any backbone."""
        encoding: Any = self.encoder.apply(
            _encoder_variables(variables), segments, positions, rngs=_rngs(dropout)
        )
        return encoding

    def cells(
        self, variables: Variables, segments: Real[Array, "n ..."], positions: Positions | None
    ) -> tuple[Float[Array, "n rows columns"], Float[Array, "n rows columns d"]]:
        """The motion cue's heat map before any exception, and what describes each cell."""
        _, sown = self.encoder.apply(
            _encoder_variables(variables), segments, positions, mutable="cells"
        )
        return sown["cells"]["before_exceptions"][0]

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

    @_exact
    def compare(
        self, variables: Variables, frames: StillFrames
    ) -> tuple[Float[Array, " m"], Float[Array, "m rows columns"]]:
        """The appearance cue's logits and heat maps, for the segments that have these stills."""
        assert self.appearance
        params, memory = variables["params"]["appearance"], variables["memory"]
        logit, heat = self.appearance.score(params, memory, frames)
        return logit, self.appearance.on_motion_cells(heat, self.spec.size)

    def evidence(
        self, variables: Variables, motion: Float[Array, " n"], appearance: Float[Array, " n"]
    ) -> Float[Array, "2 n"]:
        """How far each cue's logit is above the top of what is normal for that cue."""
        motion -= self.graph_head.centre(variables["params"]["head"])
        if not self.appearance:
            return jnp.stack([motion, jnp.full_like(motion, ABSENT)])
        above = appearance - variables["memory"]["centre"]
        return jnp.stack([motion, jax.nn.leaky_relu(above, self.appearance.settings.normal_slope)])

    def join(self, variables: Variables, evidence: Float[Array, "2 n"]) -> Float[Array, " n"]:
        """The head's input: the logit of an anomaly in at least one of two independent cues."""
        either = jax.nn.logsumexp(jnp.vstack([evidence, evidence.sum(axis=0)]), axis=0)
        return either + self.graph_head.centre(variables["params"]["head"])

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

    @_exact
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
        segments, count = jnp.asarray(segments), len(segments)
        mask = jnp.ones(count, bool) if mask is None else jnp.asarray(mask, bool)
        (_, logit, feature, _), kept = _in_batches(
            partial(self.encode_cues, variables), segments, self._at_once(on_cpu=8)
        )
        if self.novelty:
            logit += self.novelty.logit(variables["memory"], kept, mask)
        if self.appearance:
            stills = self.appearance.stills

            def compare(at: Array) -> Any:
                return self.compare(variables, stills.frames_of(kept.__getitem__, mask, at))

            appearance, _ = _in_batches(compare, jnp.arange(count), scoring_batch_size())
            appearance = stills.lasting(appearance, mask)
            logit = self.join(variables, self.evidence(variables, logit, appearance))
        return jax.nn.sigmoid(self.head(variables, logit, feature, mask, count).mean(axis=1))


def uses_synthesis(settings: Config, kind: InputKind) -> bool:
    """Synthetic anomalies can be made only in frames."""
    return settings.training.synthesis and kind is InputKind.FRAMES


def uses_appearance(settings: Config, kind: InputKind) -> bool:
    """The appearance cue learns from synthetic anomalies."""
    return settings.appearance.enabled and uses_synthesis(settings, kind)


def _in_batches(function: Callable[[Array], Any], inputs: Array, size: int) -> Any:
    if (count := len(inputs)) <= size:
        return function(inputs)
    padded = jnp.pad(inputs, [(0, -count % size)] + [(0, 0)] * (inputs.ndim - 1))
    outputs = jax.lax.map(function, padded.reshape(-1, size, *inputs.shape[1:]))
    return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2)[:count], outputs)


def _choose_encoder(
    settings: Config, spec: InputSpec, weak: bool, network: nn.Module | None
) -> Encoder:
    if network and spec.kind is InputKind.FRAMES:
        return OwnFrameEncoder(settings.encoder, settings.flow, network=network)
    if network:
        return OwnFeatureEncoder(settings.encoder, spec.crops, network=network)
    if spec.kind is InputKind.FRAMES:
        return MotionEncoder(settings.encoder, settings.flow, sees_pixels=weak)
    return Projection(settings.encoder, spec.crops)


def scoring_batch_size() -> int:
    """Segments to encode at once. On a CPU, more would not fit in its cache."""
    return 16 if jax.default_backend() == "cpu" else 64


def with_params(variables: Variables, **parts: Any) -> Variables:
    """A copy of the variables with the parameters of some parts replaced."""
    return variables | {"params": variables["params"] | parts}


def _encoder_variables(variables: Variables) -> Variables:
    return {"params": variables["params"]["encoder"], "batch_stats": variables["batch_stats"]}


def _rngs(dropout: Array | None) -> dict[str, Array]:
    return {} if dropout is None else {"dropout": dropout}
