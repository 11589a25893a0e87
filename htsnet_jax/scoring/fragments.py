"""Finds a model's events in one video, or in several that follow each other.

A fragment is a range of one video that reaches the threshold. It is small, and needs no scores, so
a month of them can be put together again each night.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from htsnet_jax.scoring.events import Event, find_events, join_events, merge
from htsnet_jax.scoring.frames import FrameScores
from htsnet_jax.scoring.patterns import classify
from htsnet_jax.scoring.stages import take
from htsnet_jax.scoring.stream import TrainedModel


class Fragment(NamedTuple):
    event: Event
    segments: int
    gaps: int
    """The number of gaps and dark periods before it."""


@dataclass(frozen=True)
class Fragments:
    """Those of one video."""

    found: list[Fragment]
    frames: int
    end_s: float
    segments: int
    gaps: int


def find_fragments(model: TrainedModel, video: FrameScores) -> Fragments:
    frames = len(video.scores)
    centres = np.arange(frames) if video.centres is None else video.centres
    ranges = np.array([[0, frames]]) if video.unbroken is None else video.unbroken
    gaps, found = ranges[ranges[:, 0] > 0, 0], []
    for event in find_events(video, model.threshold, min_segments=0):
        inside = np.arange(*np.searchsorted(centres, [event.start_frame - 1, event.end_frame]))
        at_an_end = event.start_frame == 1 or event.end_frame == frames
        if len(inside) >= (1 if at_an_end else min(model.config.alarm.min_segments, len(centres))):
            before = int(np.searchsorted(gaps, event.start_frame))
            found.append(Fragment(_described(event, model, video, inside), len(inside), before))
    total = len(gaps) + int(ranges[:, 1].max(initial=0) < frames)
    return Fragments(found, frames, video.end_s, len(centres), total)


def _described(event: Event, model: TrainedModel, video: FrameScores, inside: np.ndarray) -> Event:
    """The event with its class, its main cue, and that cue's greatest strength and its box."""
    if not video.evidence or video.centres is None:
        return event
    evidence = take(video.evidence, inside)
    if model.classes and video.descriptors is not None:
        event = replace(event, pattern=classify(model, video.descriptors[inside], evidence))
    leading = np.argmax(list(evidence.values()), axis=0)
    main = int(np.bincount(leading).argmax())
    cue = list(evidence)[main]
    strongest = inside[np.where(leading == main, evidence[cue], -np.inf).argmax()]
    event = replace(event, strength=float(video.evidence[cue][strongest]))
    if not model.detector.spec.is_video:
        return event
    event = replace(event, box_s=float(video.times[video.centres[strongest]]))
    if video.boxes is None:
        return event
    left, top, right, bottom = video.boxes[strongest].tolist()
    return replace(event, cue=model.detector.cue(cue).event_name, box=(left, top, right, bottom))


def assemble(videos: Sequence[Fragments], model: TrainedModel) -> list[Event]:
    """The events of consecutive videos. One that crosses into the next counts on from its first."""
    whole: list[Fragment] = []
    frames, seconds, gaps, origins = 0, 0.0, 0, {}
    for video in videos:
        for event, segments, before in video.found:
            origins[event.video] = frames, seconds
            new = Fragment(event.shifted(frames, seconds), segments, gaps + before)
            last = whole[-1] if whole else new
            if (last.event.end_frame + 1, last.gaps) == (new.event.start_frame, new.gaps):
                new = _merged(whole.pop(), new)
            whole.append(new)
        frames, seconds, gaps = frames + video.frames, seconds + video.end_s, gaps + video.gaps
    least = min(model.config.alarm.min_segments, sum(video.segments for video in videos))
    pieces = groupby((f for f in whole if f.segments >= least), lambda fragment: fragment.gaps)
    join_s = model.detector.join_s
    events = (e for _, own in pieces for e in join_events([f.event for f in own], join_s))
    return [event.shifted(-origins[event.video][0], -origins[event.video][1]) for event in events]


def _merged(first: Fragment, second: Fragment) -> Fragment:
    same_cue = first.event.cue == second.event.cue
    main = max(first, second, key=lambda f: f.event.strength if same_cue else f.segments)
    event = merge(first.event, second.event, main.event)
    return Fragment(event, first.segments + second.segments, first.gaps)
