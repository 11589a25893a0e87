"""Splices a step's crops into short videos with known events, for the graph head to learn from.

The crops are already encoded, so this costs no second pass through the CNN. Each segment shows a
few normal crops, which change from time to time. During the event it also shows an anomalous one,
unless that is hidden for the moment. A segment is encoded as its most suspicious crop.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from htsnet_jax.model.encoder import Encoding

_VIDEOS, _SEGMENTS = 4, 24
_NORMAL_CROPS = 4
_CHANGE = 0.4
"""The chance that a crop gives way to another at the next segment."""
_HIDDEN = 0.05
_EVENT_SEGMENTS = (2, 16)


class Montage(NamedTuple):
    logit: Float[Array, "videos segments"]
    feature: Float[Array, "videos segments width"]
    label: Bool[Array, "videos segments"]


def draws(key: Array) -> Float[Array, "3 videos segments crops"]:
    return jax.random.uniform(key, (3, _VIDEOS, _SEGMENTS, _NORMAL_CROPS + 1))


def splice(key: Array, crops: Encoding, anomalous: Bool[Array, " crops"]) -> Montage:
    u, time = draws(key), jnp.arange(_SEGMENTS)
    since = jax.lax.cummax(jnp.where(u[0] < _CHANGE, time[:, None], 0), axis=1)
    draw = jnp.take_along_axis(u[1], since, axis=1)

    normal_first, positives = jnp.argsort(anomalous), anomalous.sum()
    rank = (draw[..., 1:] * (len(anomalous) - positives)).astype(jnp.int32)
    intruder = normal_first[-1 - (draw[..., :1] * positives).astype(jnp.int32)]

    shortest, longest = _EVENT_SEGMENTS
    length = shortest + u[2, :, :1, 1] * (longest - shortest)
    label = (abs(time - u[2, :, :1, 2] * _SEGMENTS) < length / 2) & (positives > 0)
    shown = (label & (u[2, ..., 0] > _HIDDEN))[..., None]
    usual = normal_first[rank]
    cast = jnp.concatenate([jnp.where(shown, intruder, usual[..., :1]), usual], axis=-1)
    top = jnp.take_along_axis(cast, crops.logit[cast].argmax(axis=-1, keepdims=True), -1)[..., 0]
    return Montage(crops.logit[top], crops.feature[top], label)
