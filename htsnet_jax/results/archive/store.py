"""The stored scores of a result folder, under OUT/videos/.

Each video is saved as soon as it is scored. The index only spares reading all of those files, so
after a kill it is completed from them.
"""

import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, overload

from htsnet_jax import migrations
from htsnet_jax.files import lock_or_refuse, read_record, write_json, write_text
from htsnet_jax.messages import UserError
from htsnet_jax.results.archive import format_1
from htsnet_jax.results.archive.entry import Entry, Origin, load_entry, load_video, save_video
from htsnet_jax.results.folder import REPORT
from htsnet_jax.results.outcome import Summary
from htsnet_jax.results.score_files import EVENTS, FAULTS, SCORES, write_scores
from htsnet_jax.runs.checkpoints import hash_weights
from htsnet_jax.scoring.fragments import Fragments, find_fragments
from htsnet_jax.scoring.frames import FrameScores
from htsnet_jax.scoring.stream import TrainedModel
from htsnet_jax.video.sources import RESULTS_RECORD

_STORE, _INDEX, _LOCK = "videos", "index.json", "lock"
_EARLIER_REPORT = "report-earlier.html"


class Store(Sequence[FrameScores]):
    """As a sequence, it reads each video's scores when they are asked for."""

    def __init__(self, out: Path, model: TrainedModel) -> None:
        self.out, self.folder, self.model = out, out / _STORE, model
        self.entries: dict[str, Entry] = {}
        """By name, in the order in which they were stored."""
        self.unread: dict[str, Origin] = {}
        """The videos that could not be scored, by name."""
        self.date_order: str | None = None
        self._method = hash_weights(model.variables)
        self._rows: list[list[int]] = []
        """The number of each video in scores.csv, and the byte at which its rows end."""
        self._next = 1

    @staticmethod
    @contextmanager
    def open(out: Path, model: TrainedModel) -> Iterator["Store"]:
        """Locks the folder. If it is new and gets no video, it is removed again."""
        store, existed = Store(out, model), out.exists()
        ours = [_STORE] if (store.folder / _LOCK).exists() else []
        record = read_record(out, RESULTS_RECORD, "results", ours)
        if record and (record["method"] != store._method or record["labels"]):
            what = "labelled test videos" if record["labels"] else "another run or method"
            raise UserError(f"{out} holds results for {what}. Choose another --out.")
        if record and "format" in record:
            migrations.format_of(out, record)
        store.folder.mkdir(parents=True, exist_ok=True)
        busy = f"{out} is in use by another job. Wait for it to end."
        lock = lock_or_refuse(store.folder / _LOCK, busy)
        try:
            with lock:
                store._read(record)
                yield store
        finally:
            if not record and not store.entries:
                (out / RESULTS_RECORD).unlink(missing_ok=True)
                shutil.rmtree(store.folder if existed else out, ignore_errors=True)

    def __len__(self) -> int:
        return len(self.entries)

    @overload
    def __getitem__(self, index: int) -> FrameScores: ...
    @overload
    def __getitem__(self, index: slice) -> list[FrameScores]: ...
    def __getitem__(self, index: int | slice) -> Any:
        chosen = list(self.entries.values())[index]
        return [*map(self.load, chosen)] if isinstance(chosen, list) else self.load(chosen)

    def __iter__(self) -> Iterator[FrameScores]:
        return map(self.load, list(self.entries.values()))

    def load(self, entry: Entry) -> FrameScores:
        return load_video(self.folder, entry)

    @property
    def next_number(self) -> int:
        return self._next

    def add(self, video: FrameScores, origin: Origin, fragments: Fragments | None = None) -> Entry:
        """It replaces any video of that name."""
        fragments = fragments or find_fragments(self.model, video)
        entry = Entry(self._next, origin, Summary.of(video), self.model.threshold, fragments)
        save_video(self.folder, entry, video)
        self._take(entry)
        return entry

    def apply_threshold(self) -> None:
        """Finds the fragments again in the videos that were stored at another threshold."""
        for name, entry in self.entries.items():
            if entry.threshold != self.model.threshold:
                found = find_fragments(self.model, self.load(entry))
                self.entries[name] = replace(entry, threshold=self.model.threshold, fragments=found)

    def save(self) -> None:
        """Brings scores.csv and the index up to date. Rows that are right are not written again."""
        path, entries = self.out / SCORES, list(self.entries.values())
        size, kept = path.stat().st_size if path.exists() else 0, []
        if self._rows and self._rows[-1][1] == size:
            for row, entry in zip(self._rows, entries, strict=False):
                if row[0] != entry.number:
                    break
                kept.append(row)
        self._rows = kept
        try:
            self._cut_scores()
            for entry in entries[len(kept) :]:
                write_scores(path, [self.load(entry)], append=True)
                self._rows.append([entry.number, path.stat().st_size])
        finally:
            self._cut_scores()
        index: dict[str, Any] = {"date_order": self.date_order, "rows": self._rows}
        index["unread"] = {name: asdict(origin) for name, origin in self.unread.items()}
        index["entries"] = [entry.to_json() for entry in entries]
        write_text(self.folder / _INDEX, json.dumps(index))
        self._write_record()

    def _cut_scores(self) -> None:
        with suppress(FileNotFoundError):
            os.truncate(self.out / SCORES, self._rows[-1][1] if self._rows else 0)

    def _write_record(self) -> None:
        record = {
            "format": migrations.FORMAT,
            "method": self._method,
            "videos": {name: entry.origin.digest for name, entry in self.entries.items()},
            "labels": None,
            "files": [EVENTS, FAULTS, REPORT, SCORES],
        }
        write_json(self.out / RESULTS_RECORD, record)

    def _take(self, entry: Entry) -> None:
        if earlier := self.entries.pop(entry.name, None):
            (self.folder / earlier.file).unlink(missing_ok=True)
        self.entries[entry.name], self._next = entry, max(self._next, entry.number + 1)

    def _read(self, record: dict[str, Any] | None) -> None:
        known: dict[int, Entry] = {}
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            index = json.loads((self.folder / _INDEX).read_bytes())
            known = {stored["number"]: Entry.from_json(stored) for stored in index["entries"]}
            self.date_order, self._rows = index["date_order"], index["rows"]
            self.unread = {name: Origin(**origin) for name, origin in index["unread"].items()}
            self._next = max(known, default=0) + 1
        numbers = (path.stem for path in self.folder.glob("*.npz"))
        for number in sorted(int(stem) for stem in numbers if stem.isdecimal()):
            self._take(known.get(number) or load_entry(self.folder / f"{number}.npz"))
        if record and "format" not in record:
            self._take_over(record["videos"])
        if not record or "format" not in record:
            self._write_record()

    def _take_over(self, digests: dict[str, str]) -> None:
        """Stores the videos of a folder of format 1, or of an evaluation without labels."""
        model, patterns = self.model, format_1.stored_patterns(self.out)
        for video in format_1.stored_videos(self.out, model.config, model.detector.spec.is_video):
            if video.video not in self.entries:
                fragments = format_1.named(find_fragments(model, video), patterns[video.video])
                self.add(video, Origin(digests.get(video.video, "")), fragments)
        if (self.out / REPORT).exists():  # Its pictures cannot be made again without the footage.
            (self.out / REPORT).replace(self.out / _EARLIER_REPORT)
