"""Scores segments as they arrive, from a file or a live stream, in bounded memory."""

import copy
from collections import deque
from collections.abc import Container, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, fields, replace

import jax
import numpy as np
from jaxtyping import Bool, Float, UInt8
from scipy import ndimage
from scipy.special import expit

from htsnet_jax.config import CELL, Config
from htsnet_jax.model.cue import Columns, Variables
from htsnet_jax.model.detector import Detector
from htsnet_jax.model.operations import scoring_batch_size
from htsnet_jax.scoring.stages import StreamedStage, call_compiled, concatenate, strips_of, take
from htsnet_jax.system import refuse_forked_process
from htsnet_jax.video.camera import Signatures
from htsnet_jax.video.colour import no_colour
from htsnet_jax.video.readers import Reader, reader_for
from htsnet_jax.video.segments import Segment

Past = dict[str, Columns]
"""What each stage that crosses files remembers of the latest segments, by the column it reads."""

_ENCODERS = 2
"""Batches that are encoded at once. One alone leaves cores, or a GPU, idle between its kernels."""
_encoders = ThreadPoolExecutor(_ENCODERS)
_LIVE_BATCH = 4
_HEAD_CHUNK = 1024
_BOX_LEVEL = 0.5
"""A box holds the cells around the peak whose probability is at least this share of the peak's."""


@dataclass(frozen=True)
class TrainedModel:
    """Everything that scoring needs. It has no paths."""

    config: Config
    detector: Detector
    variables: Variables
    threshold: float = 0.5
    classes: tuple[str, ...] = ()
    """The anomaly classes among the training videos."""
    backgrounds: Signatures | None = None
    """How the scene looked in training, to recognise footage from another camera."""
    ablations: bool = False
    """Whether each video is also scored without each of the cues, for the AUC table."""

    def with_variables(self, variables: Variables) -> "TrainedModel":
        return replace(self, variables=jax.device_put(variables))

    def with_cues(self, names: Container[str]) -> "TrainedModel":
        return replace(self, detector=self.detector.with_cues(names))

    def reader(self) -> Reader:
        """It reads footage as the segments that this model takes."""
        return reader_for(self.detector.spec, self.config.footage, self.backgrounds)


@dataclass(frozen=True)
class SegmentScores:
    """The results for consecutive segments. Those of an invalid segment mean nothing."""

    times: Float[np.ndarray, " n"]
    valid: Bool[np.ndarray, " n"]
    branches: Float[np.ndarray, "n 2"]
    """The logits of the similarity branch and of the temporal branch."""
    cue_logits: dict[str, Float[np.ndarray, " n"]]
    evidence: dict[str, Float[np.ndarray, " n"]]
    """How far each independent cue is above normal."""
    boxes: Float[np.ndarray, "n 4"]
    """Top, left, bottom and right of the region at the peak. Zero in training."""
    features: Float[np.ndarray, "n width"]
    peaks: Float[np.ndarray, "n 2"]
    """The heat map's peak: y and x in working pixels."""
    descriptors: Float[np.ndarray, "n d"]
    """For the pattern classifier. They have no columns if the model knows no classes."""
    heat_maps: UInt8[np.ndarray, "n rows columns"]
    """Each cell's probability, from 0 to 255. They have no cells unless they were asked for."""

    @property
    def logits(self) -> Float[np.ndarray, " n"]:
        return self.branches.mean(axis=1, dtype=float)

    @property
    def scores(self) -> Float[np.ndarray, " n"]:
        return expit(self.logits)

    def __getitem__(self, index: slice | np.ndarray) -> "SegmentScores":
        return SegmentScores(**take(vars(self), index))

    @staticmethod
    def joined(parts: Iterable["SegmentScores"]) -> "SegmentScores":
        return SegmentScores(**concatenate([vars(part) for part in parts]))

    @staticmethod
    def of_valid(parts: Iterable["SegmentScores"]) -> "SegmentScores":
        whole = SegmentScores.joined(parts)
        return whole[whole.valid]


class StreamScorer:
    """Call `push` with each segment of a video, then `flush`. Both give the newly final scores.

    A score is final once every stage has seen the segments that it looks ahead to.
    """

    def __init__(
        self,
        model: TrainedModel,
        heat_maps: bool = False,
        past: Past | None = None,
        live: bool = False,
        boxes: bool = True,
    ) -> None:
        """`past` is that of the scorer of the footage just before. `live` keeps the delay short."""
        refuse_forked_process()
        self._model, self._keeps_heat, self._live = model, heat_maps, live
        spec = model.detector.spec
        self._finds_boxes = boxes and spec.has_heat_map
        self._batch_size = _LIVE_BATCH if live else scoring_batch_size()
        self._stages: list[StreamedStage] = []
        for stage in model.detector.stages:
            own = (past or {}).get(stage.reads[0], {})
            self._stages.append(StreamedStage(stage, model.variables, self._batch_size, own, live))
        self._blank = np.zeros(spec.segment_shape, np.uint8 if spec.is_video else np.float32)
        self._stride = model.config.footage.stride if spec.is_video else len(self._blank)
        self._waiting: list[Segment] = []
        self._encoding: deque[Future[Columns]] = deque()

    @property
    def past(self) -> Past:
        return {each.stage.reads[0]: each.past for each in self._stages if each.stage.crosses_files}

    def push(self, segment: Segment) -> list[SegmentScores]:
        self._waiting.append(segment)
        if len(self._waiting) < self._batch_size:
            return []
        return self._dispatch(end=False)

    def flush(self) -> list[SegmentScores]:
        return self._dispatch(end=True)

    def settle(self) -> list[SegmentScores]:
        """Waits for the batches that are being encoded, so that the scorer can be copied."""
        return self._advance(len(self._encoding), end=False)

    def peek(self) -> list[SegmentScores]:
        """Provisional scores for the segments that are not final. Empty within a batch."""
        if self._waiting:
            return []
        chunks: list[Columns] = []
        for stage in self._stages:
            chunks = copy.copy(stage).push(chunks, end=True)
        return [self._finish(chunk, self._model.threshold) for chunk in chunks]

    def _dispatch(self, end: bool) -> list[SegmentScores]:
        """Starts encoding the waiting segments, and passes earlier batches through the stages."""
        if self._waiting:
            self._encoding.append(_encoders.submit(self._encode, self._waiting))
            self._waiting = []
        left_running = 0 if end or self._live else _ENCODERS - 1
        return self._advance(len(self._encoding) - left_running, end)

    def _advance(self, batches: int, end: bool) -> list[SegmentScores]:
        chunks = [self._encoding.popleft().result() for _ in range(batches)]
        for stage in self._stages:
            chunks = stage.push(chunks, end)
        # Every segment gets a box, since another threshold may make it part of an event.
        return [self._finish(chunk, boxed_from=0) for chunk in chunks]

    def _encode(self, segments: list[Segment]) -> Columns:
        model, values = self._model, [segment.values for segment in segments]
        encoded = []
        for frames, starts, count in strips_of(values, self._blank, self._batch_size, self._stride):
            columns = call_compiled(model.detector.encode_strip, model.variables, frames, starts)
            encoded.append(take(columns, slice(count)))
        columns, spec = concatenate(encoded), model.detector.spec
        if spec.colour:
            blank = no_colour(spec.size)
            columns["colour"] = np.stack(
                [blank if s.colour is None else s.colour for s in segments]
            )
        return columns | {
            "times": np.array([segment.time_s for segment in segments], float),
            "valid": np.array([own is not None for own in values]),
        }

    def _finish(self, chunk: Columns, boxed_from: float) -> SegmentScores:
        """Finds the boxes of the segments with at least this score, and drops unused columns."""
        chunk["cue_logits"] = {cue.name: chunk[cue.name] for cue in self._model.detector.cues}
        chunk["boxes"] = np.zeros((len(chunk["valid"]), 4), np.float32)
        if self._finds_boxes:
            scores = expit(chunk["branches"].mean(axis=1))
            for i in np.flatnonzero(chunk["valid"] & (scores >= boxed_from)):
                chunk["boxes"][i] = box_around(chunk["heat_maps"][i], chunk["peaks"][i])
        if not self._keeps_heat:
            chunk["heat_maps"] = chunk["heat_maps"][:, :0, :0].copy()
        if not self._model.classes:
            chunk["descriptors"] = chunk["descriptors"][:, :0].copy()
        return SegmentScores(**{field.name: chunk[field.name] for field in fields(SegmentScores)})


def score_segments(model: TrainedModel, segments: Iterable[Segment]) -> SegmentScores:
    """The scores of a whole video's valid segments. There must be at least one segment."""
    scorer = StreamScorer(model, boxes=False)
    parts = [part for segment in segments for part in scorer.push(segment)]
    return SegmentScores.of_valid(parts + scorer.flush())


def head_logits(
    model: TrainedModel,
    cue_logits: dict[str, Float[np.ndarray, " n"]],
    features: Float[np.ndarray, "n width"],
    valid: Bool[np.ndarray, " n"],
) -> Float[np.ndarray, " n"]:
    """The final logits of a whole video, from just these cues."""
    stage = model.detector.with_cues(cue_logits).head_stage
    columns = cue_logits | {"features": features, "valid": valid}
    chunks = (take(columns, slice(i, i + _HEAD_CHUNK)) for i in range(0, len(valid), _HEAD_CHUNK))
    done = StreamedStage(stage, model.variables, scoring_batch_size(), {}).push(chunks, end=True)
    return concatenate(done)["branches"].mean(axis=1)


def box_around(
    heat_map: UInt8[np.ndarray, "rows columns"], peak: Float[np.ndarray, " 2"]
) -> tuple[int, int, int, int]:
    """Top, left, bottom and right of the hot region at the peak, in working pixels."""
    y, x = (peak // CELL).astype(int)
    around = np.s_[max(0, y - 1) : y + 2, max(0, x - 1) : x + 2]
    hot = heat_map >= max(1, _BOX_LEVEL * heat_map[around].max())
    hot[y, x] = True
    regions, _ = ndimage.label(hot, np.ones((3, 3)))
    rows, columns = ndimage.find_objects(regions, regions[y, x])[-1]
    return rows.start * CELL, columns.start * CELL, rows.stop * CELL, columns.stop * CELL
