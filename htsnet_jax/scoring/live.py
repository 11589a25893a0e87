"""Tells events and faults while the footage is still coming.

An event is announced from provisional scores, and ends once no later footage can change it.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from htsnet_jax.messages import log
from htsnet_jax.scoring.events import Event
from htsnet_jax.scoring.fragments import Fragment, Place, final_events, find_fragments
from htsnet_jax.scoring.stream import Past, SegmentScores, TrainedModel
from htsnet_jax.scoring.tracker import Tracker
from htsnet_jax.video.decode.frame import Frame
from htsnet_jax.video.faults import Fault
from htsnet_jax.video.readers import VideoReader

START, END, FAULT = "start", "end", "fault"
Notice = tuple[str, Event | Fault]

FAULT_EVERY_S = 60.0
"""A fault that goes on is told in parts of about this length."""
_FAULT_DELAY_S = 3.0
"""Faults need no scores, so they are known this soon."""
_KEPT_S = 2 * FAULT_EVERY_S
_LONGEST_S = 3600.0
"""An event that lasts longer is ended, and starts again."""


class FaultTeller:
    """Tells each frame of a chain's faults once."""

    def __init__(self) -> None:
        self._told: dict[str, int] = {}
        """The last frame that was told, for each kind."""

    def new(self, faults: Iterable[Fault], known: float) -> Iterator[Fault]:
        """The parts that have ended, or have gone on for long, by the frame `known`."""
        for fault in faults:
            first = max(fault.start_frame, self._told.get(fault.kind, 0) + 1)
            last = int(min(fault.end_frame, known))
            ends = fault.start_frame, fault.end_frame
            start_s, end_s = np.interp([first, last], ends, [fault.start_s, fault.end_s]).tolist()
            if first <= last and (fault.end_frame < known or end_s - start_s >= FAULT_EVERY_S):
                self._told[fault.kind] = last
                yield replace(
                    fault, start_frame=first, end_frame=last, start_s=start_s, end_s=end_s
                )


class LiveEvents:
    """Iterates once over the notices of an unbroken stretch of a stream, in flat memory."""

    def __init__(
        self, model: TrainedModel, name: str, frames: Iterable[Frame], past: Past | None
    ) -> None:
        self.tracker = Tracker(model, past=past, live=True)
        assert isinstance(self.tracker.reader, VideoReader)
        self._model, self._name, self._frames = model, name, frames
        self._reader, self._faults = self.tracker.reader, FaultTeller()
        self._in_alarm = self._warned = False
        self._announced = self._ended = 0
        """The last frame of the latest event as it was announced, and of those that have ended."""

    def __iter__(self) -> Iterator[Notice]:
        for segment in self._reader.segments(self._frames):
            final = self.tracker.push(segment)
            provisional = self.tracker.scorer.peek()
            self._in_alarm |= self._reaches([*final, *provisional])
            if provisional:
                yield from self._tell(provisional, self.tracker.settled_s)
        self._in_alarm |= self._reaches(self.tracker.flush())
        yield from self._tell([], np.inf)

    def _reaches(self, parts: list[SegmentScores]) -> bool:
        return any((part.scores[part.valid] >= self._model.threshold).any() for part in parts)

    def _tell(self, provisional: list[SegmentScores], settled_s: float) -> Iterator[Notice]:
        reader, open_s = self._reader, settled_s
        if not reader.has_picture:
            return
        if reader.other_camera and not self._warned:
            self._warned = True
            log.warning(f"{self._name}: {reader.other_camera}")
        known = reader.forgotten + np.searchsorted(reader.times, reader.times[-1] - _FAULT_DELAY_S)
        faults = (fault.shifted(reader.forgotten, 0) for fault in reader.faults(self._name))
        for fault in self._faults.new(faults, np.inf if settled_s == np.inf else known):
            yield FAULT, fault
        if self._in_alarm and (self.tracker.has_scores or self._reaches(provisional)):
            found = self._fragments(provisional)
            overdue = found and settled_s - found[0].event.start_s > _LONGEST_S
            ended, begun, open_s = final_events(
                found, self._model, np.inf if overdue else settled_s
            )
            for event in [*ended, *begun]:
                if event.start_frame > self._announced + 1 or not self._announced:
                    self._announced = event.end_frame
                    yield START, event
                if event in ended:
                    self._ended = event.end_frame
                    yield END, event
            self._in_alarm = bool(begun)
            if overdue:
                self._announced, open_s = 0, settled_s
        if np.isfinite(open_s):
            self.tracker.forget(open_s - _KEPT_S)

    def _fragments(self, provisional: list[SegmentScores]) -> list[Fragment]:
        """Those after the last event that has ended. Their frames count from the stream's start."""
        window, forgotten = self.tracker.window(self._name, provisional), self._reader.forgotten
        first = max(forgotten, self._ended)
        if first - forgotten == len(window.scores):
            return []
        rest = window.part(self._name, slice(first - forgotten, len(window.scores)), 0.0)
        found = find_fragments(self._model, rest, Place(frames=first, segments=first))
        return [fragment._replace(place=Place()) for fragment in found]
