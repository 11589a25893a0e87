"""Scores a whole video: every frame, its events, and their classes."""

import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from itertools import islice
from queue import Empty, Queue

import numpy as np
from jaxtyping import Float
from scipy.special import expit

from htsnet_jax.messages import UserError
from htsnet_jax.model.encoder import MOTION
from htsnet_jax.scoring.events import Event, with_clock
from htsnet_jax.scoring.fragments import assemble, find_fragments
from htsnet_jax.scoring.frames import FrameScores
from htsnet_jax.scoring.patterns import classify_video
from htsnet_jax.scoring.stream import SegmentScores, StreamScorer, TrainedModel, head_logits
from htsnet_jax.system import usable_cores
from htsnet_jax.video.decode import recording_of
from htsnet_jax.video.readers import FeatureReader, VideoReader
from htsnet_jax.video.segments import Segment, no_valid_segment
from htsnet_jax.video.sources import Source

_CHUNK, _CHUNKS_AHEAD = 8, 16
_MAX_FILES_AHEAD = 4
Progress = Callable[[float], None]
"""It is told the share of the video that has been read."""


class Reading:
    """Reads a video's segments in a thread. Once they are used up, `reader` knows every frame."""

    reader: VideoReader | FeatureReader

    def __init__(self, model: TrainedModel, source: Source) -> None:
        self._chunks: Queue[list[Segment] | BaseException] = Queue(_CHUNKS_AHEAD)
        self._closed = False
        self._thread = threading.Thread(target=self._read, args=(model, source), daemon=True)
        self._thread.start()

    def _read(self, model: TrainedModel, source: Source) -> None:
        try:
            self.reader = model.read(source)
            segments = iter(self.reader)
            while not self._closed:
                self._chunks.put(chunk := list(islice(segments, _CHUNK)))
                if not chunk:
                    return
        except BaseException as error:  # The scoring thread raises it, when it gets that far.
            self._chunks.put(error)

    def __iter__(self) -> Iterator[Segment]:
        while chunk := self._chunks.get():
            if isinstance(chunk, BaseException):
                raise chunk
            yield from chunk

    def close(self) -> None:
        self._closed = True
        with suppress(Empty):
            while True:
                self._chunks.get_nowait()
        self._thread.join()


def read_ahead(model: TrainedModel, sources: Sequence[Source]) -> Generator[Reading, None, None]:
    """A Reading of each source, while the next few are read too. Close it when done."""
    ahead = min(_MAX_FILES_AHEAD, usable_cores() // 2)
    started: list[Reading] = []
    try:
        for i in range(len(sources)):
            started += [Reading(model, s) for s in sources[i + len(started) : i + ahead + 1]]
            yield started[0]
            started.pop(0).close()
    finally:
        for reading in started:
            reading.close()


def score_video(
    model: TrainedModel,
    source: Source,
    heat_maps: bool = False,
    progress: Progress | None = None,
    reading: Reading | None = None,
) -> tuple[FrameScores, list[Event]]:
    """A video by itself, with its events."""
    video = score_frames(model, source, StreamScorer(model, heat_maps), progress, reading)
    events = assemble([find_fragments(model, video)], model)
    start = recording_of(source).start
    video = replace(video, faults=[with_clock(fault, start) for fault in video.faults])
    return video, [with_clock(event, start) for event in events]


def score_frames(
    model: TrainedModel,
    source: Source,
    scorer: StreamScorer,
    progress: Progress | None = None,
    reading: Reading | None = None,
) -> FrameScores:
    """`reading` is that of the source, if it has been started already."""
    parts = []
    with closing(reading or Reading(model, source)) as reading:
        for segment in reading:
            parts += scorer.push(segment)
            if progress:
                progress(reading.reader.progress)
    parts += scorer.flush()
    if not any(part.valid.any() for part in parts):
        raise no_valid_segment(source, model.config.footage)
    whole = SegmentScores.joined(parts)
    segments = whole[whole.valid]
    if not all(np.isfinite(x).all() for x in (segments.branches, segments.cue_logits[MOTION])):
        raise UserError(
            f"{source.path} gets scores that are not finite. Either its values are far larger "
            "than those in training, or the run's weights are damaged."
        )
    video = to_frames(model, source.name, segments, reading.reader)
    if model.classes:
        video = replace(video, pattern=classify_video(model, segments))
    if model.ablations:
        video = replace(video, without=_ablations(model, whole, reading.reader.clock))
    if not segments.heat_maps.size:
        return video
    times = segments.times / (1 if model.detector.spec.is_video else source.fps or np.nan)
    return replace(
        video, heat_maps=segments.heat_maps, segment_times=times, features=segments.features
    )


def to_frames(
    model: TrainedModel, name: str, segments: SegmentScores, reader: VideoReader | FeatureReader
) -> FrameScores:
    """A frame's score comes from the logits of the segments around it, interpolated in time."""
    clock = reader.clock

    def per_frame(values: np.ndarray) -> np.ndarray:
        return np.interp(clock, segments.times, values)

    peaks = boxes = None
    if model.detector.spec.has_heat_map and isinstance(reader, VideoReader):
        nearest = np.rint(per_frame(np.arange(len(segments.times)))).astype(int)
        peaks = reader.to_input_pixels(segments.peaks)[nearest]
        boxes = reader.to_input_pixels(segments.boxes.reshape(-1, 2)).reshape(-1, 4)
    return FrameScores(
        name,
        reader.times,
        expit(per_frame(segments.logits)),
        expit(per_frame(segments.cue_logits[MOTION])),
        peaks,
        np.rint(np.interp(segments.times, clock, np.arange(len(clock)))).astype(int),
        np.stack([per_frame(branch) for branch in segments.branches.T]),
        other_camera=reader.other_camera,
        faults=[replace(fault, video=name) for fault in reader.faults()],
        unbroken=reader.unbroken,
        evidence=segments.evidence,
        boxes=boxes,
        descriptors=segments.descriptors if model.classes else None,
    )


def _ablations(
    model: TrainedModel, segments: SegmentScores, clock: Float[np.ndarray, " frames"]
) -> dict[str, Float[np.ndarray, " frames"]]:
    """Each frame's logit without each cue, where the others can do without it."""
    without, valid = {}, segments.valid
    for cue in model.detector.cues[::-1]:
        others = {name: x for name, x in segments.cue_logits.items() if name != cue.name}
        if others and all(other.adds_to != cue.name for other in model.detector.cues):
            logits = head_logits(model, others, segments.features, valid)
            without[cue.name] = np.interp(clock, segments.times[valid], logits[valid])
    return without
