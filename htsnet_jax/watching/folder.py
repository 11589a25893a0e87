"""Follows a folder that a recorder is filling. Each finished file is added as `predict` adds it."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import accumulate
from typing import Any

from htsnet_jax.messages import UserError, log, without_warnings
from htsnet_jax.results.archive.archive import Archive, Pending
from htsnet_jax.results.archive.entry import Entry
from htsnet_jax.scoring.events import Event
from htsnet_jax.scoring.live import END, FAULT, START, Notice
from htsnet_jax.video.faults import Fault
from htsnet_jax.video.sources import Source

_POLL_S = 0.5
_SETTLE_S = 3.0
"""A file is taken once it has not changed for this long, or sooner if a newer one has appeared."""
_BROKEN_AFTER_S = 60.0
"""A file that cannot be read may still be open, so it counts as broken only after this long."""
_LATE_S = 60.0
"""The next file is late once this much more than the last one's length has passed."""
_TOO_SHORT_S = 2.0
"""A range at the end of a file may be this long without being an event yet."""
_ROUND_S, _WRITE_EVERY_S = 5.0, 30.0


class _StoppedError(Exception):
    """Leaves the file in hand, which the next start scores again."""


class FolderWatch:
    def __init__(
        self,
        archive: Archive,
        find: Callable[[], list[Source]],
        write: Callable[[], Any],
        stop: threading.Event,
    ) -> None:
        """`find` lists the folder's videos, and `write` brings the result files up to date."""
        self._archive, self._find, self._write, self._stop = archive, find, write, stop
        self._seen: dict[str, tuple[str, float]] = {}
        """For each file that is not scored: its stamp, and since when it has had that."""
        self._failed: dict[str, str] = {}
        """The stamp with which each file could not be scored."""
        self._unreported: dict[str, tuple[Pending, str]] = {}
        self._open = False
        """Whether an event has started and not ended."""
        self._scored_at: dict[str, float] = {}
        """When each camera's latest file was scored."""
        self._started = {(e.video, e.start_frame) for e, _ in self._events(stopping=True)}
        self._ended = {_key(event) for event, _ in self._events(stopping=True)}
        self._faults = {_key(f) for e in archive.store.entries.values() for f in e.summary.faults}

    def __iter__(self) -> Iterator[Notice]:
        written, changed = -_WRITE_EVERY_S, False
        waiting_since, warn_after = time.monotonic(), _LATE_S
        while not self._stop.is_set():
            began = time.monotonic()
            ready = self._ready()
            pause, added = max(_POLL_S, 5 * (time.monotonic() - began)), 0
            for new in ready:
                if entry := self._add(new):
                    added, waiting_since = added + 1, time.monotonic()
                    warn_after = 2 * entry.summary.end_s + _LATE_S
                    yield from self._faults_of(entry)
                if self._stop.is_set() or time.monotonic() - began > _ROUND_S + pause:
                    break
            if len(ready) > added + 1 and added:
                log.warning(f"Scoring is {len(ready) - added} files behind.")
            yield from (broken := list(self._broken()))
            if added or self._open:
                yield from self._notices(stopping=False)
            changed |= bool(added or broken)
            if changed and time.monotonic() - written > _WRITE_EVERY_S:
                self._write()
                written, changed = time.monotonic(), False
            if time.monotonic() - waiting_since > warn_after:
                log.warning(f"No file has been finished for {warn_after:,.0f} s.")
                warn_after *= 2
            self._stop.wait(0 if added else pause)
        yield from self._notices(stopping=True)
        if changed:
            self._write()

    def _ready(self) -> list[Pending]:
        pending, now = [], time.monotonic()
        # The recorder may delete files meanwhile, and its other files would be warned of each time.
        with suppress(OSError), without_warnings():
            pending = self._archive.pending(self._find())
        seen = {new.origin.path: self._seen.get(new.origin.path, ("", now)) for new in pending}
        self._seen = {
            path: (new.origin.stamp, since if stamp == new.origin.stamp else now)
            for new, (path, (stamp, since)) in zip(pending, seen.items(), strict=True)
        }
        self._failed = {p: s for p, s in self._failed.items() if self._seen.get(p, "?")[0] == s}
        self._unreported = {p: x for p, x in self._unreported.items() if p in self._failed}
        latest = {new.recording.camera: new for new in pending}
        ready, blocked = [], set()
        for new in (new for new in pending if new.origin.path not in self._failed):
            camera, since = new.recording.camera, self._seen[new.origin.path][1]
            followed = new.recording.start and new is not latest[camera]
            if now - since < (_POLL_S / 2 if followed else _SETTLE_S) or camera in blocked:
                if camera:
                    blocked.add(camera)
            else:
                ready.append(new)
        return ready

    def _add(self, new: Pending) -> Entry | None:
        def check(_share: float) -> None:
            if self._stop.is_set():
                raise _StoppedError

        try:
            entry = self._archive.add(new, check)
        except _StoppedError:
            return None
        except (UserError, OSError) as error:
            self._failed[new.origin.path] = new.origin.stamp
            self._unreported[new.origin.path] = new, str(error)
            return None
        self._scored_at[new.recording.camera] = time.monotonic()
        return entry

    def _broken(self) -> Iterator[Notice]:
        for path, (new, cause) in list(self._unreported.items()):
            if time.monotonic() - self._seen[path][1] > _BROKEN_AFTER_S:
                log.error(cause)
                del self._unreported[path]
                yield FAULT, self._archive.timeline.unread(new.source.name, new.origin)

    def _faults_of(self, entry: Entry) -> Iterator[Notice]:
        for fault in self._archive.timeline.summary(entry).faults:
            if _key(fault) not in self._faults:
                self._faults.add(_key(fault))
                yield FAULT, fault

    def _notices(self, stopping: bool) -> Iterator[Notice]:
        self._open = False
        for event, final in self._events(stopping):
            if (event.video, event.start_frame) not in self._started:
                self._started.add((event.video, event.start_frame))
                yield START, event
            if final and _key(event) not in self._ended:
                self._ended.add(_key(event))
                yield END, event
            self._open |= not final

    def _events(self, stopping: bool) -> Iterator[tuple[Event, bool]]:
        """Each event, and whether it is final: the camera's next file could not extend it."""
        timeline, model = self._archive.timeline, self._archive.store.model
        reach_s = max(model.detector.join_s.values(), default=0.0) + _TOO_SHORT_S
        chains = timeline.chains()
        latest = {timeline.recordings[chain[0].name].camera: chain for chain in chains}
        for chain in chains:
            recording, events = timeline.recordings[chain[0].name], timeline.events(chain, model)
            waited = time.monotonic() - self._scored_at.get(recording.camera, -float("inf"))
            expects = not stopping and recording.start and chain is latest[recording.camera]
            expects = expects and waited < chain[-1].summary.end_s + _LATE_S
            unsettled = _unsettled(events, chain, reach_s) if expects else 0
            yield from ((event, i < len(events) - unsettled) for i, event in enumerate(events))


def _unsettled(events: list[Event], chain: list[Entry], reach_s: float) -> int:
    """How many of the last events could still change.

    The next file may extend the last, and that may then turn out to continue the one before.
    """
    *offsets, open_s = accumulate((entry.summary.end_s for entry in chain), initial=0.0)
    starts = {entry.name: offset for entry, offset in zip(chain, offsets, strict=True)}
    count = 0
    for event in reversed(events[-2:]):
        if open_s - starts[event.video] - event.end_s > reach_s:
            break
        open_s, count = starts[event.video] + event.start_s, count + 1
    return count


def _key(item: Event | Fault) -> tuple[str, int, int]:
    return item.video, item.start_frame, item.end_frame
