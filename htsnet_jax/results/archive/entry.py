"""One video's stored results: its arrays, a small entry about them, and the cues' past."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, fields, replace
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from htsnet_jax.files import atomic_folder, hash_arrays, hash_json
from htsnet_jax.messages import UserError
from htsnet_jax.migrations import FORMAT_2_CUES, upgrade_past
from htsnet_jax.results.outcome import Summary
from htsnet_jax.scoring.events import Event
from htsnet_jax.scoring.fragments import Fragment, Fragments
from htsnet_jax.scoring.frames import FrameScores
from htsnet_jax.scoring.stream import Past
from htsnet_jax.video.decode import read_frames
from htsnet_jax.video.faults import Fault
from htsnet_jax.video.recorder import Recording, recording_at, without_extension
from htsnet_jax.video.sources import Source

_NOT_STORED = ("heat_maps", "segment_times", "features")
_PASTS = "pasts"
_OTHER_PASTS = 14
"""The files that are kept of other cameras."""


@dataclass(frozen=True)
class Origin:
    """The footage that a video's scores come from."""

    digest: str
    path: str = ""
    """Absolute. Empty for the results of format 1."""
    stamp: str = ""
    """It changes with the file's size and time, and with the way that it is read."""
    fps: float | None = None
    seconds: float | None = None
    created: str | None = None
    """These two are from the container."""
    opening: str = ""
    """A hash of the first picture. A file that grows keeps it."""
    first_path: str = ""
    """Where a moved video was when it was scored. Its time and its camera stay those."""

    def recording(self, name: str, date_order: str | None) -> Recording:
        first = self.first_path or self.path
        path = without_extension(Path(first), name) if first else Path(name)
        created = datetime.fromisoformat(self.created) if self.created else None
        return recording_at(path, date_order, self.seconds, created)


def stamp_of(source: Source) -> str:
    files = source.pictures() if source.path.is_dir() else source.crops or [source.path]
    stats = [(stat.st_size, stat.st_mtime_ns) for stat in map(Path.stat, files)]
    per_row = source.frames_per_row if source.is_features else None
    return hash_json([stats, source.fps and float(source.fps), per_row])[:16]


def opening_of(source: Source) -> str:
    frames = () if source.is_features else read_frames(source, quiet=True)
    return hash_arrays(islice((frame.picture.glance() for frame in frames if frame.picture), 1))


@dataclass(frozen=True)
class Entry:
    number: int
    """It counts the videos in the order in which they were stored, and names the file."""
    origin: Origin
    summary: Summary
    threshold: float
    fragments: Fragments
    """At that threshold."""

    @property
    def name(self) -> str:
        return self.summary.video

    @property
    def file(self) -> str:
        return f"{self.number}.npz"

    def to_json(self) -> dict[str, Any]:
        return asdict(replace(self, summary=replace(self.summary, start=None, camera="")))

    @staticmethod
    def from_json(stored: dict[str, Any]) -> "Entry":
        def event(values: dict[str, Any]) -> Event:
            return replace(Event(**values), box=values["box"] and tuple(values["box"]))

        summary, fragments = stored["summary"], stored["fragments"]
        faults = [Fault(**fault) for fault in summary["faults"]]
        found = [Fragment(event(values), *counts) for values, *counts in fragments["found"]]
        return Entry(
            stored["number"],
            Origin(**stored["origin"]),
            Summary(**summary | {"faults": faults}),
            stored["threshold"],
            Fragments(**fragments | {"found": found}),
        )


def save_video(folder: Path, entry: Entry, video: FrameScores) -> None:
    arrays: dict[str, Any] = {
        field.name: value
        for field in fields(video)
        if isinstance(value := getattr(video, field.name), np.ndarray)
        and field.name not in _NOT_STORED
    }
    about = json.dumps(
        {"entry": entry.to_json(), "pattern": video.pattern, "cues": [*video.evidence]}
    )
    if video.evidence:
        arrays["evidence"] = np.column_stack(list(video.evidence.values()))
    with atomic_folder(folder) as new:
        np.savez(new / entry.file, about=about.encode(), **arrays)


def load_entry(path: Path) -> Entry:
    return Entry.from_json(_load(path, arrays=False)[0]["entry"])


def load_video(folder: Path, entry: Entry) -> FrameScores:
    (about, arrays), summary = _load(folder / entry.file, arrays=True), entry.summary
    cues = about.get("cues", FORMAT_2_CUES)
    arrays["evidence"] = dict(zip(cues, arrays.get("evidence", np.zeros(0)).T, strict=False))
    arrays.pop("single_cue", None)  # Format 2 stored the ablations, which only a table needs.
    return FrameScores(
        entry.name,
        pattern=about["pattern"],
        other_camera=summary.other_camera,
        faults=summary.faults,
        **arrays,
    )


def _load(path: Path, arrays: bool) -> tuple[dict[str, Any], dict[str, Any]]:
    try:
        with np.load(path) as file:
            names = [name for name in file if arrays and name != "about"]
            return json.loads(file["about"].item()), {name: file[name] for name in names}
    except (BadZipFile, EOFError, KeyError, ValueError):
        raise UserError(
            f"{path} is damaged. Remove it, and its video is scored again if it is still there."
        ) from None


def load_past(store: Path, camera: str, number: int) -> Past | None:
    """The camera's next file goes on from here, so an object that stays is not new in each file."""
    with (
        suppress(FileNotFoundError, BadZipFile, EOFError, ValueError),
        np.load(store / _PASTS / _past_name(camera, number)) as file,
    ):
        return unflatten_dict(upgrade_past(dict(file)), sep="/")
    return None


def save_past(store: Path, camera: str, number: int, past: Past, continues: int | None) -> None:
    """`continues` is the number of the file before. It stays, since this one may grow."""
    with atomic_folder(store / _PASTS) as new:
        np.savez(new / _past_name(camera, number), **flatten_dict(past, sep="/"))
    kept = {_past_name(camera, n) for n in (number, continues) if n is not None}
    own = set((store / _PASTS).glob(_past_name(camera, "*")))
    others = set((store / _PASTS).glob(_past_name(None, "*"))) - own
    oldest = sorted(others, key=lambda path: int(path.stem.rpartition("-")[2]))[:-_OTHER_PASTS]
    for path in [*oldest, *(path for path in own if path.name not in kept)]:
        path.unlink()


def _past_name(camera: str | None, number: int | str) -> str:
    return f"{'*' if camera is None else hash_json(camera)[:12]}-{number}.npz"
