"""Scores a whole video: every frame, its events, and their classes."""

from collections.abc import Callable
from dataclasses import replace
from itertools import groupby

import numpy as np
from scipy.special import expit

from htsnet_jax.errors import UserError
from htsnet_jax.scoring.events import (
    CUES,
    Event,
    best_range,
    find_events,
    join_events,
    kept_segments,
)
from htsnet_jax.scoring.frames import FrameScores
from htsnet_jax.scoring.model import Model
from htsnet_jax.scoring.stream import SegmentScores, StreamScorer
from htsnet_jax.video.readers import FeatureReader, VideoReader
from htsnet_jax.video.segments import no_valid_segment
from htsnet_jax.video.sources import Source


def score_video(
    model: Model,
    source: Source,
    snapshots: bool = False,
    heat_maps: bool = False,
    progress: Callable[[float], None] = lambda share: None,
) -> tuple[FrameScores, list[Event]]:
    """A frame's score comes from the logits of the segments around it, interpolated in time."""
    reader, spec = model.read(source), model.detector.spec
    scorer, parts = StreamScorer(model, snapshots and spec.is_video, heat_maps), []
    for segment in reader:
        parts += scorer.push(segment)
        progress(reader.progress)
    parts += scorer.flush()
    if not any(part.valid.any() for part in parts):
        raise no_valid_segment(source, model.config.footage)
    segments, clock = SegmentScores.of_valid(parts), reader.clock
    if not (np.isfinite(segments.branches).all() and np.isfinite(segments.encoder).all()):
        raise UserError(
            f"{source.path} gets scores that are not finite. Either its values are far larger "
            "than those in training, or the run's weights are damaged."
        )

    def per_frame(values: np.ndarray) -> np.ndarray:
        return np.interp(clock, segments.times, values)

    peaks = None
    if spec.has_heat_map and isinstance(reader, VideoReader):
        nearest = np.rint(per_frame(np.arange(len(segments.times)))).astype(int)
        peaks = reader.to_input_pixels(segments.peaks)[nearest]
    centres = np.rint(np.interp(segments.times, clock, np.arange(len(clock)))).astype(int)
    video = FrameScores(
        source.name,
        reader.times,
        expit(per_frame(segments.logits)),
        expit(per_frame(segments.encoder)),
        peaks,
        centres,
        np.stack([per_frame(branch) for branch in segments.branches.T]),
        single_cue=np.array([per_frame(cue) for cue in segments.single_cue.T])
        if segments.single_cue.size
        else None,
        pattern=classify_video(model, segments) if model.classes else None,
        other_camera=reader.other_camera,
        faults=reader.faults(),
        unbroken=reader.unbroken,
        snapshots=scorer.snapshots.collect() if scorer.snapshots else [],
    )
    if heat_maps:
        times = segments.times if spec.is_video else segments.times / (source.fps or np.nan)
        video = replace(
            video, heat_maps=segments.heat_maps, segment_times=times, features=segments.features
        )
    events = find_events(video, model.threshold, model.config.alarm.min_segments)
    events = [_described(event, model, segments, centres, reader) for event in events]
    starts = [0] if video.unbroken is None else video.unbroken[:, 0]
    pieces = groupby(events, lambda event: np.searchsorted(starts, event.start_frame))
    join_s = model.config.appearance.join_s
    return video, [event for _, own in pieces for event in join_events(list(own), join_s)]


def _described(
    event: Event,
    model: Model,
    segments: SegmentScores,
    centres: np.ndarray,
    reader: VideoReader | FeatureReader,
) -> Event:
    """The event with its class, its main cue, and that cue's greatest strength and its box."""
    inside = np.arange(*np.searchsorted(centres, [event.start_frame - 1, event.end_frame]))
    if model.classes:
        pattern = model.classify(segments.descriptors[inside], segments.evidence[inside])
        event = replace(event, pattern=pattern)
    leading = segments.evidence[inside].argmax(axis=1)
    cue = int(np.bincount(leading).argmax())
    led = inside[leading == cue]
    boxed = led[np.isfinite(segments.boxes[led, 0])]
    candidates = boxed if len(boxed) else led
    strongest = candidates[segments.evidence[candidates, cue].argmax()]
    event = replace(event, strength=float(segments.evidence[strongest, cue]))
    if not (model.detector.spec.has_heat_map and isinstance(reader, VideoReader)):
        return event
    event = replace(event, cue=CUES[cue])
    if not len(boxed):
        return event
    left, top, right, bottom = reader.to_input_pixels(segments.boxes[strongest].reshape(2, 2)).flat
    return replace(event, box=(int(left), int(top), int(right), int(bottom)))


def classify_video(model: Model, segments: SegmentScores) -> str:
    """Names a video's anomaly from all its events, or from its best range if it has no event."""
    min_segments = model.config.alarm.min_segments
    kept = kept_segments(segments.scores, model.threshold, min_segments)
    chosen = kept if kept.any() else best_range(segments.scores, min_segments)
    return model.classify(segments.descriptors[chosen], segments.evidence[chosen])
