"""Reads a result folder of format 2, which has a file for each video and an index of them."""

import json
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from flax.traverse_util import unflatten_dict

from htsnet_jax.files import read_json
from htsnet_jax.messages import UserError
from htsnet_jax.migrations import FORMAT_2_CUES, upgrade_past
from htsnet_jax.results.archive.entry import Entry, Origin
from htsnet_jax.results.archive.store import Store
from htsnet_jax.scoring.frames import FrameScores
from htsnet_jax.scoring.snapshots import Snapshot
from htsnet_jax.scoring.tracker import Tracker
from htsnet_jax.video.faults import Fault
from htsnet_jax.video.recorder import TimeOptions

_INDEX, _PASTS = "index.json", "pasts"


def take_over(folder: Path, store: Store) -> None:
    index = read_json(folder / _INDEX) if (folder / _INDEX).exists() else {}
    store.apply_times(TimeOptions(index.get("date_order")))
    # After a kill, the files are ahead of the index. After a move, the index is ahead of them.
    indexed = {stored["number"]: stored for stored in index.get("entries", ())}
    numbers = sorted({*indexed, *(int(path.stem) for path in _video_files(folder))})
    stored = {n: indexed.get(n) or _load(folder / f"{n}.npz")[0]["entry"] for n in numbers}
    latest = {own["summary"]["video"]: number for number, own in stored.items()}
    entries = {number: _entry(stored[number], store) for number in sorted(latest.values())}
    for number in sorted(entries, key=lambda n: entries[n].begins or -np.inf):
        entry = entries[number]
        previous = entry.begins and store.latest(entry.camera, entry.begins)
        if previous and not store.next_after(previous.name):
            entry = entry.after(previous)
        store.add(entry)
        events = [event for event, *_ in stored[number]["fragments"]["found"]]
        patterns = [
            (event["start_frame"], event["end_frame"], event["pattern"]) for event in events
        ]
        video = _video(folder / f"{number}.npz", stored[number]["summary"])
        store.put(video, () if video.evidence else patterns)
        for path in (folder / _PASTS).glob(f"*-{number}.npz"):
            with suppress(BadZipFile, EOFError, ValueError), np.load(path) as file:
                past = unflatten_dict(upgrade_past(dict(file)), sep="/")
                tracker = Tracker(store.model, past=past)
                store.keep_snapshots(entry.camera, {entry.name: Snapshot.of(tracker)})
    for name, origin in index.get("unread", {}).items():
        store.note_unread(name, Origin(**origin))


def remove_files(folder: Path) -> None:
    for path in [*_video_files(folder), folder / _INDEX]:
        path.unlink(missing_ok=True)
    shutil.rmtree(folder / _PASTS, ignore_errors=True)


def _video_files(folder: Path) -> list[Path]:
    return [path for path in folder.glob("*.npz") if path.stem.isdecimal()]


def _entry(stored: dict[str, Any], store: Store) -> Entry:
    name, origin = stored["summary"]["video"], Origin(**stored["origin"] | {"opening": ""})
    recording = origin.recording(name, store.times)
    return Entry(name, origin, recording.camera, recording.start, stored["summary"]["end_s"])


def _video(path: Path, summary: dict[str, Any]) -> FrameScores:
    about, arrays = _load(path)
    cues = about.get("cues", FORMAT_2_CUES)
    arrays["evidence"] = dict(zip(cues, arrays.get("evidence", np.zeros(0)).T, strict=False))
    arrays.pop("single_cue", None)  # The ablations, which only a table needs.
    faults = [Fault(**fault) for fault in summary["faults"]]
    known = {"pattern": about["pattern"], "other_camera": summary["other_camera"]}
    return FrameScores(summary["video"], faults=faults, **known, **arrays)


def _load(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    try:
        with np.load(path) as file:
            arrays = dict(file)
        return json.loads(arrays.pop("about").item()), arrays
    except (FileNotFoundError, BadZipFile, EOFError, KeyError, ValueError):
        raise UserError(
            f"{path} is missing or damaged. Restore it from a backup, or choose another --out."
        ) from None
