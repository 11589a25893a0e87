"""Feeds one camera's files to its tracker, and keeps the tracker's results in the store."""

from dataclasses import replace

from htsnet_jax.messages import UserError, log
from htsnet_jax.results.archive.entry import ANEW, ON, Entry
from htsnet_jax.results.archive.store import Store
from htsnet_jax.scoring.frames import FrameScores
from htsnet_jax.scoring.snapshots import Snapshot
from htsnet_jax.scoring.tracker import Progress, Tracker, warn_about
from htsnet_jax.video.readers import VideoReader
from htsnet_jax.video.sources import Source

_SAVE_EVERY_S = 3600.0
"""Of footage. A tracker is large, so after a kill the files since its last save are read again."""


class Track:
    def __init__(self, store: Store, last: Entry | None) -> None:
        """It goes on from the stored video `last`, as far as the store and the footage allow."""
        self._store, self.last = store, last
        self._tracker = Tracker(store.model)
        self._snapshots: dict[str, Snapshot] = {}
        """The tracker after each of the last two videos. The last one's file may yet grow."""
        self._unsaved_s, self._stored, self._warned = 0.0, True, False
        if last:
            self._resume(last)

    def _resume(self, last: Entry) -> None:
        again: list[tuple[Entry, Source]] = []
        entry: Entry | None = last
        while entry and not (snapshot := self._store.snapshot(entry.name)):
            source, seconds = entry.source(), sum(each.seconds for each, _ in again)
            if not (source and entry.tracked) or seconds > 2 * _SAVE_EVERY_S:
                return
            again.insert(0, (entry, source))
            entry = self._store.entry(entry.previous) if entry.tracked == ON else None
        if entry and snapshot:
            self._tracker = snapshot.tracker(self._store.model)
            self._snapshots = {entry.name: snapshot}
        for entry, source in again:
            self._read(entry, source, None)
            self._store_final(entry)

    def add(self, entry: Entry, source: Source, progress: Progress | None) -> None:
        entry = replace(entry.after(self.last), tracked=ON if self._snapshots else ANEW)
        entry = replace(entry, seconds=self._read(entry, source, progress))
        self._store.add(entry)
        self._store_final(entry)
        if self._unsaved_s >= _SAVE_EVERY_S:
            self.save(may_grow=False)

    def _read(self, entry: Entry, source: Source, progress: Progress | None) -> float:
        """Gives the video's length. After any error, the tracker is as it was before."""
        try:
            self._tracker.add(source, entry.gap_s, progress)
        except BaseException:
            self._tracker = self._copy() if self._snapshots else Tracker(self._store.model)
            raise
        assert isinstance(self._tracker.reader, VideoReader)
        return self._tracker.reader.end_s - self._tracker.reader.start_s

    def _copy(self) -> Tracker:
        return [*self._snapshots.values()][-1].tracker(self._store.model)

    def _store_final(self, entry: Entry) -> None:
        self._put(self._tracker.final_videos())
        before = [*self._snapshots.items()][-1:]
        self._snapshots = dict(before) | {entry.name: Snapshot.of(self._tracker)}
        self.last, self._stored = entry, False
        self._unsaved_s += entry.seconds

    def _put(self, videos: list[FrameScores]) -> None:
        for video in videos:
            if self._store.entry(video.video):
                self._store.put(video)
            if video.other_camera and not self._warned:
                self._warned = True
                warn_about(video.video, video, self._store.model, alone=False)

    @property
    def open(self) -> list[str]:
        """The videos whose results are provisional."""
        return [video.name for video in self._tracker.open]

    def store_provisional(self) -> None:
        """Stores the results of the open videos, as if the footage ended here."""
        if self._stored:
            return
        self._stored = True
        try:
            self._put(self._copy().last_videos())
        except UserError as error:
            log.error(str(error))
            for entry in filter(None, map(self._store.entry, self.open)):
                self._store.remove(entry.name)
                self._store.note_unread(entry.name, entry.origin)
            self._tracker, self._snapshots, self.last = Tracker(self._store.model), {}, None

    def save(self, may_grow: bool = True) -> None:
        """Lets a later command go on from here."""
        self.store_provisional()
        if self.last and self._unsaved_s:
            kept = [*self._snapshots.items()][-2 if may_grow else -1 :]
            self._store.keep_snapshots(self.last.camera, dict(kept))
        self._unsaved_s = 0.0
