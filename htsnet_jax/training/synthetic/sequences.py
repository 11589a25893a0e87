"""Strings a step's crops into short synthetic sequences with known events, to train the head.

The crops are already encoded, so this needs no second pass through the CNN. Each segment shows a
few normal crops, which change from time to time. During the event it also shows an anomalous one,
unless that is hidden for a moment. A segment takes the encoding of its highest-scoring crop.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

_SEQUENCES, _SEGMENTS = 4, 24
_NORMAL_CROPS = 4
_CHANGE = 0.4
"""The chance that a crop is replaced by another at the next segment."""
_HIDDEN = 0.05
"""The chance that the anomaly is hidden in a segment of the event."""
_EVENT_SEGMENTS = (2, 16)


class Sequences(NamedTuple):
    logit: Float[Array, "sequences segments"]
    feature: Float[Array, "sequences segments width"]
    label: Bool[Array, "sequences segments"]


class SequenceDraws(NamedTuple):
    """Uniform random numbers. Of a segment's crops, the first is the anomalous one."""

    change: Float[Array, "sequences segments crops"]
    pick: Float[Array, "sequences segments crops"]
    hide: Float[Array, "sequences segments"]
    length: Float[Array, "sequences 1"]
    middle: Float[Array, "sequences 1"]

    @staticmethod
    def of(key: Array) -> "SequenceDraws":
        change, pick, rest = jax.random.uniform(key, (3, _SEQUENCES, _SEGMENTS, _NORMAL_CROPS + 1))
        return SequenceDraws(change, pick, rest[..., 0], rest[:, :1, 1], rest[:, :1, 2])


def make_sequences(
    key: Array,
    logit: Float[Array, " crops"],
    feature: Float[Array, "crops width"],
    anomalous: Bool[Array, " crops"],
) -> Sequences:
    draws, time = SequenceDraws.of(key), jnp.arange(_SEGMENTS)
    last_change = jax.lax.cummax(jnp.where(draws.change < _CHANGE, time[:, None], 0), axis=1)
    pick = jnp.take_along_axis(draws.pick, last_change, axis=1)

    normal_first, positives = jnp.argsort(anomalous), anomalous.sum()
    normal = normal_first[(pick[..., 1:] * (len(anomalous) - positives)).astype(jnp.int32)]
    anomaly = normal_first[-1 - (pick[..., :1] * positives).astype(jnp.int32)]

    shortest, longest = _EVENT_SEGMENTS
    length = shortest + draws.length * (longest - shortest)
    label = (abs(time - draws.middle * _SEGMENTS) < length / 2) & (positives > 0)
    visible = (label & (draws.hide > _HIDDEN))[..., None]
    shown = jnp.concatenate([jnp.where(visible, anomaly, normal[..., :1]), normal], axis=-1)
    top = jnp.take_along_axis(shown, logit[shown].argmax(axis=-1, keepdims=True), -1)[..., 0]
    return Sequences(logit[top], feature[top], label)
