"""Scores a whole video: every frame, its events, and their classes."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

import numpy as np
from scipy.special import expit

from htsnet_jax.errors import UserError
from htsnet_jax.scoring.events import Event, best_range, kept_segments, with_clock
from htsnet_jax.scoring.fragments import assemble, find_fragments
from htsnet_jax.scoring.frames import FrameScores
from htsnet_jax.scoring.model import Model
from htsnet_jax.scoring.reading import Reading
from htsnet_jax.scoring.stream import SegmentScores, StreamScorer
from htsnet_jax.video.decode import recording_of
from htsnet_jax.video.readers import FeatureReader, VideoReader
from htsnet_jax.video.segments import no_valid_segment
from htsnet_jax.video.sources import Source

Progress = Callable[[float], None]
"""It is told the share of the video that has been read."""


def score_video(
    model: Model,
    source: Source,
    heat_maps: bool = False,
    progress: Progress | None = None,
    reading: Reading | None = None,
) -> tuple[FrameScores, list[Event]]:
    """A video by itself, with its events."""
    video = score_frames(model, source, StreamScorer(model, heat_maps), progress, reading)
    events, start = (
        assemble([find_fragments(model, video)], model.config),
        recording_of(source).start,
    )
    video = replace(video, faults=[with_clock(fault, start) for fault in video.faults])
    return video, [with_clock(event, start) for event in events]


def score_frames(
    model: Model,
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
    segments = SegmentScores.of_valid(parts)
    if not (np.isfinite(segments.branches).all() and np.isfinite(segments.encoder).all()):
        raise UserError(
            f"{source.path} gets scores that are not finite. Either its values are far larger "
            "than those in training, or the run's weights are damaged."
        )
    video = to_frames(model, source.name, segments, reading.reader)
    if model.classes:
        video = replace(video, pattern=classify_video(model, segments))
    if not segments.heat_maps.size:
        return video
    times = segments.times / (1 if model.detector.spec.is_video else source.fps or np.nan)
    return replace(
        video, heat_maps=segments.heat_maps, segment_times=times, features=segments.features
    )


def to_frames(
    model: Model, name: str, segments: SegmentScores, reader: VideoReader | FeatureReader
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
    single_cue = np.array([per_frame(cue) for cue in segments.single_cue.T])
    return FrameScores(
        name,
        reader.times,
        expit(per_frame(segments.logits)),
        expit(per_frame(segments.encoder)),
        peaks,
        np.rint(np.interp(segments.times, clock, np.arange(len(clock)))).astype(int),
        np.stack([per_frame(branch) for branch in segments.branches.T]),
        single_cue=single_cue if single_cue.size else None,
        other_camera=reader.other_camera,
        faults=[replace(fault, video=name) for fault in reader.faults()],
        unbroken=reader.unbroken,
        evidence=segments.evidence,
        boxes=boxes,
        descriptors=segments.descriptors if model.classes else None,
    )


def classify_video(model: Model, segments: SegmentScores) -> str:
    """Names a video's anomaly from all its events, or from its best range if it has no event."""
    min_segments = model.config.alarm.min_segments
    kept = kept_segments(segments.scores, model.threshold, min_segments)
    chosen = kept if kept.any() else best_range(segments.scores, min_segments)
    return model.classify(segments.descriptors[chosen], segments.evidence[chosen])
