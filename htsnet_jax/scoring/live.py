"""Finds the events and faults of a live stream, as a file of it would give them, in flat memory.

It keeps the last minutes of scores, and looks at them as at a short video. An event is announced
from provisional scores, and ends once no later footage can change it.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from htsnet_jax.scoring.events import Event, join_events
from htsnet_jax.scoring.fragments import assemble, find_fragments
from htsnet_jax.scoring.frames import FrameScores
from htsnet_jax.scoring.stream import Past, SegmentScores, StreamScorer, TrainedModel
from htsnet_jax.scoring.videos import to_frames
from htsnet_jax.video.faults import Fault
from htsnet_jax.video.readers import VideoReader

START, END, FAULT = "start", "end", "fault"
Notice = tuple[str, Event | Fault]

FAULT_EVERY_S = 60.0
"""A fault that goes on is reported in parts of about this length."""
_FAULT_DELAY_S = 5.0
"""Faults need no scores, so they are known this soon."""
_KEPT_S = 2 * FAULT_EVERY_S
_LONGEST_S = 3600.0
"""An event that lasts longer is ended, and starts again."""


class LiveEvents:
    """Iterates once over the notices of one unbroken connection."""

    def __init__(
        self, model: TrainedModel, name: str, reader: VideoReader, past: Past | None
    ) -> None:
        self.scorer = StreamScorer(model, past=past, live=True)
        self._model, self._name, self._reader = model, name, reader
        self._final: list[SegmentScores] = []
        self._in_alarm = False
        self._announced = self._ended = 0
        """The last frame of the latest event as it was announced, and of those that have ended."""
        self._faults: dict[str, int] = {}
        """The last frame that was reported, for each kind."""

    def __iter__(self) -> Iterator[Notice]:
        for segment in self._reader:
            final = self.scorer.push(segment)
            self._keep(final)
            if self._reaches(provisional := self.scorer.peek()):
                yield from self._announce(self._video(provisional), provisional[0].times[0])
            if final:
                yield from self._conclude(float(final[-1].times[-1]))
        self._keep(self.scorer.flush())
        yield from self._conclude(np.inf)

    def _keep(self, parts: list[SegmentScores]) -> None:
        self._final += [part for part in parts if part.valid.any()]
        self._in_alarm |= self._reaches(parts)

    def _reaches(self, parts: list[SegmentScores]) -> bool:
        return any((part.scores[part.valid] >= self._model.threshold).any() for part in parts)

    def _video(self, more: list[SegmentScores]) -> FrameScores:
        segments = SegmentScores.of_valid(self._final + more)
        return to_frames(self._model, self._name, segments, self._reader)

    def _announce(self, video: FrameScores, since_s: float) -> Iterator[Notice]:
        found = [fragment.event for fragment in find_fragments(self._model, video).found]
        for event in join_events(found, self._model.detector.join_s):
            if event.end_s >= since_s:
                yield from self._start(event.shifted(self._reader.forgotten, 0))

    def _start(self, event: Event) -> Iterator[Notice]:
        if event.start_frame > self._announced + 1 or not self._announced:
            self._announced = event.end_frame
            yield START, event

    def _conclude(self, final_s: float) -> Iterator[Notice]:
        """Reports what is certain now that the scores are final up to this time."""
        reader, held_s = self._reader, np.inf
        if not reader.has_picture:
            return
        yield from self._new_faults(final_s)
        if self._in_alarm and self._final:
            settled_s = min(final_s, float(self._final[-1].times[self._final[-1].valid][-1]))
            overdue = np.isinf(final_s) or final_s - reader.times[0] > _LONGEST_S
            ended, held_s = self._ended_events(np.inf if overdue else settled_s)
            for event in ended:
                yield from self._start(event)
                self._ended = event.end_frame
                yield END, event
            self._in_alarm = np.isfinite(held_s)
        if np.isfinite(final_s):
            self._forget(min(held_s, final_s) - _KEPT_S, final_s - _LONGEST_S + _KEPT_S)

    def _ended_events(self, settled_s: float) -> tuple[list[Event], float]:
        """The events that can no longer change, and the start of the first that still can."""
        config, offset = self._model.config, self._reader.forgotten
        fragments = find_fragments(self._model, self._video([]))
        found = [f for f in fragments.found if f.event.start_frame + offset > self._ended]
        closed = [f for f in found if f.event.end_s < settled_s - config.footage.gap_s]
        open_s = min((f.event.start_s for f in found[len(closed) :]), default=np.inf)
        events = assemble([replace(fragments, found=closed)], self._model)
        join_s = max(self._model.detector.join_s.values(), default=0.0)
        if events and events[-1].end_s + join_s >= min(settled_s, open_s):
            open_s = events.pop().start_s
        return [event.shifted(offset, 0) for event in events], open_s

    def _new_faults(self, final_s: float) -> Iterator[Notice]:
        times, offset = self._reader.times, self._reader.forgotten
        known = int(np.searchsorted(times, max(final_s, times[-1] - _FAULT_DELAY_S), "right"))
        for fault in self._reader.faults():
            first = max(fault.start_frame, self._faults.get(fault.kind, 0) - offset + 1)
            last = min(fault.end_frame, known)
            if first > last:
                continue
            start_s, end_s = float(times[first - 1]), float(times[last - 1])
            if fault.end_frame <= known or end_s - start_s >= FAULT_EVERY_S:
                self._faults[fault.kind] = last + offset
                frames = first + offset, last + offset
                yield FAULT, Fault(self._name, *frames, start_s, end_s, fault.kind)

    def _forget(self, before_s: float, at_least_s: float) -> None:
        self._reader.forget(before_s, at_least_s)
        if self._final:
            segments = SegmentScores.of_valid(self._final)
            kept = segments.times >= self._reader.times[0]
            self._final = [segments[kept]] if kept.any() else []
