"""Follows a folder that a recorder is filling. Each finished file is added as `predict` adds it."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from htsnet_jax.messages import UserError, log
from htsnet_jax.results.archive.archive import Archive, Pending
from htsnet_jax.results.archive.views import Chain, chains_where, unread_fault
from htsnet_jax.scoring.events import Event
from htsnet_jax.scoring.fragments import final_events, join_faults
from htsnet_jax.scoring.live import END, FAULT, FAULT_EVERY_S, START, FaultTeller, Notice
from htsnet_jax.video.sources import Source

_POLL_S = 0.5
_SETTLE_S = 3.0
"""A file is taken once it has not changed for this long, or sooner if a newer one has appeared."""
_BROKEN_AFTER_S = 60.0
"""A file that cannot be read may still be open, so it counts as broken only after this long."""
_LATE_S = 60.0
"""The next file is late once this much more than the last one's length has passed."""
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
        """`find` gives the videos that have changed, and `write` updates the result files."""
        self._archive, self._find, self._write, self._stop = archive, find, write, stop
        archive.store.watched = True
        self._waiting: dict[str, tuple[Pending, float]] = {}
        """Each file that is not scored, and since when it has not changed."""
        self._failed: dict[str, tuple[Pending, float, str]] = {}
        """Likewise those that could not be scored and have not been told of, with the cause."""
        self._told: dict[str, set[tuple[str, int, int]]] = defaultdict(set)
        """For each video that is not done with, the type and the frames of its events' lines."""
        self._faults: dict[str, FaultTeller] = defaultdict(FaultTeller)

    def __iter__(self) -> Iterator[Notice]:
        written, changed, last_late = -_WRITE_EVERY_S, False, False
        waiting_since, late_after, warn_after = time.monotonic(), _LATE_S, _LATE_S
        # This tells what a killed command had stored, but not told.
        yield from self._notices(expects_more=False)
        while not self._stop.is_set():
            began = time.monotonic()
            ready = self._ready()
            pause, added = max(_POLL_S, 5 * (time.monotonic() - began)), 0
            for new in ready:
                if self._add(new):
                    added, waiting_since = added + 1, time.monotonic()
                    late_after = warn_after = (new.origin.seconds or 0.0) + _LATE_S
                if self._stop.is_set() or time.monotonic() - began > _ROUND_S + pause:
                    break
            if len(ready) > added + 1 and added:
                log.warning(f"Scoring is {len(ready) - added} files behind.")
            yield from (broken := list(self._broken()))
            waited = time.monotonic() - waiting_since
            if added or (waited > late_after and not last_late):
                yield from self._notices(expects_more=bool(added))
            changed, last_late = changed or bool(added or broken), waited > late_after
            if changed and time.monotonic() - written > _WRITE_EVERY_S:
                self._write()
                written, changed = time.monotonic(), False
            if waited > warn_after:
                last = self._archive.last_footage()
                log.warning(f"No file has been finished for {warn_after:,.0f} s.{last}")
                warn_after *= 2
            self._stop.wait(0 if added else pause)
        self._archive.close_track()
        yield from self._notices(expects_more=False)
        self._write()

    def _ready(self) -> list[Pending]:
        now = time.monotonic()
        for new in self._archive.pending(self._find()):
            self._waiting[new.origin.path] = new, now
            self._failed.pop(new.origin.path, None)
        waiting = sorted(self._waiting.values(), key=lambda each: each[0].order)
        latest = {new.recording.camera: new for new, _ in waiting}
        ready, blocked = [], set()
        for new, since in waiting:
            camera = new.recording.camera
            followed = new.recording.start and new is not latest[camera]
            if now - since < (_POLL_S / 2 if followed else _SETTLE_S) or camera in blocked:
                if camera:
                    blocked.add(camera)
            else:
                ready.append(new)
        return ready

    def _add(self, new: Pending) -> bool:
        def check(_share: float) -> None:
            if self._stop.is_set():
                raise _StoppedError

        _, since = self._waiting.pop(new.origin.path)
        if not new.source.path.exists():
            return False
        try:
            self._archive.add(new, check)
        except _StoppedError:
            return False
        except (UserError, OSError) as error:
            self._failed[new.origin.path] = new, since, str(error)
            return False
        return True

    def _broken(self) -> Iterator[Notice]:
        for path, (new, since, cause) in list(self._failed.items()):
            if time.monotonic() - since > _BROKEN_AFTER_S:
                log.error(cause)
                del self._failed[path]
                yield FAULT, unread_fault(new.source.name, new.origin, self._archive.store.times)

    def _notices(self, expects_more: bool) -> Iterator[Notice]:
        """A video is marked as told after its lines have gone out, so a kill may repeat some."""
        store, track = self._archive.store, self._archive.track
        if track:
            track.store_provisional()
        store.commit()
        provisional = track.open if track and expects_more else []
        for chain in chains_where(store, "NOT told"):
            last = [*chain.entries.values()][-1]
            goes_on = bool(provisional) and last.name == provisional[-1]
            unsettled = [e.place.seconds for e in chain.entries.values() if e.name in provisional]
            settled_s = min(unsettled, default=np.inf)
            ended, begun, open_s = final_events(chain.fragments, store.model, settled_s)
            yield from ((kind, chain.dated(event)) for kind, event in self._untold(ended, begun))
            faults = join_faults(chain.fault_parts)
            for fault in self._faults[last.chain].new(
                faults, last.end.frames if goes_on else np.inf
            ):
                yield FAULT, chain.in_its_video(fault)
            if faults and goes_on and faults[-1].end_frame == last.end.frames:
                open_s = min(open_s, last.end.seconds - FAULT_EVERY_S)
            done = _done_with(chain, ended, open_s)
            store.mark_told(done)
            for name in done:
                self._told.pop(name, None)
            if len(done) == len(chain.entries):
                del self._faults[last.chain]
        store.commit()

    def _untold(self, ended: list[Event], begun: list[Event]) -> Iterator[tuple[str, Event]]:
        for event in [*ended, *begun]:
            told = self._told[event.video]
            for kind in (START, END) if event in ended else (START,):
                # Later footage may move the start of an event by a few frames.
                earlier = ((first, last) for own, first, last in told if own == kind)
                if not any(a <= event.end_frame and event.start_frame <= b for a, b in earlier):
                    told.add((kind, event.start_frame, event.end_frame))
                    yield kind, event


def _done_with(chain: Chain, ended: list[Event], open_s: float) -> list[str]:
    """The videos that end before `open_s`, and share no event with one that does not."""
    done = [entry for entry in chain.entries.values() if not entry.end.seconds > open_s]
    for event in reversed(ended):
        before = chain.entries[event.video].place.frames
        if done and before + event.end_frame > done[-1].end.frames:
            done = [entry for entry in done if entry.place.frames < before]
    return [entry.name for entry in done]
