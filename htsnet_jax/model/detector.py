"""HTSNet: the encoder and the graph head, as pure functions of their variables."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Real

from htsnet_jax.config import CELL, Config
from htsnet_jax.model.encoder import Encoding, Places, SceneEncoder
from htsnet_jax.model.head import GraphHead
from htsnet_jax.model.windows import plan_windows

Variables = dict[str, Any]
"""{"params": {"encoder": ..., "head": ...}, "batch_stats": the encoder's}"""


@dataclass(frozen=True)
class Detector:
    config: Config

    @property
    def encoder(self) -> SceneEncoder:
        return SceneEncoder(self.config.encoder)

    @property
    def head(self) -> GraphHead:
        return GraphHead(self.config.graph)

    def init(self, key: Array) -> Variables:
        encoder_key, head_key = jax.random.split(key)
        segments = jnp.zeros((1, self.config.footage.frames, CELL, CELL))
        encoding, encoder = self.encoder.init_with_output(encoder_key, segments)
        head = self.head.init(head_key, encoding.logit, encoding.feature, jnp.ones(1, bool))
        params = {"encoder": encoder["params"], "head": head["params"]}
        return {"params": params, "batch_stats": encoder["batch_stats"]}

    def encode(
        self, variables: Variables, segments: Real[Array, "n ..."], places: Places | None = None
    ) -> Encoding:
        encoding: Any = self.encoder.apply(_of_encoder(variables), segments, places)
        return encoding

    def encode_training(
        self, variables: Variables, segments: Real[Array, "n ..."], places: Places
    ) -> tuple[Encoding, Any]:
        """Also gives the updated batch statistics."""
        encoding, updated = self.encoder.apply(
            _of_encoder(variables), segments, places, train=True, mutable=["batch_stats"]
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
            rngs = None if key is None else {"dropout": key}
            return self.head.apply(params, logit, feature, mask, key is not None, rngs=rngs)

        keys = None if dropout is None else jax.random.split(dropout, len(logit))
        return jax.vmap(one)(logit, feature, mask, keys)

    def score(
        self,
        variables: Variables,
        segments: Real[ArrayLike, "n ..."],
        mask: Bool[ArrayLike, " n"] | None = None,
    ) -> Float[Array, " n"]:
        """The scores of one video's consecutive segments. Masked segments affect no other."""
        encoding = self.encode(variables, jnp.asarray(segments))
        count = len(encoding.logit)
        mask = jnp.ones(count, bool) if mask is None else jnp.asarray(mask)
        index, real, weight = plan_windows(count, self.config.graph)
        logits = self.branches(
            variables, encoding.logit[index], encoding.feature[index], mask[index] & real
        ).mean(axis=1)
        return jax.nn.sigmoid(jnp.zeros(count).at[index].add(weight * logits))


def _of_encoder(variables: Variables) -> Variables:
    return {"params": variables["params"]["encoder"], "batch_stats": variables["batch_stats"]}
