"""Finds a model's events and faults in one video, or in a chain of videos that follow each other.

A fragment is a range of one video that reaches the threshold. It is small, and needs no scores, so
a year of them can be put together again each night. Its frames and seconds count from the start of
its chain.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from htsnet_jax.scoring.events import Event, Timed, find_events, join_events, merge
from htsnet_jax.scoring.frames import FrameScores
from htsnet_jax.scoring.patterns import classify
from htsnet_jax.scoring.stages import take
from htsnet_jax.scoring.stream import TrainedModel
from htsnet_jax.video.faults import Fault


class Place(NamedTuple):
    """How much of its chain lies before a video."""

    frames: int = 0
    seconds: float = 0.0
    segments: int = 0
    unbroken_since: int = 0
    """The frame since which events have been possible, without a gap or darkness."""

    def after(self, video: FrameScores, seconds: float) -> "Place":
        """The place of the next video, which begins this long after this one."""
        count = len(video.scores)
        since = (
            _unbroken_since(self, video, count - 1) if video.eligible[-1] else self.frames + count
        )
        segments = self.segments + len(_centres(video))
        return Place(self.frames + count, self.seconds + seconds, segments, since)

    def in_video(self, item: Timed) -> Timed:
        """An event or a fault of the chain, counted from the start of this video."""
        return item.shifted(-self.frames, -self.seconds)


START = Place()


class Lead(NamedTuple):
    """The segments of a fragment in which one cue has most evidence, and the strongest of them."""

    segments: int
    strength: float
    box: tuple[int, int, int, int] | None
    time_s: float | None


class Fragment(NamedTuple):
    event: Event
    place: Place
    """That of the video in which it starts."""
    segments: int
    needed: int
    """The segments that make an event. A very short chain needs only those that it has."""
    unbroken_since: int
    leads: dict[str, Lead]


def find_fragments(model: TrainedModel, video: FrameScores, place: Place = START) -> list[Fragment]:
    centres, found = _centres(video), []
    needed = min(model.config.alarm.min_segments, place.segments + len(centres))
    for event in find_events(video, model.threshold, min_segments=0):
        inside = np.arange(*np.searchsorted(centres, [event.start_frame - 1, event.end_frame]))
        if len(inside) >= needed or event.start_frame == 1 or event.end_frame == len(video.scores):
            if model.classes and video.descriptors is not None and len(inside):
                pattern = classify(model, video.descriptors[inside], take(video.evidence, inside))
                event = replace(event, pattern=pattern)
            since = _unbroken_since(place, video, event.start_frame - 1)
            leads = _leads(model, video, inside, place)
            event = event.shifted(place.frames, place.seconds)
            found.append(Fragment(event, place, len(inside), max(1, needed), since, leads))
    return found


def _centres(video: FrameScores) -> np.ndarray:
    return np.arange(len(video.scores)) if video.centres is None else video.centres


def _unbroken_since(place: Place, video: FrameScores, frame: int) -> int:
    starts = np.zeros(0, int) if video.unbroken is None else video.unbroken[:, 0]
    start = int(starts[starts <= frame].max(initial=0))
    return place.frames + start if start else place.unbroken_since


def _leads(
    model: TrainedModel, video: FrameScores, inside: np.ndarray, place: Place
) -> dict[str, Lead]:
    if not video.evidence or video.centres is None:
        return {}
    leading, leads = np.argmax([own[inside] for own in video.evidence.values()], axis=0), {}
    for number, (cue, evidence) in enumerate(video.evidence.items()):
        if len(own := inside[leading == number]):
            strongest = own[evidence[own].argmax()]
            box = None if video.boxes is None else tuple(video.boxes[strongest].tolist())
            time_s = place.seconds + float(video.times[video.centres[strongest]])
            time = time_s if model.detector.spec.is_video else None
            leads[cue] = Lead(len(own), float(evidence[strongest]), box, time)
    return leads


def assemble(fragments: Sequence[Fragment], model: TrainedModel) -> list[Event]:
    """The events of one chain. One that crosses into the next video counts on from its first."""
    return _in_their_videos(_events(_whole(fragments), model), fragments)


def final_events(
    fragments: Sequence[Fragment], model: TrainedModel, settled_s: float
) -> tuple[list[Event], list[Event], float]:
    """The events that later footage cannot change, the others, and when the first of those began.

    The scores are final up to `settled_s`. Both times count from the start of the chain.
    """
    whole = _whole(fragments)
    closed = [f for f in whole if f.event.end_s < settled_s - model.config.footage.gap_s]
    open_s = min([settled_s, *(f.event.start_s for f in whole[len(closed) :])])
    final = _events(closed, model)
    if final and final[-1].end_s + max(model.detector.join_s.values(), default=0.0) >= open_s:
        open_s = final.pop().start_s
    # An event is told as soon as it reaches the threshold, before it is long enough to count.
    rest = [f._replace(needed=1) for f in whole if f.event.start_s >= open_s]
    others = _events(rest, model)
    return _in_their_videos(final, fragments), _in_their_videos(others, fragments), open_s


def _whole(fragments: Iterable[Fragment]) -> list[Fragment]:
    """Merges the fragments that touch at a join."""
    whole: list[Fragment] = []
    for new in fragments:
        touches = whole and whole[-1].event.end_frame + 1 == new.event.start_frame
        if touches and whole[-1].unbroken_since == new.unbroken_since:
            new = _merged(whole.pop(), new)
        whole.append(new)
    return whole


def _merged(first: Fragment, second: Fragment) -> Fragment:
    leads = first.leads | second.leads
    for cue in first.leads.keys() & second.leads.keys():
        a, b = first.leads[cue], second.leads[cue]
        stronger = b if b.strength > a.strength else a
        leads[cue] = stronger._replace(segments=a.segments + b.segments)
    longer = second if second.segments > first.segments else first
    return first._replace(
        event=merge(first.event, second.event, longer.event),
        segments=first.segments + second.segments,
        needed=second.needed,
        leads=leads,
    )


def _events(whole: Iterable[Fragment], model: TrainedModel) -> list[Event]:
    long_enough = (fragment for fragment in whole if fragment.segments >= fragment.needed)
    return [
        event
        for _, own in groupby(long_enough, lambda fragment: fragment.unbroken_since)
        for event in join_events([_described(f, model) for f in own], model.detector.join_s)
    ]


def _described(fragment: Fragment, model: TrainedModel) -> Event:
    """The event with its main cue, and that cue's greatest strength and its box."""
    if not fragment.leads:
        return fragment.event
    cues = (cue for cue in model.detector.cues if cue.name in fragment.leads)
    main = max(cues, key=lambda cue: fragment.leads[cue.name].segments)
    _, strength, box, time_s = fragment.leads[main.name]
    name = main.event_name if box else ""
    return replace(fragment.event, strength=strength, cue=name, box=box, box_s=time_s)


def _in_their_videos(events: list[Event], fragments: Sequence[Fragment]) -> list[Event]:
    places = {fragment.event.video: fragment.place for fragment in fragments}
    return [places[event.video].in_video(event) for event in events]


def join_faults(faults: Iterable[Fault]) -> list[Fault]:
    """Merges the faults of a chain that go on from one video into the next."""
    joined: list[Fault] = []
    for fault in faults:
        last = joined[-1] if joined else fault
        if (last.kind, last.end_frame + 1) == (fault.kind, fault.start_frame):
            fault = replace(joined.pop(), end_frame=fault.end_frame, end_s=fault.end_s)
        joined.append(fault)
    return joined
