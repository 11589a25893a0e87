"""Writes scores.csv, events.csv and faults.csv, and reads any method's scores."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from htsnet_jax.csv_files import read_csv_rows, write_csv
from htsnet_jax.files import sync
from htsnet_jax.messages import UserError
from htsnet_jax.scoring.events import Event
from htsnet_jax.scoring.frames import FrameScores
from htsnet_jax.video.clock import unbroken_ranges
from htsnet_jax.video.faults import Fault
from htsnet_jax.video.recorder import clean_name

_SCORE_COLUMNS = ("video", "frame", "time_s", "score", "encoder_score", "peak_x", "peak_y")
_RANGE_COLUMNS = ("video", "start_frame", "end_frame", "start_s", "end_s")
_CLOCK_COLUMNS = ("start_time", "end_time")
_BOX_COLUMNS = ("left", "top", "right", "bottom")
_EVENT_COLUMNS = (
    *_RANGE_COLUMNS,
    "peak_score",
    "pattern",
    "cue",
    "strength",
    *_BOX_COLUMNS,
    *_CLOCK_COLUMNS,
)
_FAULT_COLUMNS = (*_RANGE_COLUMNS, "kind", *_CLOCK_COLUMNS)
SCORES, EVENTS, FAULTS = "scores.csv", "events.csv", "faults.csv"
SCORES_HEADER = f"{','.join(_SCORE_COLUMNS)}\n".encode()


def write_scores(path: Path, videos: Iterable[FrameScores]) -> None:
    """Scores keep every digit, so that the file gives the same metrics."""
    write_csv(path, _SCORE_COLUMNS, (row for video in videos for row in _score_rows(video)))


def append_scores(path: Path, videos: Iterable[FrameScores]) -> list[int]:
    """Gives the file's size after each video. All is on the disk when it returns."""
    ends = []
    for video in videos:
        write_csv(path, _SCORE_COLUMNS, _score_rows(video), append=True)
        ends.append(path.stat().st_size)
    sync(path)
    return ends


def _score_rows(video: FrameScores) -> Iterator[tuple[object, ...]]:
    count = len(video.scores)
    times, scores = map(_seconds, video.times.tolist()), video.scores.astype(float).tolist()
    encoder = [None] * count if video.encoder is None else video.encoder.astype(float).tolist()
    peaks = [[None] * count] * 2 if video.peaks is None else video.peaks.T.tolist()
    return zip(repeat(video.video), range(1, count + 1), times, scores, encoder, *peaks)


def fields_of(item: Event | Fault) -> dict[str, Any]:
    """Its row of events.csv or faults.csv."""
    values = vars(item) | {"start_s": _seconds(item.start_s), "end_s": _seconds(item.end_s)}
    if isinstance(item, Fault):
        return {name: values[name] for name in _FAULT_COLUMNS}
    values |= zip(_BOX_COLUMNS, item.box or [None] * 4, strict=True)
    return {name: values[name] for name in _EVENT_COLUMNS}


def write_events(path: Path, events: Sequence[Event], append: bool = False) -> None:
    write_csv(path, _EVENT_COLUMNS, ([*fields_of(event).values()] for event in events), append)


def write_faults(path: Path, faults: Sequence[Fault], append: bool = False) -> None:
    write_csv(path, _FAULT_COLUMNS, ([*fields_of(fault).values()] for fault in faults), append)


def _seconds(time: float) -> float | None:
    return None if math.isnan(time) else round(float(time), 4) + 0.0


def read_score_rows(path: Path) -> dict[str, dict[int, tuple[float, float, float]]]:
    """Reads video,frame,score in any row order. A frame has a time, a score and an encoder's."""
    if not path.is_file():
        raise UserError(f"The score file {path} does not exist.")
    core = ("video", "frame", "score")
    forms = (*core, "time_s", "encoder_score"), (*core, "time_s"), core
    found: dict[str, dict[int, tuple[float, float, float]]] = defaultdict(dict)
    for row in read_csv_rows(path, *forms):
        if not (name := clean_name(row.cells["video"])):
            raise row.refuse("video", "the video's name on every row")
        if (frame := row.whole_number("frame")) in found[name]:
            raise UserError(f"{row.where}: frame {frame} of {name} comes twice. Keep one.")
        if row.cells["score"].lower() in ("", "nan") or np.isinf(score := row.number("score")):
            raise row.refuse("score", "a finite number, or leave the row out")
        time, encoder = (
            row.number(column) if row.cells.get(column) else np.nan
            for column in ("time_s", "encoder_score")
        )
        found[name][frame] = time, score, encoder
    if not found:
        raise UserError(f"{path} holds no scores.")
    return found


def read_scores(path: Path, fps: float | None = None) -> list[FrameScores]:
    """Reads a score file that has every frame."""
    videos = []
    for name, frames in read_score_rows(path).items():
        numbers = range(1, len(frames) + 1)
        if missing := next((n for n in numbers if n not in frames), None):
            cause = "counts its frames from 0" if 0 in frames else f"has no frame {missing}"
            raise UserError(f"{path}: {name} {cause}. Frames must run from 1 with no gaps.")
        times, scores, encoders = np.array([frames[n] for n in numbers]).T
        times = np.where(np.isnan(times), np.arange(len(times)) / (fps or np.nan), times)
        known = None if np.isnan(encoders).any() else encoders
        unbroken = unbroken_ranges(times, np.ones(len(times), bool))
        videos.append(FrameScores(name, times, scores, known, unbroken=unbroken))
    return videos
