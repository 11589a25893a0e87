"""Adds videos to a result folder: scores the new and changed ones, and writes the tables."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from htsnet_jax.files import absolute, atomic_folder
from htsnet_jax.messages import UserError, log
from htsnet_jax.results.archive.entry import (
    Entry,
    Origin,
    load_past,
    opening_of,
    save_past,
    stamp_of,
)
from htsnet_jax.results.archive.store import Store
from htsnet_jax.results.archive.timeline import Timeline
from htsnet_jax.results.folder import REPORT, add_overlay, add_report, overlay_name
from htsnet_jax.results.outcome import Outcome
from htsnet_jax.results.report.clips import file_name, remove_clips, stored_clips
from htsnet_jax.results.score_files import EVENTS, FAULTS, write_events, write_faults
from htsnet_jax.scoring.stream import StreamScorer
from htsnet_jax.scoring.videos import Progress, Reading, score_frames
from htsnet_jax.video.decode.containers import read_header
from htsnet_jax.video.recorder import DATE_ORDERS, Recording, free_name
from htsnet_jax.video.sources import Source


class Pending(NamedTuple):
    source: Source
    origin: Origin
    """Its digest is still empty."""
    recording: Recording


class Archive:
    def __init__(self, store: Store, date_order: str | None = None, overlay: bool = False) -> None:
        """The folder remembers `date_order`."""
        if date_order not in (None, *DATE_ORDERS):
            raise UserError(f"--date-order is {date_order}; it must be {' or '.join(DATE_ORDERS)}.")
        store.date_order = date_order or store.date_order
        store.apply_threshold()
        self.store, self._overlay = store, overlay
        self.timeline = Timeline(store.entries.values(), store.date_order)
        self.scored, self._warned = 0, False
        self._unwritten: dict[str, str] = {}
        self._by_path = {entry.origin.path: name for name, entry in store.entries.items()}
        self._taken = {name.casefold(): name for name in store.entries}

    def pending(self, sources: Iterable[Source]) -> list[Pending]:
        """The videos that are new or may have changed, in time order where that is known."""
        return sorted(self._changed(sources), key=lambda new: Timeline.order(new.recording))

    def _changed(self, sources: Iterable[Source]) -> Iterator[Pending]:
        for source in sources:
            path = str(absolute(source.path))
            known = self.store.entries.get(self._by_path.get(path, ""))
            try:
                stamp = stamp_of(source)
            except OSError:
                stamp = ""  # Scoring it reports why.
            if not known or known.origin.stamp != stamp or self._lacks_overlay(known):
                header = read_header(source)
                created = header.created.isoformat() if header.created else None
                origin = Origin("", path, stamp, source.fps, header.seconds, created)
                yield Pending(source, origin, self.timeline.recording(source.name, origin))

    def _lacks_overlay(self, entry: Entry) -> bool:
        return self._overlay and not (self.store.out / overlay_name(entry.name)).exists()

    def add(self, new: Pending, progress: Progress, reading: Reading | None = None) -> Entry:
        """Scores a video, unless it has only been moved or touched."""
        try:
            entry = self._add(new, progress, reading)
        except (UserError, OSError):
            self.store.unread[new.source.name] = new.origin
            raise
        self.store.unread = {
            name: origin
            for name, origin in self.store.unread.items()
            if origin.path != new.origin.path and name != entry.name
        }
        return entry

    def _add(self, new: Pending, progress: Progress, reading: Reading | None) -> Entry:
        origin, store = replace(new.origin, digest=new.source.timed_digest()), self.store
        if not new.recording.start:
            origin = replace(origin, opening=opening_of(new.source))
        name = self._name(new, origin)
        known, source = store.entries.get(name), replace(new.source, name=name)
        same = known and known.origin.digest == origin.digest
        if known and same and not source.is_features and not self._lacks_overlay(known):
            origin = replace(origin, first_path=known.origin.first_path or known.origin.path)
            entry = store.entries[name] = replace(known, origin=origin)
        else:
            entry = self._score(source, origin, new.recording, progress, reading)
            if known and not same:
                log.info(f"{source.path} has changed, so its results are replaced.")
                remove_clips(stored_clips(store.out)[file_name(name)])
        self._by_path[origin.path] = self._taken[name.casefold()] = name
        self.timeline.add(entry)
        self._warn_if_ambiguous(new.recording)
        return entry

    def _name(self, new: Pending, origin: Origin) -> str:
        """A stored video keeps its name, and another recording never takes it."""
        source, entries = new.source, self.store.entries
        if name := self._by_path.get(origin.path):
            # A recorder may use its file names again.
            old = entries[name].origin
            pairs = (old.created, origin.created), (old.opening, origin.opening)
            return self._free(source) if any(a and b and a != b for a, b in pairs) else name
        for wanted in (source.name, source.name.rpartition("/")[2]):
            stored = entries.get(self._taken.get(wanted.casefold(), ""))
            if stored and stored.origin.digest == origin.digest:
                moved = not (stored.origin.path and Path(stored.origin.path).exists())
                if moved or wanted == source.name:
                    return stored.name
        return self._free(source) if source.name.casefold() in self._taken else source.name

    def _free(self, source: Source) -> str:
        return free_name(source.path, source.name, self._taken)

    def _score(
        self,
        source: Source,
        origin: Origin,
        recording: Recording,
        progress: Progress,
        reading: Reading | None,
    ) -> Entry:
        store, model, before = self.store, self.store.model, self.timeline.before(recording)
        past = load_past(store.folder, recording.camera, before.number) if before else None
        scorer = StreamScorer(model, self._overlay, past)
        video = score_frames(model, source, scorer, progress, reading)
        if recording.start and (past := scorer.past):
            continues = before.number if before else None
            save_past(store.folder, recording.camera, store.next_number, past, continues)
        entry = store.add(video, origin)
        self.scored += 1
        if self._overlay:
            self._unwritten |= add_overlay(store.out, model, source, video)
        return entry

    def _warn_if_ambiguous(self, recording: Recording) -> None:
        if recording.ambiguous and not self._warned:
            self._warned = True
            log.warning(
                f"Some clock times are left empty, since a date such as {recording.ambiguous} can "
                "be read in two ways. Give --date-order dmy if the day comes first, or else mdy."
            )

    def write(self, report: bool, **details: Any) -> Outcome:
        """Writes the tables of all stored videos. `details` are further fields of the Outcome."""
        store, timeline, model = self.store, self.timeline, self.store.model
        store.save()
        events = [e for chain in timeline.chains() for e in timeline.events(chain, model)]
        summaries = [timeline.summary(entry) for entry in store.entries.values()]
        outcome = Outcome(store.out, store, model.threshold, events, summaries=summaries)
        unread = [timeline.unread(name, origin) for name, origin in store.unread.items()]
        outcome = replace(outcome, reused=len(store) - self.scored, unread=unread, **details)
        with atomic_folder(store.out) as folder:
            write_events(folder / EVENTS, events)
            write_faults(folder / FAULTS, outcome.faults)
        if report:
            footage_of = partial(timeline.footage, timeline.following())
            self._unwritten |= add_report(
                outcome, footage_of if model.detector.spec.is_video else None
            )
        else:
            (store.out / REPORT).unlink(missing_ok=True)
        return replace(outcome, unwritten=self._unwritten)
