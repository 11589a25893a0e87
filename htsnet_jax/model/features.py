"""The two cues for features: a projection in place of the CNN, and the novelty cue.

A classifier that has only video-level labels mostly learns the scene. The novelty cue says when in
the video something changes.
"""

from dataclasses import dataclass

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from htsnet_jax import config
from htsnet_jax.config import Config
from htsnet_jax.model.cue import Columns, Cue, Stage, Variables
from htsnet_jax.model.encoder import MOTION, Encoding, SegmentEncoder
from htsnet_jax.model.operations import exact_product
from htsnet_jax.video.input_spec import InputKind, InputSpec


def unit_scale(rows: Float[ArrayLike, "... d"]) -> Float[Array, "... d"]:
    """Removes the rows' scale, in which feature extractors differ by orders of magnitude."""
    return jnp.asarray(rows) * jax.lax.rsqrt(jnp.square(rows).mean(axis=-1, keepdims=True) + 1e-30)


class Projection(SegmentEncoder):
    crops: int

    @nn.compact
    def __call__(
        self, segments: Float[Array, "n crops d"], positions: None = None, train: bool = False
    ) -> Encoding:
        """Encodes each crop alone, and averages them. The heat map has a single cell."""
        x = unit_scale(segments)
        descriptor, dtype = x.mean(axis=1), jnp.dtype(self.settings.precision)
        x = self._dropout(self.trunk(x, train), "Dropout_1")
        x = nn.relu(nn.Dense(self.settings.width, dtype=dtype, name="Dense_1")(x))
        logit = nn.Dense(1, name="Dense_2")(x)[..., 0].mean(axis=1)
        return Encoding(logit[:, None, None], logit, x.mean(axis=1, dtype=jnp.float32), descriptor)

    def trunk(self, rows: Float[Array, "n crops d"], train: bool) -> Float[Array, "n crops c"]:
        """The first layer."""
        norm = nn.BatchNorm(
            not train, momentum=0.95, use_bias=False, use_scale=False, name="BatchNorm_0"
        )
        dense = nn.Dense(self.settings.projection, dtype=self.settings.precision, name="Dense_0")
        return nn.relu(dense(self._dropout(norm(rows), "Dropout_0")))

    def _dropout(self, x: Array, name: str) -> Array:
        return nn.Dropout(self.settings.dropout, name=name)(x, not self.has_rng("dropout"))

    @property
    def crop_count(self) -> int:
        return self.crops

    @nn.nowrap
    def crop(
        self, segments: Float[Array, "n crops d"], which: Int[Array, " n"]
    ) -> tuple[Float[Array, "n 1 d"], None]:
        """One of the crops that the features were extracted with."""
        return jnp.take_along_axis(segments, which[:, None, None], axis=1), None


@dataclass(frozen=True)
class NoveltyCue(Cue):
    """How far a segment is from the segments most like it. It is a similarity graph with a memory.

    A segment gets edges from its nearest neighbours in its own video, and from the nearest
    prototypes of normal footage. Its novelty is the mean length of those edges.
    """

    name = "novelty"
    adds_to = MOTION
    settings: config.Novelty

    @classmethod
    def build(cls, config: Config, spec: InputSpec) -> Cue | None:
        used = config.novelty.enabled and spec.kind is not InputKind.FRAMES
        return cls(config.novelty) if used else None

    def init(self, key: Array, spec: InputSpec) -> Variables:
        """This memory gives every segment the logit 0."""
        memory = {
            "mean": jnp.zeros(spec.feature_dim),
            "projection": jnp.zeros((spec.feature_dim, self.settings.width)),
            "prototypes": jnp.zeros((self.settings.memory, self.settings.width)),
            "usual": jnp.zeros(()),
            "slope": jnp.zeros(()),
        }
        return {"memory": {self.name: memory}}

    def encode(
        self, variables: Variables, segments: Float[Array, "n crops d"], flow: Array | None
    ) -> Columns:
        """Standardises the first crop, and shortens it by a random projection.

        A mean over the crops would vary less than the single crop that some test sets have.
        """
        memory = self.memory(variables)
        return {
            "node": exact_product(unit_scale(segments[:, 0]) - memory["mean"], memory["projection"])
        }

    @property
    def stages(self) -> list[Stage]:
        reach = self.settings.reach
        return [
            Stage(self.distance, ("node",), before=reach, after=reach),
            Stage(self.logit, ("distance",), before=reach, after=reach),
        ]

    def distance(self, variables: Variables, around: Columns, live: Bool[Array, "m k"]) -> Columns:
        """The mean length of each node's edges. A lone node has only those from the memory."""
        middle, count = self.settings.reach, self.settings.neighbours
        nodes = jnp.where(live[..., None], around["node"], 0)
        to_memory = _lengths(nodes[:, middle, None] - self.memory(variables)["prototypes"])
        to_video = _lengths(nodes[:, middle, None] - nodes)
        others = live.at[:, middle].set(False)
        remembered = -jax.lax.top_k(-to_memory, count)[0]
        own = -jax.lax.top_k(jnp.where(others, -to_video, -jnp.inf), count)[0]
        own = jnp.where(jnp.isfinite(own), own, remembered)
        return {"distance": (own + remembered).mean(axis=1) / 2}

    def logit(self, variables: Variables, around: Columns, live: Bool[Array, "m k"]) -> Columns:
        """A part of the mean distance nearby is subtracted, so that changes count most."""
        memory = self.memory(variables)
        above = around["distance"] - memory["usual"]
        nearby = (above * live).sum(axis=1) / jnp.maximum(live.sum(axis=1), 1)
        own = above[:, self.settings.reach]
        return {self.name: memory["slope"] * (own - self.settings.local * nearby)}


def _lengths(vectors: Float[Array, "n k width"]) -> Float[Array, "n k"]:
    """The small constant keeps the gradient finite between equal nodes."""
    return jnp.sqrt((vectors**2).sum(axis=-1) + 1e-12)
