"""Scores segments as they arrive, from a file or a live stream, in bounded memory."""

from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, UInt8
from scipy.special import expit

from htsnet_jax.model.detector import ABSENT, Detector, Variables, scoring_batch_size
from htsnet_jax.scoring.cues import AppearanceStage, Past, box_around, encode, novelty_stage
from htsnet_jax.scoring.model import Model
from htsnet_jax.scoring.overlap import Columns, OverlappedStage, concatenate, take
from htsnet_jax.scoring.strips import strips_of
from htsnet_jax.video.segments import Segment

_ENCODERS = 2
"""Batches that are encoded at once. One alone leaves cores, or a GPU, idle between its kernels."""
_encoders = ThreadPoolExecutor(_ENCODERS)
_LIVE_BATCH = 4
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
    """The encoder's logits, which are the motion cue's."""
    appearance: Float[np.ndarray, " n"]
    """The appearance cue's logits. They mean nothing if the model lacks that cue."""
    novelty: Float[np.ndarray, " n"]
    """What the novelty cue adds to the encoder's logits; 0 if the model lacks that cue."""
    evidence: Float[np.ndarray, "n 2"]
    """How far the motion cue and the appearance cue are above normal."""
    single_cue: Float[np.ndarray, "n cues"]
    """The final logits from the motion cue alone and the appearance cue alone, or without the
    novelty cue. There are no columns if the model has only one cue."""
    boxes: Float[np.ndarray, "n 4"]
    """Top, left, bottom and right of the region at the peak. Zero in training."""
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

    def __init__(
        self,
        model: Model,
        heat_maps: bool = False,
        past: Past | None = None,
        live: bool = False,
        boxes: bool = True,
    ) -> None:
        """`past` is that of the scorer of the footage just before. `live` keeps the delay short."""
        self._model, self._keeps_heat, self._live = model, heat_maps, live
        self._finds_boxes = boxes and model.detector.spec.has_heat_map
        self._batch_size = _LIVE_BATCH if live else scoring_batch_size()
        self._head = _head_stage(model)
        self._cue: AppearanceStage | OverlappedStage | None = None
        if model.detector.appearance:
            self._cue = AppearanceStage(model, self._batch_size, past, live)
        if model.detector.novelty:
            self._cue = novelty_stage(model)
        spec = model.detector.spec
        self._blank = np.zeros(spec.segment_shape, np.uint8 if spec.is_video else np.float32)
        self._stride = model.config.footage.stride if spec.is_video else len(self._blank)
        self._waiting: list[Segment] = []
        self._encoding: deque[Future[Columns]] = deque()

    def push(self, segment: Segment) -> list[SegmentScores]:
        self._waiting.append(segment)
        if len(self._waiting) < self._batch_size:
            return []
        return self._dispatch(ahead=0 if self._live else _ENCODERS - 1)

    def peek(self) -> list[SegmentScores]:
        """Provisional scores for the segments that are not final. Empty within a batch."""
        if self._waiting:
            return []
        chunks = self._head.peek(self._cue.peek() if self._cue else [])
        alarms = (
            expit(chunk["branches"].mean(axis=1)) >= self._model.threshold for chunk in chunks
        )
        return list(map(self._finish, chunks, alarms))

    @property
    def past(self) -> Past | None:
        return self._cue.past if isinstance(self._cue, AppearanceStage) else None

    def flush(self) -> list[SegmentScores]:
        return self._dispatch(ahead=0) + self._through_stages([], flush=True)

    def _dispatch(self, ahead: int) -> list[SegmentScores]:
        """Starts encoding the waiting segments, and passes on all but the last `ahead` batches."""
        if self._waiting:
            self._encoding.append(_encoders.submit(self._encode, self._waiting))
        self._waiting, done = [], []
        while len(self._encoding) > ahead:
            done += self._through_stages([self._encoding.popleft().result()])
        return done

    def _encode(self, segments: list[Segment]) -> Columns:
        model = self._model
        strips = strips_of(
            [s.values for s in segments], self._blank, self._batch_size, self._stride
        )
        encoded = [
            take(jax.device_get(encode(model.detector, model.variables, *strip)), slice(count))
            for *strip, count in strips
        ]
        known = {
            "times": np.array([s.time_s for s in segments], float),
            "valid": np.array([s.values is not None for s in segments]),
        }
        return known | concatenate(encoded)

    def _through_stages(self, chunks: list[Columns], flush: bool = False) -> list[SegmentScores]:
        for stage in filter(None, (self._cue, self._head)):
            chunks = [done for chunk in chunks for done in stage.push(chunk)]
            chunks += stage.flush() if flush else []
        # Every segment gets a box, since another threshold may make it part of an event.
        return [self._finish(chunk, chunk["valid"]) for chunk in chunks]

    def _finish(self, chunk: Columns, boxed: Bool[np.ndarray, " n"]) -> SegmentScores:
        chunk.pop("embedded", None)
        chunk["boxes"] = np.zeros((len(chunk["valid"]), 4), np.float32)
        for i in np.flatnonzero(boxed & self._finds_boxes):
            chunk["boxes"][i] = box_around(chunk["heat_maps"][i], chunk["peaks"][i])
        if not self._keeps_heat:
            chunk["heat_maps"] = chunk["heat_maps"][:, :0, :0].copy()
        return SegmentScores(**chunk)


def score_segments(model: Model, segments: Iterable[Segment]) -> SegmentScores:
    """The scores of a whole video's valid segments. There must be at least one segment."""
    scorer = StreamScorer(model, boxes=False)
    parts = [part for segment in segments for part in scorer.push(segment)]
    return SegmentScores.of_valid(parts + scorer.flush())


def head_logits(
    model: Model, logit: Float[np.ndarray, " n"], feature: Float[np.ndarray, "n width"]
) -> Float[np.ndarray, " n"]:
    """The head's logits for an unbroken sequence of the encoder's outputs."""
    stage, columns = _head_stage(model), {"features": feature, "valid": np.ones(len(logit), bool)}
    motion = logit - float(model.detector.graph_head.centre(model.variables["params"]["head"]))
    evidence = np.stack([motion, np.full_like(motion, ABSENT)], axis=1)
    chunks = stage.push(columns | {"evidence": evidence, "novelty": np.zeros_like(logit)})
    return concatenate(chunks + stage.flush())["branches"].mean(axis=1)


def _head_stage(model: Model) -> OverlappedStage:
    """Adds `branches` and `single_cue` to a stream that has both cues' columns."""

    def head(columns: Columns, count: int) -> Columns:
        inputs = (columns[name] for name in ("evidence", "novelty", "features", "valid"))
        return jax.device_get(_head(model.detector, model.variables, *inputs, count))

    windows = model.detector.graph_head.windows
    # The shift is a multiple of the hop, so the windows fall where they do in the whole video.
    return OverlappedStage(head, windows.look_ahead, windows.hop * -(-_MIN_SHIFT // windows.hop))


@partial(jax.jit, static_argnums=0)
def _head(
    detector: Detector,
    variables: Variables,
    evidence: Float[Array, "n 2"],
    novelty: Float[Array, " n"],
    feature: Float[Array, "n width"],
    valid: Bool[Array, " n"],
    count: Array,
) -> dict[str, Array]:
    def branches(evidence: Float[Array, "n 2"]) -> Array:
        return detector.head(variables, detector.join(variables, evidence.T), feature, valid, count)

    inputs = [evidence]
    if detector.appearance:
        inputs += [evidence.at[:, other].set(ABSENT) for other in (1, 0)]
    if detector.novelty:
        inputs.append(evidence - novelty[:, None])
    logits = jax.vmap(branches)(jnp.stack(inputs))
    return {"branches": logits[0], "single_cue": logits[1:].mean(axis=2).T}
