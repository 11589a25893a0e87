"""What the store knows of one video: where it came from, its place in time, and its arrays."""

import base64
import io
import json
from dataclasses import asdict, dataclass, fields, replace
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from htsnet_jax.files import absolute, hash_json
from htsnet_jax.scoring.events import Event
from htsnet_jax.scoring.fragments import START, Fragment, Lead, Place
from htsnet_jax.scoring.frames import FrameScores
from htsnet_jax.video.decode import read_frames
from htsnet_jax.video.decode.containers import read_header
from htsnet_jax.video.faults import Fault
from htsnet_jax.video.recorder import (
    FOLLOWS_WITHIN_S,
    Recording,
    TimeOptions,
    recording_at,
    timestamp,
)
from htsnet_jax.video.sources import FEATURE_SUFFIXES, Source, has_video_suffix

ANEW, ON = "anew", "on"

_NOT_STORED = ("heat_maps", "segment_times", "features")
_OPENING_STEP = 6
_MUCH_LONGER, _ALIKE_LEVELS = 1.25, 2.0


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
    size: int = 0
    opening: str = ""
    """Some pixels of the first picture. A file that grows keeps them."""
    first_path: str = ""
    """Where a moved video was when it was scored. Its time and its camera stay those."""
    numbered: bool = False
    fold: int = 0
    """1 if its name's time is in the hour that is repeated when the clocks go back."""

    @staticmethod
    def of(source: Source, stamp: str) -> "Origin":
        """What can be known without reading all of the video."""
        header, path = read_header(source), str(absolute(source.path))
        created = header.created.isoformat() if header.created else None
        known = Origin("", path, stamp, source.fps, header.seconds, created)
        return replace(known, numbered=source.is_numbered)

    def with_content(self, source: Source) -> "Origin":
        frames = () if source.is_features else read_frames(source, quiet=True)
        first = next((frame.picture.glance() for frame in frames if frame.picture), None)
        pixels = b"" if first is None else first[::_OPENING_STEP, ::_OPENING_STEP].tobytes()
        size = sum(path.stat().st_size for path in _files_of(source))
        opening = base64.b64encode(pixels).decode()
        return replace(self, digest=source.timed_digest(), size=size, opening=opening)

    def recording(self, name: str, times: TimeOptions) -> Recording:
        path = Path(self.first_path or self.path or name)
        if has_video_suffix(path.name) or path.suffix.lower() in FEATURE_SUFFIXES:
            path = path.with_suffix("")
        created = datetime.fromisoformat(self.created) if self.created else None
        found = recording_at(path, times.date_order, self.seconds, created, self.numbered)
        return replace(found, start=found.start and times.in_zone(found.start, self.fold))

    def continues(self, earlier: "Origin") -> bool:
        """Whether this file is the earlier one, grown or read at another rate.

        If not, the recorder has used the name again, as it does when the clocks go back.
        """
        timed = self.seconds and earlier.seconds
        new, old = (self.seconds, earlier.seconds) if timed else (self.size, earlier.size)
        assert new is not None and old is not None
        if self.opening == earlier.opening:
            return new > old or (self.size == earlier.size and self.fps != earlier.fps)
        mine, its = (np.frombuffer(base64.b64decode(o.opening), "u1") for o in (self, earlier))
        alike = len(mine) == len(its) and abs(mine.astype(int) - its).mean() < _ALIKE_LEVELS
        return bool(alike or not earlier.opening) and new > _MUCH_LONGER * old > 0


def _files_of(source: Source) -> list[Path]:
    return source.pictures() if source.path.is_dir() else [*source.crops] or [source.path]


def stamp_of(source: Source) -> str:
    stats = [(stat.st_size, stat.st_mtime_ns) for stat in map(Path.stat, _files_of(source))]
    per_row = source.frames_per_row if source.is_features else None
    return hash_json([stats, source.fps and float(source.fps), per_row])[:16]


@dataclass(frozen=True)
class Entry:
    name: str
    origin: Origin
    camera: str = ""
    start: datetime | None = None
    seconds: float = 0.0
    previous: str | None = None
    """The name of the camera's video before it."""
    gap_s: float = 0.0
    """The time since the end of that one, going by their names."""
    tracked: str = ""
    """ANEW if a new tracker began with it, ON if one went on, and empty in older formats."""
    chain: str = ""
    """The name of the first of the videos that follow each other up to this one."""
    place: Place = START
    end: Place = START
    """The place of a video that follows without a gap."""

    @property
    def follows(self) -> bool:
        return self.previous is not None and abs(self.gap_s) <= FOLLOWS_WITHIN_S

    @property
    def begins(self) -> float | None:
        return timestamp(self.start) if self.start else None

    def after(self, previous: "Entry | None") -> "Entry":
        """The entry, linked to the camera's video before it. Videos that overlap are not linked."""
        if previous is None or self.begins is None or previous.begins is None:
            return self
        gap_s = round(self.begins - previous.begins - previous.seconds, 6)
        if not gap_s >= -FOLLOWS_WITHIN_S:
            return self
        return replace(self, previous=previous.name, gap_s=gap_s)

    def source(self) -> Source | None:
        """Its footage, if that is still as it was scored."""
        source = Source(self.name, Path(self.origin.path), fps=self.origin.fps)
        there = self.origin.path and source.path.exists()
        return source if there and stamp_of(source) == self.origin.stamp else None

    def to_json(self) -> str:
        start = self.start and self.start.isoformat()
        return json.dumps(vars(self) | {"origin": vars(self.origin), "start": start})

    @staticmethod
    def from_json(text: str, times: TimeOptions) -> "Entry":
        stored = json.loads(text)
        stored["origin"] = Origin(**stored["origin"])
        stored["start"] = stored["start"] and times.shown(datetime.fromisoformat(stored["start"]))
        return Entry(**stored | {name: Place(*stored[name]) for name in ("place", "end")})


def fragments_to_json(fragments: list[Fragment]) -> str | None:
    rows = [fragment._asdict() | {"event": asdict(fragment.event)} for fragment in fragments]
    return json.dumps(rows) if rows else None


def fragments_from_json(text: str) -> list[Fragment]:
    def lead(segments: int, strength: float, box: Any, time_s: float | None) -> Lead:
        return Lead(segments, strength, box and tuple(box), time_s)

    def fragment(event: Any, place: Any, leads: Any, **counts: int) -> Fragment:
        leads = {cue: lead(*values) for cue, values in leads.items()}
        return Fragment(Event(**event), Place(*place), leads=leads, **counts)

    return [fragment(**row) for row in json.loads(text)]


def video_to_bytes(video: FrameScores) -> bytes:
    arrays: dict[str, Any] = {
        field.name: value
        for field in fields(video)
        if isinstance(value := getattr(video, field.name), np.ndarray)
        and field.name not in _NOT_STORED
    }
    about = {name: getattr(video, name) for name in ("video", "pattern", "other_camera")}
    about |= {"cues": [*video.evidence], "faults": [asdict(fault) for fault in video.faults]}
    evidence = np.column_stack([*video.evidence.values()] or [np.zeros((0, 0))])
    np.savez(file := io.BytesIO(), about=json.dumps(about).encode(), evidence=evidence, **arrays)
    return file.getvalue()


def video_from_bytes(data: bytes) -> FrameScores:
    with np.load(io.BytesIO(data)) as file:
        arrays = dict(file)
    about = json.loads(arrays.pop("about").item())
    arrays["evidence"] = dict(zip(about.pop("cues"), arrays["evidence"].T, strict=True))
    about["faults"] = [Fault(**fault) for fault in about["faults"]]
    return FrameScores(**about, **arrays)
