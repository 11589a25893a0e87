"""The encoder, which gives each segment a logit and the features X of eq. 1.

It is every model's first cue. For frames it is the CNN in motion/, and for features a projection.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Real

from htsnet_jax import config
from htsnet_jax.config import CELL
from htsnet_jax.model.cue import Columns, Cue, Variables, centre_for, dropout_rngs
from htsnet_jax.model.head import centre_of, with_centre
from htsnet_jax.video.input_spec import InputSpec

MOTION = "motion"
"""The name of the encoder's cue."""

CROPS = 10
"""The crops of an image: four corners and the centre, each also mirrored."""
VIEWS = CROPS // 2
"""The crops from this number on are the mirrored ones."""


class Positions(NamedTuple):
    """Where the centres of a crop's cells are in the whole frame, from 0 to 1."""

    rows: Float[Array, "... rows"]
    columns: Float[Array, "... columns"]


def positions_of(
    corner: Real[Array, "*n 2"], crop: tuple[int, int], frame: tuple[int, int]
) -> Positions:
    """The positions of crops whose top left pixels are at `corner`."""
    rows, columns = (
        (corner[..., axis, None] + (jnp.arange(crop[axis] // CELL) + 0.5) * CELL) / frame[axis]
        for axis in (0, 1)
    )
    return Positions(rows, columns)


class Encoding(NamedTuple):
    heat: Float[Array, "segments rows columns"]
    """A logit for each cell."""
    logit: Float[Array, " segments"]
    feature: Float[Array, "segments width"]
    """X of eq. 1, the input of the graph head."""
    descriptor: Float[Array, "segments d"]
    """The input of the pattern classifier. Earlier layers still tell the classes apart."""


class SegmentEncoder(nn.Module):
    """The base of the encoders.

    `__call__(segments, positions=None, train=False)` gives an Encoding. An encoder of frames must
    take any size, since it is trained on crops and scores whole frames.
    """

    settings: config.Encoder
    floor: ClassVar[float] = 0.0
    margin: ClassVar[float] = 0.0
    """These two set its centre, by `centre_for`. At 0, an anomaly is as likely as not."""

    @property
    def crop_count(self) -> int:
        """How many different crops of a segment `crop` can give."""
        raise NotImplementedError

    @nn.nowrap
    def crop(
        self, segments: Real[Array, "n ..."], which: Int[Array, " n"]
    ) -> tuple[Array, Positions | None]:
        """Crop number `which` of each segment, as the first two arguments of `__call__`."""
        raise NotImplementedError

    @nn.nowrap
    def encode(
        self,
        variables: Variables,
        segments: Real[Array, "n ..."],
        positions: Positions | None = None,
        dropout: Array | None = None,
        **options: Any,
    ) -> Any:
        """Applies the encoder's part of a model's variables to segments, or to crops of them."""
        own = {"params": variables["params"]["encoder"], "batch_stats": variables["batch_stats"]}
        return self.apply(own, segments, positions, rngs=dropout_rngs(dropout), **options)

    @nn.nowrap
    def encode_training(
        self,
        variables: Variables,
        segments: Real[Array, "n ..."],
        positions: Positions | None,
        dropout: Array,
    ) -> tuple[Encoding, Any]:
        """Encodes with the batch's own statistics, and also gives the updated running ones."""
        encoding, updated = self.encode(
            variables, segments, positions, dropout, train=True, mutable="batch_stats"
        )
        return encoding, updated.get("batch_stats", {})


@dataclass(frozen=True)
class EncoderCue(Cue):
    """It needs no context. Its centre is the graph head's, which also squashes around it."""

    name = MOTION
    encoder: SegmentEncoder

    def init(self, key: Array, spec: InputSpec) -> Variables:
        own = self.encoder.init(key, jnp.zeros((1, *spec.segment_shape)))
        return {"params": {"encoder": own["params"]}, "batch_stats": own.get("batch_stats", {})}

    def encode(
        self, variables: Variables, segments: Real[Array, "n ..."], flow: Array | None
    ) -> Columns:
        known: dict[str, Any] = {} if flow is None else {"inputs": flow}
        encoding = self.encoder.encode(variables, segments, **known)
        return {
            self.name: encoding.logit,
            self.heat: encoding.heat,
            "features": encoding.feature,
            "descriptors": encoding.descriptor,
        }

    def evidence(self, variables: Variables, logit: Float[Array, " n"]) -> Float[Array, " n"]:
        return logit - centre_of(variables)

    def calibrated(self, variables: Variables, normal: float, trust: float) -> Variables:
        general = self.encoder.floor, self.encoder.margin
        return with_centre(variables, float(centre_for(normal, trust, *general)))


def crop_layout(
    size: tuple[int, ...], multiple: int = 1
) -> tuple[tuple[int, int], list[tuple[int, int]]]:
    """The crops' size, 7/8 of each side, and their five top left corners with the centre's last."""
    height, width = (max(1, side * 7 // 8 // multiple) * multiple for side in size)
    down, right = size[0] - height, size[1] - width
    return (height, width), [(0, 0), (0, right), (down, 0), (down, right), (down // 2, right // 2)]
