"""Adds videos to a result folder: scores the new and changed ones, and writes its files."""

import json
import time
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from htsnet_jax.files import absolute, atomic_folder
from htsnet_jax.messages import UserError, log
from htsnet_jax.results.archive import views
from htsnet_jax.results.archive.entry import Entry, Origin, stamp_of
from htsnet_jax.results.archive.folder import write_record
from htsnet_jax.results.archive.store import Store
from htsnet_jax.results.archive.track import Track
from htsnet_jax.results.folder import REPORT, add_overlay, add_report, overlay_name
from htsnet_jax.results.outcome import Outcome
from htsnet_jax.results.report.clips import file_name, remove_clips, stored_clips
from htsnet_jax.results.score_files import EVENTS, FAULTS, SCORES, write_events, write_faults
from htsnet_jax.scoring.frames import FrameScores
from htsnet_jax.scoring.reading import Reading
from htsnet_jax.scoring.tracker import Progress, score_video
from htsnet_jax.video.recorder import (
    NAME_RESOLUTION_S,
    Recording,
    TimeOptions,
    free_name,
    later,
    timestamp,
)
from htsnet_jax.video.sources import Source

_DAY_S = 86_400
_REMOVE_EVERY_S = _DAY_S / 4
"""`watch` removes old results only this often, since scores.csv must then be written anew."""


class Pending(NamedTuple):
    source: Source
    origin: Origin
    """Its digest is still empty."""
    recording: Recording

    @property
    def is_tracked(self) -> bool:
        """Whether it belongs on its camera's timeline. Other videos are scored by themselves."""
        return bool(self.recording.start) and not self.source.is_features

    @property
    def order(self) -> tuple[bool, str, float]:
        start, camera = self.recording.start, self.recording.camera
        return (True, camera, timestamp(start)) if start else (False, "", 0.0)


class Archive:
    def __init__(
        self,
        out: Path,
        store: Store,
        times: TimeOptions,
        keep_days: float | None = None,
        overlay: bool = False,
    ) -> None:
        store.apply_times(times)
        store.apply_threshold()
        store.commit()
        self.out, self.store, self._keep_days, self._overlay = out, store, keep_days, overlay
        self.track: Track | None = None
        self.scored, self._warned = 0, False
        self._next_removal = time.monotonic()
        self._unwritten: dict[str, str] = {}

    def changed(self, sources: Iterable[Source]) -> list[Source]:
        """The videos that are new or may have changed."""
        return [source for source in sources if not self._is_stored(source)]

    def _is_stored(self, source: Source) -> bool:
        path = str(absolute(source.path))
        if self.store.stamp_at(path) != _stamp(source):
            return False
        entry = self.store.entry_at(path) if self._overlay else None
        return not entry or (self.out / overlay_name(entry.name)).exists()

    def pending(self, sources: Iterable[Source]) -> list[Pending]:
        """In time order where that is known. Footage that is too old to keep is left out."""
        found, oldest = [], self._oldest_kept()
        for source in sources:
            origin = Origin.of(source, _stamp(source))
            recording = origin.recording(source.name, self.store.times)
            if not recording.start or timestamp(recording.start) >= oldest:
                found.append(Pending(source, origin, recording))
        return sorted(found, key=lambda new: new.order)

    def add(self, new: Pending, progress: Progress, reading: Reading | None = None) -> None:
        """Scores a video, unless it has only been moved or touched."""
        try:
            name = self._add(new, progress, reading)
            file = overlay_name(name)
            if self._overlay and file not in self._unwritten and not (self.out / file).exists():
                # The store has no heat maps, so this video is scored again by itself.
                source = replace(new.source, name=name)
                self._draw(source, score_video(self.store.model, source, heat_maps=True)[0])
        except (UserError, OSError):
            self.store.note_unread(new.source.name, new.origin)
            raise
        finally:
            self._warn_if_ambiguous(new.recording)
        self.store.commit(now=False)

    def _add(self, new: Pending, progress: Progress, reading: Reading | None) -> str:
        store, origin = self.store, new.origin.with_content(new.source)
        if copied := self._stored_copy(new, origin):
            store.note_file(origin, copied.name)
            return copied.name
        known = store.entry_at(origin.path)
        if known and (new.source.is_features or origin.continues(known.origin)):
            name = known.name
        else:
            name, known = self._free_name(new.source), None
        source, origin = replace(new.source, name=name), replace(origin, fold=self._fold(new))
        recording = origin.recording(name, store.times)
        entry = Entry(name, origin, recording.camera, recording.start)
        if new.is_tracked:
            if known:
                self._make_room_for(known, source)
            self._track_for(entry).add(entry, source, progress)
        else:
            video, _ = score_video(store.model, source, self._overlay, progress, reading)
            if known:
                self._make_room_for(known, source)
            store.add(replace(entry, seconds=video.end_s))
            store.put(video)
            if self._overlay:
                self._draw(source, video)
        self.scored += 1
        return name

    def _draw(self, source: Source, video: FrameScores) -> None:
        self._unwritten |= add_overlay(self.out, self.store.model, source, video)

    def _stored_copy(self, new: Pending, origin: Origin) -> Entry | None:
        """The stored video that this file repeats: one that was touched, moved or remuxed."""
        store, source = self.store, new.source
        names = source.name, source.name.rpartition("/")[2]
        for stored in filter(None, [store.entry_at(origin.path), *map(store.entry_like, names)]):
            old, same_path = stored.origin, stored.origin.path == origin.path
            # A feature file's stamp also changes with the frames that a row covers.
            same = old.digest == origin.digest and not (source.is_features and same_path)
            moved = not (old.path and Path(old.path).exists())
            if same and (moved or same_path or stored.name == source.name):
                origin = replace(origin, first_path=old.first_path or old.path, fold=old.fold)
                store.update(replace(stored, origin=origin))
                return stored
            beside = not same_path and _stem(old.path) == _stem(origin.path)
            as_long = abs((origin.seconds or stored.seconds) - stored.seconds) < NAME_RESOLUTION_S
            if beside and as_long and new.is_tracked:
                return stored
        return None

    def _free_name(self, source: Source) -> str:
        """A stored video keeps its name, and another recording never takes it."""
        if source.name not in self.store:
            return source.name
        return free_name(source.path, source.name, self.store)

    def _make_room_for(self, known: Entry, source: Source) -> None:
        log.info(f"{source.path} has changed, so its results are replaced.")
        self.close_track()
        self.store.remove(known.name)
        remove_clips(stored_clips(self.out)[file_name(known.name)])
        (self.out / overlay_name(known.name)).unlink(missing_ok=True)

    def _fold(self, new: Pending) -> int:
        """1 if the clocks have gone back, and the camera has been through this time already."""
        first, latest = new.recording.start, self.store.latest(new.recording.camera)
        if not (first and first.tzinfo and latest and latest.begins):
            return 0
        second = replace(new.origin, fold=1).recording(new.source.name, self.store.times).start
        assert second
        return int(timestamp(first) <= latest.begins < timestamp(second))

    def _track_for(self, entry: Entry) -> Track:
        """The track that ends just before this video, or a new one."""
        assert entry.begins is not None
        last = self.store.latest(entry.camera, entry.begins)
        if last and (self.store.next_after(last.name) or not entry.after(last).previous):
            last = None
        if not (last and self.track and self.track.last and self.track.last.name == last.name):
            self.close_track()
            self.track = Track(self.store, last and self.store.entry(last.name))
        return self.track

    def close_track(self) -> None:
        if self.track:
            self.track.save()
        self.track = None

    def _warn_if_ambiguous(self, recording: Recording) -> None:
        if recording.ambiguous and not self._warned:
            self._warned = True
            log.warning(
                f"Some clock times are left empty, since a date such as {recording.ambiguous} can "
                "be read in two ways. Give --date-order dmy if the day comes first, or else mdy."
            )

    def last_footage(self, like: Source | None = None) -> str:
        """A sentence on when the stored footage ends, if that is known: of that video's camera."""
        known = self.store.entry_at(str(absolute(like.path))) if like else None
        if not (entry := self.store.latest(known.camera) if known else self._latest()):
            return ""
        assert entry.start
        end = later(entry.start, entry.seconds).isoformat(" ", "seconds")
        return f" The last footage ended at {end}."

    def _latest(self) -> Entry | None:
        query = "SELECT camera FROM hours WHERE hour >= 0 ORDER BY hour DESC LIMIT 1"
        return self.store.latest(self.store.value(query))

    def _oldest_kept(self) -> float:
        """It counts back from the latest footage, so that a dead camera's last days stay."""
        if self._keep_days is None or not (latest := self._latest()):
            return -float("inf")
        return min(time.time(), latest.begins or 0.0) - self._keep_days * _DAY_S

    def _remove_old(self, keep_days: float) -> None:
        store, oldest, clips = self.store, self._oldest_kept(), stored_clips(self.out)
        query = "SELECT name FROM videos WHERE begins IS NULL AND added < ?"
        old = [(name, True) for (name,) in store.rows(query, time.time() - keep_days * _DAY_S)]
        for (camera,) in store.rows("SELECT DISTINCT camera FROM hours"):
            query = "SELECT name FROM videos WHERE camera = ? AND begins < ?"
            old += [(name, False) for (name,) in store.rows(query, camera, oldest)]
        for name, undated in old:
            store.remove(name, seen=undated)
            remove_clips(clips[file_name(name)])
            (self.out / overlay_name(name)).unlink(missing_ok=True)
        for path, name, text in store.rows("SELECT path, name, origin FROM unread"):
            start = Origin(**json.loads(text)).recording(name, store.times).start
            if start and timestamp(start) < oldest:
                store.rows("DELETE FROM unread WHERE path = ?", path)

    def write(self, report: bool, **details: Any) -> Outcome:
        """Writes the files that show the store. `details` are further fields of the Outcome."""
        store, model = self.store, self.store.model
        if self.track:
            self.track.store_provisional()
        if self._keep_days is not None and time.monotonic() >= self._next_removal:
            self._remove_old(self._keep_days)
            self._next_removal = time.monotonic() + _REMOVE_EVERY_S
        store.commit()
        views.update_scores_file(store, self.out / SCORES)
        events, overview = views.findings(store)
        store.commit()
        outcome = Outcome(
            self.out,
            views.stored_videos(store),
            model.threshold,
            events,
            summaries=views.stored_summaries(store),
            given_overview=overview,
            reused=max(0, overview.videos - self.scored),
            **details,
        )
        with atomic_folder(self.out) as folder:
            write_events(folder / EVENTS, events)
            write_faults(folder / FAULTS, outcome.faults)
        write_record(self.out, store)
        if report:
            footage_of = (
                partial(views.footage_from, store) if model.detector.spec.is_video else None
            )
            self._unwritten |= add_report(outcome, footage_of)
        else:
            (self.out / REPORT).unlink(missing_ok=True)
        return replace(outcome, unwritten=self._unwritten)


def _stamp(source: Source) -> str:
    try:
        return stamp_of(source)
    except OSError:
        return ""  # Scoring it reports why.


def _stem(path: str) -> str:
    return path.removesuffix(Path(path).suffix)
