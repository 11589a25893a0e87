"""Scores segments as they arrive, from a file or a live stream, in bounded memory."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Real, UInt8
from scipy.special import expit

from htsnet_jax.config import CELL
from htsnet_jax.model.detector import Detector, Variables, scoring_batch_size
from htsnet_jax.scoring.model import Model
from htsnet_jax.scoring.overlap import Columns, OverlappedStage, concatenate, take
from htsnet_jax.scoring.snapshots import PeakSnapshots, thumbnails
from htsnet_jax.video.segments import Segment, stack_padded

_MIN_SHIFT = 16
"""The head moves on by at least this many segments in each call."""


@dataclass(frozen=True)
class SegmentScores:
    """The results for consecutive segments. Those of an invalid segment mean nothing."""

    times: Float[np.ndarray, " n"]
    valid: Bool[np.ndarray, " n"]
    branches: Float[np.ndarray, "n 2"]
    """The logits of the similarity branch and of the temporal branch."""
    encoder: Float[np.ndarray, " n"]
    """The encoder's logits."""
    features: Float[np.ndarray, "n width"]
    peaks: Float[np.ndarray, "n 2"]
    """The heat map's peak: y and x in working pixels."""
    descriptors: Float[np.ndarray, "n d"]
    """For the pattern classifier. They have no columns if the model has none."""
    heat_maps: UInt8[np.ndarray, "n rows columns"]
    """Each cell's probability, from 0 to 255. They have no cells unless they were asked for."""

    @property
    def logits(self) -> Float[np.ndarray, " n"]:
        return self.branches.mean(axis=1, dtype=float)

    @property
    def scores(self) -> Float[np.ndarray, " n"]:
        return expit(self.logits)

    @staticmethod
    def of_valid(parts: Iterable["SegmentScores"]) -> "SegmentScores":
        """The valid segments of all parts, in order."""
        columns = concatenate([vars(part) for part in parts])
        return SegmentScores(**take(columns, columns["valid"]))


class StreamScorer:
    """Call `push` with each segment of a video, then `flush`. Both give the newly final scores.

    A score is final once the head has seen the segments that it looks ahead to.
    """

    def __init__(self, model: Model, snapshots: bool = False, heat_maps: bool = False) -> None:
        self.snapshots = PeakSnapshots(model.threshold) if snapshots else None
        """A picture and a heat map of each event's peak, for the report."""
        self._model, self._keeps_heat = model, heat_maps
        self._batch_size, self._head = scoring_batch_size(), head_stage(model)
        self._blank = np.zeros(model.detector.spec.segment_shape, np.uint8)
        self._waiting: list[Segment] = []
        self._on_device: tuple[Columns, dict[str, Array]] | None = None

    def push(self, segment: Segment) -> list[SegmentScores]:
        self._waiting.append(segment)
        return self._dispatch() if len(self._waiting) == self._batch_size else []

    def flush(self) -> list[SegmentScores]:
        done = self._dispatch() if self._waiting else []
        return done + self._dispatch() + self._finish(self._head.flush())

    def _dispatch(self) -> list[SegmentScores]:
        """Starts encoding the waiting segments, and passes the previous batch to the head.

        The device thus works while the caller decodes the next batch.
        """
        previous, self._on_device = self._on_device, self._start(self._waiting)
        self._waiting = []
        if previous is None:
            return []
        known, encoded = previous
        count = len(known["times"])
        return self._finish(self._head.push(known | take(jax.device_get(encoded), slice(count))))

    def _start(self, segments: list[Segment]) -> tuple[Columns, dict[str, Array]] | None:
        if not segments:
            return None
        values = [self._blank if s.values is None else s.values for s in segments]
        model, batch = self._model, stack_padded(values, self._batch_size)
        encoded = _encode(model.detector, model.variables, batch)
        known = {
            "times": np.array([s.time_s for s in segments], float),
            "valid": np.array([s.values is not None for s in segments]),
        }
        return known | ({"pictures": thumbnails(segments)} if self.snapshots else {}), encoded

    def _finish(self, chunks: list[Columns]) -> list[SegmentScores]:
        done = []
        for chunk in chunks:
            pictures = chunk.pop("pictures", np.zeros(0))
            if self.snapshots:
                scores = expit(chunk["branches"].mean(axis=1)) * chunk["valid"]
                self.snapshots.push(chunk["times"], scores, pictures, chunk["heat_maps"])
            if not self._keeps_heat:
                chunk["heat_maps"] = chunk["heat_maps"][:, :0, :0].copy()
            done.append(SegmentScores(**chunk))
        return done


def score_segments(model: Model, segments: Iterable[Segment]) -> SegmentScores:
    """The scores of a whole video's valid segments. There must be at least one segment."""
    scorer = StreamScorer(model)
    parts = [part for segment in segments for part in scorer.push(segment)]
    return SegmentScores.of_valid(parts + scorer.flush())


def head_stage(model: Model) -> OverlappedStage:
    """Adds `branches` to a stream with the columns `encoder`, `features` and `valid`."""

    def head(columns: Columns, count: int) -> Columns:
        inputs = (columns[name] for name in ("encoder", "features", "valid"))
        return {"branches": np.asarray(_head(model.detector, model.variables, *inputs, count))}

    windows = model.detector.graph_head.windows
    # The shift is a multiple of the hop, so the windows fall where they do in the whole video.
    return OverlappedStage(head, windows.look_ahead, windows.hop * -(-_MIN_SHIFT // windows.hop))


_head = jax.jit(Detector.head, static_argnums=0)


@partial(jax.jit, static_argnums=0)
def _encode(
    detector: Detector, variables: Variables, segments: Real[Array, "n ..."]
) -> dict[str, Array]:
    heat, logit, feature, descriptor = detector.encode(variables, segments)
    # The middle of the hottest 3x3 cells is steadier than the hottest cell.
    smooth = nn.avg_pool(jax.nn.softplus(heat)[..., None], (3, 3), padding="SAME")[..., 0]
    cell = jnp.unravel_index(smooth.reshape(len(heat), -1).argmax(axis=1), heat.shape[1:])
    return {
        "encoder": logit,
        "features": feature,
        "peaks": (jnp.stack(cell, axis=1) + 0.5) * CELL,
        "descriptors": descriptor if detector.pattern else descriptor[:, :0],
        "heat_maps": jnp.rint(255 * jax.nn.sigmoid(heat)).astype(jnp.uint8),
    }
