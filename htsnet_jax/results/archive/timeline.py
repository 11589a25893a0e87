"""Places the stored videos in time, and chains those of a camera that follow each other."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from htsnet_jax.results.archive.entry import Entry, Origin, stamp_of
from htsnet_jax.results.outcome import Summary
from htsnet_jax.results.report.clips import FootagePart
from htsnet_jax.scoring.events import Event, with_clock
from htsnet_jax.scoring.fragments import assemble
from htsnet_jax.scoring.stream import TrainedModel
from htsnet_jax.video.faults import NOT_EXAMINED, Fault
from htsnet_jax.video.recorder import Recording, timestamp
from htsnet_jax.video.sources import Source

_SLACK_S = 2.5
"""A file follows another if it starts this close to that one's end. Names give whole seconds."""


class Timeline:
    def __init__(self, entries: Iterable[Entry], date_order: str | None) -> None:
        self._date_order = date_order
        self.recordings: dict[str, Recording] = {}
        self._entries: dict[str, Entry] = {}
        self._ending: dict[tuple[str, int], set[str]] = defaultdict(set)
        """The videos of a camera that end in each second."""
        for entry in entries:
            self.add(entry)

    def recording(self, name: str, origin: Origin) -> Recording:
        return origin.recording(name, self._date_order)

    def add(self, entry: Entry) -> None:
        self._entries[entry.name] = entry
        self.recordings[entry.name] = own = self.recording(entry.name, entry.origin)
        if (end := self._end(entry.name)) is not None:
            self._ending[own.camera, round(end)].add(entry.name)

    def _end(self, name: str) -> float | None:
        start, seconds = self.recordings[name].start, self._entries[name].summary.end_s
        return timestamp(start) + seconds if start and not math.isnan(seconds) else None

    def before(self, recording: Recording) -> Entry | None:
        """The video that this one continues."""
        if not recording.start:
            return None
        start = timestamp(recording.start)
        seconds = range(round(start - _SLACK_S), round(start + _SLACK_S) + 1)
        near = {name for s in seconds for name in self._ending.get((recording.camera, s), ())}
        gaps = [
            (abs((self._end(name) or 0) - start), name)
            for name in near
            if timestamp(self.recordings[name].start or recording.start) < start
        ]
        return self._entries[min(gaps)[1]] if gaps and min(gaps)[0] <= _SLACK_S else None

    def following(self) -> dict[str, Entry]:
        """For a video's name, the video that continues it."""
        pairs = ((self.before(self.recordings[name]), e) for name, e in self._entries.items())
        return {earlier.name: entry for earlier, entry in pairs if earlier}

    def chains(self) -> list[list[Entry]]:
        """Each run of consecutive videos, in time order where that is known."""
        following, chains = self.following(), []
        continuing = {entry.name for entry in following.values()}
        for name, entry in self._entries.items():
            if name not in continuing:
                chains.append(chain := [entry])
                while later := following.get(chain[-1].name):
                    chain.append(later)
        return sorted(chains, key=lambda chain: self.order(self.recordings[chain[0].name]))

    @staticmethod
    def order(recording: Recording) -> tuple[bool, float]:
        return bool(recording.start), timestamp(recording.start) if recording.start else 0.0

    def events(self, chain: list[Entry], model: TrainedModel) -> list[Event]:
        found = assemble([entry.fragments for entry in chain], model)
        return [with_clock(event, self.recordings[event.video].start) for event in found]

    def summary(self, entry: Entry) -> Summary:
        start, camera = self.recordings[entry.name].start, self.recordings[entry.name].camera
        faults = [with_clock(fault, start) for fault in entry.summary.faults]
        return replace(entry.summary, start=start, camera=camera, faults=faults)

    def unread(self, name: str, origin: Origin) -> Fault:
        """The fault for a video that could not be scored."""
        fault = Fault(name, 1, 1, 0.0, origin.seconds or 0.0, NOT_EXAMINED)
        return with_clock(fault, self.recording(name, origin).start)

    def footage(self, following: dict[str, Entry], name: str, until_s: float) -> list[FootagePart]:
        """The first unbroken files from a video on that are still as they were scored."""
        entry, offset = self._entries.get(name), 0.0
        found: list[FootagePart] = []
        while entry and offset <= until_s and entry.origin.path:
            source = Source(entry.name, Path(entry.origin.path), fps=entry.origin.fps)
            end = offset + entry.summary.end_s
            if source.path.exists() and stamp_of(source) == entry.origin.stamp:
                found.append(FootagePart(source, offset, end, entry.origin.digest))
            elif found:
                break
            entry, offset = following.get(entry.name), end
        return found
