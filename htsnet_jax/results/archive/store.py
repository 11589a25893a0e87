"""The stored results of a folder, in one SQLite file. The folder's other files are views of it.

Every query goes by an index, so adding a night costs the same after a year as on the first day.
"""

import json
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from htsnet_jax.messages import UserError
from htsnet_jax.results.archive.entry import (
    Entry,
    Origin,
    fragments_to_json,
    video_from_bytes,
    video_to_bytes,
)
from htsnet_jax.results.outcome import Summary
from htsnet_jax.scoring.fragments import START, find_fragments
from htsnet_jax.scoring.frames import FrameScores
from htsnet_jax.scoring.snapshots import Snapshot
from htsnet_jax.scoring.stream import TrainedModel
from htsnet_jax.video.recorder import NAME_RESOLUTION_S, TimeOptions

HOUR_S, UNDATED = 3600, -1
"""The second is the hour under which videos with no clock time are counted."""

_COMMIT_EVERY_S = 2.0
_KEPT_SNAPSHOTS = 16
_SCHEMA = """
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE videos (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL UNIQUE,
    folded_name TEXT NOT NULL,
    camera TEXT NOT NULL,
    begins REAL,
    previous TEXT,
    added REAL NOT NULL,
    told INTEGER NOT NULL, -- 0 until `watch` has told all of its events and faults.
    entry TEXT NOT NULL,
    frames INTEGER NOT NULL DEFAULT 0, -- 0 until it has scores.
    peak REAL,
    peaks TEXT,
    fragments TEXT,
    faults TEXT,
    other_camera TEXT,
    csv_end INTEGER -- The byte at which its rows in scores.csv end, once they are written.
);
CREATE INDEX by_name ON videos (folded_name);
CREATE INDEX by_time ON videos (camera, begins);
CREATE INDEX by_previous ON videos (previous);
CREATE INDEX undated ON videos (id) WHERE begins IS NULL;
CREATE INDEX untold ON videos (id) WHERE NOT told;
CREATE INDEX unwritten ON videos (id) WHERE csv_end IS NULL;
CREATE INDEX alarming ON videos (id) WHERE fragments IS NOT NULL;
CREATE INDEX faulty ON videos (id) WHERE faults IS NOT NULL;
CREATE TABLE scores (id INTEGER PRIMARY KEY REFERENCES videos ON DELETE CASCADE, arrays BLOB);
CREATE TABLE files (
    path TEXT PRIMARY KEY, stamp TEXT NOT NULL, id INTEGER REFERENCES videos ON DELETE SET NULL
) WITHOUT ROWID;
CREATE INDEX by_video ON files (id);
CREATE TABLE unread (path TEXT PRIMARY KEY, name TEXT NOT NULL, origin TEXT NOT NULL);
CREATE TABLE snapshots (id INTEGER UNIQUE REFERENCES videos ON DELETE CASCADE, tracker BLOB);
-- The summary of the videos that begin in each hour. It is NULL while it is out of date.
CREATE TABLE hours (camera TEXT, hour INTEGER, summary TEXT, PRIMARY KEY (camera, hour));
"""


@contextmanager
def connect(path: Path, create: bool = False) -> Iterator[sqlite3.Connection]:
    """What is not committed when it ends is undone. A damaged file is refused, and kept."""
    database = None
    try:
        database = sqlite3.connect(
            f"{path.resolve().as_uri()}?mode={'rwc' if create else 'rw'}",
            uri=True,
            check_same_thread=False,
        )
        # The default journal stays, since WAL does not work on a network file system.
        database.executescript("PRAGMA foreign_keys = ON; PRAGMA synchronous = FULL;")
        if create:
            database.executescript(f"BEGIN; {_SCHEMA} COMMIT;")
        yield database
    except (sqlite3.DatabaseError, BadZipFile) as error:
        if isinstance(error, sqlite3.OperationalError) and "no such" not in str(error):
            raise UserError(f"{path} cannot be used: {error}. What it holds is kept.") from None
        raise UserError(
            f"{path} is damaged ({error}). Restore it from a backup, or choose another --out."
        ) from None
    finally:
        if database:
            database.close()


class Store:
    def __init__(self, path: Path, database: sqlite3.Connection, model: TrainedModel) -> None:
        self.path, self.database, self.model = path.resolve(), database, model
        self.times = TimeOptions(**self._setting("times", {}))
        self.watched = False
        """Whether `watch` is to tell of what is stored from now on."""
        self._committed = time.monotonic()
        # A killed command may have read videos that it had no scores for yet.
        for (name,) in self.rows("SELECT name FROM videos WHERE csv_end IS NULL AND NOT frames"):
            self.remove(name)

    def rows(self, query: str, *values: Any) -> list[Any]:
        return self.database.execute(query, values).fetchall()

    def value(self, query: str, *values: Any) -> Any:
        """The first column of the first row, or None."""
        row = self.database.execute(query, values).fetchone()
        return row and row[0]

    def commit(self, now: bool = True) -> None:
        """Unless `now`, it waits until enough work has been done to be worth a sync."""
        if now or time.monotonic() - self._committed >= _COMMIT_EVERY_S:
            self.database.commit()
            self._committed = time.monotonic()

    # Settings.

    def _setting(self, name: str, default: Any) -> Any:
        stored = self.value("SELECT value FROM settings WHERE name = ?", name)
        return default if stored is None else json.loads(stored)

    def _set(self, name: str, value: Any) -> None:
        self.rows("INSERT OR REPLACE INTO settings VALUES (?, ?)", name, json.dumps(value))

    def apply_times(self, given: TimeOptions) -> None:
        """The store remembers each option. If one changes, every video's time is read again."""
        if (times := self.times.updated(given)) == self.times:
            return
        self.times = times
        self._set("times", asdict(times))
        self.rows("DELETE FROM hours")
        for (number,) in self.rows("SELECT id FROM videos"):
            entry = self._entry_where("id = ?", number)
            assert entry
            recording = entry.origin.recording(entry.name, times)
            self.update(replace(entry, start=recording.start, camera=recording.camera))

    def apply_threshold(self) -> None:
        """Finds the fragments again, if they were found at another threshold."""
        if (threshold := self.model.threshold) == self._setting("threshold", None):
            return
        query = "SELECT id, entry FROM videos WHERE peak >= ? OR fragments IS NOT NULL"
        for number, text in self.rows(query, threshold):
            place = Entry.from_json(text, self.times).place
            found = fragments_to_json(find_fragments(self.model, self.video(number), place))
            self.rows("UPDATE videos SET fragments = ? WHERE id = ?", found, number)
        self._set("threshold", threshold)

    # Finding videos.

    @property
    def is_empty(self) -> bool:
        return self.value("SELECT 1 FROM videos LIMIT 1") is None

    def _entry_where(self, condition: str, *values: Any) -> Entry | None:
        text = self.value(f"SELECT entry FROM videos WHERE {condition} LIMIT 1", *values)
        return text and Entry.from_json(text, self.times)

    def entry(self, name: str | None) -> Entry | None:
        return self._entry_where("name = ?", name)

    def entry_like(self, name: str) -> Entry | None:
        """The one whose name differs at most in case."""
        return self._entry_where("folded_name = ?", name.casefold())

    def __contains__(self, folded_name: object) -> bool:
        return self.entry_like(str(folded_name)) is not None

    def entry_at(self, path: str) -> Entry | None:
        return self._entry_where("id = (SELECT id FROM files WHERE path = ?)", path)

    def stamp_at(self, path: str) -> str | None:
        return self.value("SELECT stamp FROM files WHERE path = ?", path)

    def latest(self, camera: str, before: float = float("inf")) -> Entry | None:
        order = "ORDER BY begins DESC, id DESC"
        return self._entry_where(f"camera = ? AND begins < ? {order}", camera, before)

    def next_after(self, name: str) -> Entry | None:
        return self._entry_where("previous = ?", name)

    def video(self, number: int) -> FrameScores:
        return video_from_bytes(self.value("SELECT arrays FROM scores WHERE id = ?", number))

    # Changing them.

    def add(self, entry: Entry) -> None:
        """Its scores follow with `put`."""
        columns = "name, folded_name, camera, previous, added, told, entry"
        names = entry.name, entry.name.casefold(), entry.camera, entry.previous
        values = *names, time.time(), not self.watched
        self.rows(f"INSERT INTO videos ({columns}) VALUES (?, ?, ?, ?, ?, ?, '')", *values)
        self.update(entry)
        self.note_file(entry.origin, entry.name)

    def update(self, entry: Entry) -> None:
        values = entry.camera, entry.begins, entry.to_json(), entry.name
        self.rows("UPDATE videos SET camera = ?, begins = ?, entry = ? WHERE name = ?", *values)
        self._outdate_hour(entry)

    def note_file(self, origin: Origin, name: str) -> None:
        """This file holds the named video, so it need not be read again."""
        query = "INSERT OR REPLACE INTO files SELECT ?, ?, id FROM videos WHERE name = ?"
        if origin.path:
            self.rows(query, origin.path, origin.stamp, name)
        self.rows("DELETE FROM unread WHERE path = ? OR name = ?", origin.path, name)

    def note_unread(self, name: str, origin: Origin) -> None:
        values = origin.path, name, json.dumps(vars(origin))
        self.rows("INSERT OR REPLACE INTO unread VALUES (?, ?, ?)", *values)

    def put(self, video: FrameScores, patterns: Iterable[tuple[int, int, str]] = ()) -> None:
        """Stores a video's scores, or replaces provisional ones. Videos must come in order.

        Format 1 has nothing to classify by, so it gives its events' frames and classes.
        """
        entry = self.entry(video.video)
        assert entry
        chain, place = entry.name, START
        if entry.follows and (previous := self.entry(entry.previous)):
            gap_s = entry.gap_s if entry.gap_s >= NAME_RESOLUTION_S else 0.0
            chain, place = (
                previous.chain,
                previous.end._replace(seconds=previous.end.seconds + gap_s),
            )
        self.update(replace(entry, chain=chain, place=place, end=place.after(video, entry.seconds)))
        summary, fragments = Summary.of(video), find_fragments(self.model, video, place)
        for first, last, pattern in patterns:
            for i, fragment in enumerate(fragments):
                own = place.in_video(fragment.event)
                if first <= own.end_frame and own.start_frame <= last:
                    fragments[i] = fragment._replace(event=replace(fragment.event, pattern=pattern))
        faults, found = [asdict(fault) for fault in video.faults], fragments_to_json(fragments)
        if self.watched:
            query = "UPDATE videos SET told = 0 WHERE name = ? AND fragments IS NOT ?"
            self.rows(query, entry.name, found)
        self.rows(
            "UPDATE videos SET frames = ?, peak = ?, peaks = ?, fragments = ?, faults = ?, "
            "other_camera = ?, csv_end = NULL WHERE name = ?",
            *(summary.frames, summary.peak, json.dumps(summary.peaks)),
            found,
            json.dumps(faults) if faults else None,
            *(video.other_camera, entry.name),
        )
        query = "INSERT OR REPLACE INTO scores SELECT id, ? FROM videos WHERE name = ?"
        self.rows(query, video_to_bytes(video), entry.name)

    def remove(self, name: str, seen: bool = False) -> None:
        """If its file counts as `seen`, that is not scored again."""
        entry, number = self.entry(name), self.value("SELECT id FROM videos WHERE name = ?", name)
        assert entry
        if not seen:
            self.rows("DELETE FROM files WHERE id = ?", number)
        self.rows("DELETE FROM videos WHERE id = ?", number)
        following = "SELECT min(id) FROM videos WHERE id > ?"
        self.rows(f"UPDATE videos SET csv_end = NULL WHERE id = ({following})", number)
        self._outdate_hour(entry)

    def _outdate_hour(self, entry: Entry) -> None:
        key = ("", UNDATED) if entry.begins is None else (entry.camera, entry.begins // HOUR_S)
        self.rows("INSERT OR REPLACE INTO hours VALUES (?, ?, NULL)", *key)

    def mark_told(self, names: Iterable[str]) -> None:
        self.database.executemany("UPDATE videos SET told = 1 WHERE name = ?", zip(names))

    # Trackers.

    def snapshot(self, name: str) -> Snapshot | None:
        """The camera's tracker, as it was after reading this video."""
        query = "SELECT tracker FROM snapshots WHERE id = (SELECT id FROM videos WHERE name = ?)"
        data = self.value(query, name)
        return data and Snapshot.from_bytes(data)

    def keep_snapshots(self, camera: str, snapshots: dict[str, Snapshot]) -> None:
        """They replace the camera's earlier ones, but not those of later footage."""
        begins = self.value("SELECT begins FROM videos WHERE name = ?", [*snapshots][-1])
        earlier = "SELECT 1 FROM videos WHERE id = snapshots.id AND camera = ? AND begins <= ?"
        self.rows(f"DELETE FROM snapshots WHERE EXISTS ({earlier})", camera, begins)
        for name, snapshot in snapshots.items():
            query = "INSERT OR REPLACE INTO snapshots SELECT id, ? FROM videos WHERE name = ?"
            self.rows(query, snapshot.to_bytes(), name)
        newest = "SELECT rowid FROM snapshots ORDER BY rowid DESC LIMIT ?"
        self.rows(f"DELETE FROM snapshots WHERE rowid NOT IN ({newest})", _KEPT_SNAPSHOTS)
