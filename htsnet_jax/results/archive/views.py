"""Reads the store as events, faults and summaries, and writes scores.csv from it."""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, Generic, TypeVar, overload

import numpy as np

from htsnet_jax.files import atomic_folder
from htsnet_jax.results.archive.entry import (
    Entry,
    Origin,
    fragments_from_json,
    video_from_bytes,
)
from htsnet_jax.results.archive.store import HOUR_S, UNDATED, Store, connect
from htsnet_jax.results.outcome import CHARTED_VIDEOS, FEW_VIDEOS, STEP_S, Overview, Summary
from htsnet_jax.results.report.clips import FootagePart
from htsnet_jax.results.score_files import SCORES_HEADER, append_scores, write_scores
from htsnet_jax.scoring.events import Event, Timed, with_clock
from htsnet_jax.scoring.fragments import Fragment, assemble, join_faults
from htsnet_jax.scoring.frames import FrameScores
from htsnet_jax.video.faults import UNREADABLE, Fault
from htsnet_jax.video.recorder import TimeOptions

T = TypeVar("T")
_ROWS_AT_ONCE = 64


@dataclass
class Chain:
    """Some of the videos that follow each other, with what was found in them."""

    entries: dict[str, Entry] = field(default_factory=dict)
    fragments: list[Fragment] = field(default_factory=list)
    fault_parts: list[Fault] = field(default_factory=list)
    """Like the fragments, they count from the start of the chain."""

    def dated(self, item: Timed) -> Timed:
        return with_clock(item, self.entries[item.video].start)

    def in_its_video(self, fault: Fault) -> Fault:
        return self.dated(self.entries[fault.video].place.in_video(fault))


def chains_where(store: Store, *conditions: str) -> list[Chain]:
    """Of the videos that meet any of the conditions. The undated come first, then the earliest."""
    queries = (f"SELECT id, entry, fragments, faults FROM videos WHERE {c}" for c in conditions)
    chains: dict[str, Chain] = defaultdict(Chain)
    for _, text, fragments, faults in sorted({row for q in queries for row in store.rows(q)}):
        entry = Entry.from_json(text, store.times)
        chain, (frames, seconds, *_) = chains[entry.chain], entry.place
        chain.entries[entry.name] = entry
        chain.fragments += fragments_from_json(fragments or "[]")
        chain.fault_parts += [
            Fault(**f).shifted(frames, seconds) for f in json.loads(faults or "[]")
        ]
    return sorted(chains.values(), key=lambda c: next(iter(c.entries.values())).begins or -np.inf)


def unread_fault(name: str, origin: Origin, times: TimeOptions) -> Fault:
    fault = Fault(name, 1, 1, 0.0, origin.seconds or 0.0, UNREADABLE)
    return with_clock(fault, origin.recording(name, times).start)


def findings(store: Store) -> tuple[list[Event], Overview]:
    chains = chains_where(store, "fragments IS NOT NULL", "faults IS NOT NULL")
    events = [c.dated(event) for c in chains for event in assemble(c.fragments, store.model)]
    faults = [c.in_its_video(fault) for c in chains for fault in join_faults(c.fault_parts)]
    cameras = {entry.name: entry.camera for c in chains for entry in c.entries.values()}
    for name, text in store.rows("SELECT name, origin FROM unread ORDER BY path"):
        origin = Origin(**json.loads(text))
        faults.append(unread_fault(name, origin, store.times))
        cameras[name] = origin.recording(name, store.times).camera
    hours = list(_hours(store))
    count = sum(videos for videos, _ in hours)
    which = "" if count <= FEW_VIDEOS else "WHERE begins IS NULL"
    charted = store.rows(
        f"SELECT id FROM videos {which} ORDER BY peak DESC LIMIT ?", CHARTED_VIDEOS
    )
    # A feature file's warning comes with no fault, but such a file has no clock time either.
    foreign = "SELECT id, name, other_camera FROM videos WHERE other_camera IS NOT NULL AND"
    warned = {
        *store.rows(f"{foreign} faults IS NOT NULL"),
        *store.rows(f"{foreign} begins IS NULL"),
    }
    return events, Overview(
        videos=count,
        frames=sum(summary.frames for _, summary in hours),
        faults=faults,
        periods=[summary for _, summary in hours if summary.start],
        cameras=cameras,
        foreign={name: warning for _, name, warning in sorted(warned)},
        charted=Stored(
            store.path, "SELECT arrays FROM scores", video_from_bytes, [n for (n,) in charted]
        ),
    )


def _hours(store: Store) -> Iterator[tuple[int, Summary]]:
    """The number of videos that begin in each hour, and one summary of them all."""
    for camera, hour, text in store.rows("SELECT camera, hour, summary FROM hours"):
        if text is None:
            text = _summarise_hour(store, camera, hour)
            query = "UPDATE hours SET summary = ? WHERE camera = ? AND hour = ?"
            store.rows(query, text, camera, hour)
        if stored := json.loads(text):
            count, frames, start, end_s, peaks = stored
            start = start and store.times.shown(datetime.fromisoformat(start))
            yield count, Summary("", frames, end_s, max(peaks, default=0), peaks, start, camera)


def _summarise_hour(store: Store, camera: str, hour: int) -> str:
    if hour == UNDATED:
        ((count, frames),) = store.rows(
            "SELECT count(*), sum(frames) FROM videos WHERE begins IS NULL"
        )
        return json.dumps([count, frames, None, 0.0, []] if count else None)
    query = "SELECT begins, frames, peaks, entry FROM videos WHERE camera = ? AND begins >= ?"
    period = hour * HOUR_S, (hour + 1) * HOUR_S
    if not (rows := store.rows(f"{query} AND begins < ? ORDER BY begins", camera, *period)):
        return json.dumps(None)
    first, last = (json.loads(rows[i][3]) for i in (0, -1))
    steps: dict[int, float] = {}
    for begins, _, peaks, _ in rows:
        for step, peak in enumerate(json.loads(peaks), start=int((begins - rows[0][0]) // STEP_S)):
            steps[step] = max(peak, steps.get(step, -1.0))
    peaks = [steps.get(step, -1.0) for step in range(max(steps, default=-1) + 1)]
    end_s = rows[-1][0] - rows[0][0] + last["seconds"]
    return json.dumps([len(rows), sum(row[1] for row in rows), first["start"], end_s, peaks])


class Stored(Sequence[T], Generic[T]):
    """A row for each stored video, in the order of storing. It is read when it is asked for."""

    def __init__(
        self, path: Path, query: str, make: Callable[..., T], numbers: list[int] | None = None
    ) -> None:
        self._path, self._query, self._make, self._numbers = path, query, make, numbers

    @property
    def numbers(self) -> list[int]:
        if self._numbers is None:
            with connect(self._path) as database:
                self._numbers = [
                    n for (n,) in database.execute("SELECT id FROM videos ORDER BY id")
                ]
        return self._numbers

    def __len__(self) -> int:
        return len(self.numbers)

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> list[T]: ...
    def __getitem__(self, index: int | slice) -> Any:
        if not isinstance(index, slice):
            return self._read([self.numbers[index]])[0]
        return self._read(self.numbers[index])

    def __iter__(self) -> Iterator[T]:
        for start in range(0, len(self), _ROWS_AT_ONCE):
            yield from self[start : start + _ROWS_AT_ONCE]

    def _read(self, numbers: list[int]) -> list[T]:
        with connect(self._path) as database:
            query = f"{self._query} WHERE id = ?"
            return [self._make(*database.execute(query, (n,)).fetchone()) for n in numbers]


def stored_videos(store: Store) -> Stored[FrameScores]:
    return Stored(store.path, "SELECT arrays FROM scores", video_from_bytes)


def stored_summaries(store: Store) -> Stored[Summary]:
    def summary(text: str, frames: int, peak: float, peaks: str) -> Summary:
        e = Entry.from_json(text, store.times)
        return Summary(e.name, frames, e.seconds, peak, json.loads(peaks), e.start, e.camera)

    return Stored(store.path, "SELECT entry, frames, peak, peaks FROM videos", summary)


def footage_from(store: Store, name: str, until_s: float) -> list[FootagePart]:
    """The first unbroken files from a video on that are still as they were scored."""
    found: list[FootagePart] = []
    entry = first = store.entry(name)
    while first and entry and entry.chain == first.chain:
        if (offset := entry.place.seconds - first.place.seconds) > until_s:
            break
        if source := entry.source():
            found.append(FootagePart(source, offset, offset + entry.seconds, entry.origin.digest))
        elif found:
            break
        entry = store.next_after(entry.name)
    return found


def update_scores_file(store: Store, path: Path) -> None:
    """Rows that are right stay. What a kill left of the others is cut off and written again."""
    first = store.value("SELECT min(id) FROM videos WHERE csv_end IS NULL")
    first = first or (store.value("SELECT max(id) FROM videos") or 0) + 1
    end = store.value("SELECT csv_end FROM videos WHERE id < ? ORDER BY id DESC LIMIT 1", first)
    if end and _has_rows_up_to(path, end):
        os.truncate(path, end)
        _append_from(store, path, first)
        return
    with atomic_folder(path.parent) as folder:
        write_scores(folder / path.name, [])
        _append_from(store, folder / path.name, 0)


def _has_rows_up_to(path: Path, end: int) -> bool:
    """False if the file is gone, or a spreadsheet has saved it in its own way."""
    if not path.exists():
        return False
    with path.open("rb") as file:
        header = file.readline()
        file.seek(end - 1)
        return header == SCORES_HEADER and file.read(1) == b"\n"


def _append_from(store: Store, path: Path, first: int) -> None:
    numbers = [n for (n,) in store.rows("SELECT id FROM videos WHERE id >= ? ORDER BY id", first)]
    ends = append_scores(path, map(store.video, numbers))
    query = "UPDATE videos SET csv_end = ? WHERE id = ?"
    store.database.executemany(query, zip(ends, numbers, strict=True))
