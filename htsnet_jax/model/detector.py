"""HTSNet: an encoder, the graph head and the pattern classifier, as pure functions."""

from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Real

from htsnet_jax.config import CELL, Config
from htsnet_jax.model import resnet
from htsnet_jax.model.encoder import Encoding, Places, SceneEncoder
from htsnet_jax.model.head import GraphHead
from htsnet_jax.model.pattern import PatternClassifier
from htsnet_jax.model.projection import Projection
from htsnet_jax.model.windows import plan_windows

Variables = dict[str, Any]
"""`params` of the encoder and head, the encoder's `batch_stats`, and any `pattern`, `backbone`."""


@dataclass(frozen=True)
class Detector:
    config: Config
    width: int | None = None
    """Of the features that it takes, from files or a backbone; None for the scene CNN."""
    classes: int = 0

    @property
    def encoder(self) -> nn.Module:
        settings = self.config.encoder
        return Projection(settings) if self.width else SceneEncoder(settings, self.classes > 0)

    @property
    def head(self) -> GraphHead:
        return GraphHead(self.config.graph)

    @property
    def pattern(self) -> PatternClassifier:
        return PatternClassifier(self.classes)

    def init(self, key: Array) -> Variables:
        encoder_key, head_key = jax.random.split(key)
        shape = (1, self.width) if self.width else (self.config.footage.frames, CELL, CELL)
        encoding, encoder = self.encoder.init_with_output(encoder_key, jnp.zeros((1, *shape)))
        head = self.head.init(head_key, encoding.logit, encoding.feature, jnp.ones(1, bool))
        params = {"encoder": encoder["params"], "head": head["params"]}
        variables: Variables = {"params": params, "batch_stats": encoder["batch_stats"]}
        if self.classes:
            summary = jnp.zeros((1, 2, encoding.descriptor.shape[1]))
            variables["pattern"] = self.pattern.init(key, summary)
        return variables

    def encode(
        self,
        variables: Variables,
        segments: Real[Array, "n ..."],
        places: Places | None = None,
        dropout: Array | None = None,
    ) -> Encoding:
        """Takes (n, frames, rows, columns) grey, the same with RGB last, or (n, crops, width)."""
        if segments.ndim == 5:
            segments = resnet.embed(variables["backbone"], segments)
        encoding: Any = self.encoder.apply(
            _of_encoder(variables), segments, places, rngs=_rngs(dropout)
        )
        return encoding

    def encode_training(
        self,
        variables: Variables,
        segments: Real[Array, "n ..."],
        places: Places | None,
        dropout: Array | None = None,
    ) -> tuple[Encoding, Any]:
        """Also gives the updated batch statistics."""
        encoding, updated = self.encoder.apply(
            _of_encoder(variables),
            segments,
            places,
            True,
            mutable="batch_stats",
            rngs=_rngs(dropout),
        )
        return encoding, updated["batch_stats"]

    def branches(
        self,
        variables: Variables,
        logit: Float[Array, "windows nodes"],
        feature: Float[Array, "windows nodes width"],
        mask: Bool[Array, "windows nodes"],
        dropout: Array | None = None,
    ) -> Float[Array, "windows 2 nodes"]:
        """Each branch's logits. A dropout key means training."""

        def one(logit: Array, feature: Array, mask: Array, key: Array | None) -> Any:
            params = {"params": variables["params"]["head"]}
            return self.head.apply(params, logit, feature, mask, key is not None, rngs=_rngs(key))

        keys = None if dropout is None else jax.random.split(dropout, len(logit))
        return jax.vmap(one)(logit, feature, mask, keys)

    def score(
        self,
        variables: Variables,
        segments: Real[ArrayLike, "n ..."],
        mask: Bool[ArrayLike, " n"] | None = None,
    ) -> Float[Array, " n"]:
        """The scores of one video's consecutive segments. Masked segments affect no other."""
        encoding = self._encode_in_batches(variables, jnp.asarray(segments))
        count = len(encoding.logit)
        mask = jnp.ones(count, bool) if mask is None else jnp.asarray(mask)
        index, real, weight = plan_windows(count, self.config.graph)
        logits = self.branches(
            variables, encoding.logit[index], encoding.feature[index], mask[index] & real
        ).mean(axis=1)
        return jax.nn.sigmoid(jnp.zeros(count).at[index].add(weight * logits))

    def _encode_in_batches(self, variables: Variables, segments: Real[Array, "n ..."]) -> Encoding:
        count, size = len(segments), scoring_batch()
        if count <= size:
            return self.encode(variables, segments)
        padded = jnp.pad(segments, [(0, -count % size)] + [(0, 0)] * (segments.ndim - 1))
        batches = padded.reshape(-1, size, *segments.shape[1:])
        encoded = jax.lax.map(lambda batch: self.encode(variables, batch), batches)
        return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:count], encoded)


def scoring_batch() -> int:
    """Segments to encode at once. On a CPU, more would not stay in its cache."""
    return 16 if jax.default_backend() == "cpu" else 64


def _of_encoder(variables: Variables) -> Variables:
    return {"params": variables["params"]["encoder"], "batch_stats": variables["batch_stats"]}


def _rngs(dropout: Array | None) -> dict[str, Array]:
    return {} if dropout is None else {"dropout": dropout}
