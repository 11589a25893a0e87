"""Reads a result folder of format 1, which has only its CSV files."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from htsnet_jax.config import Config
from htsnet_jax.csv_files import read_csv_rows
from htsnet_jax.results.archive.entry import Entry, Origin
from htsnet_jax.results.archive.store import Store
from htsnet_jax.results.score_files import EVENTS, FAULTS, SCORES, read_scores
from htsnet_jax.scoring.frames import FrameScores
from htsnet_jax.video.faults import Fault

_RANGE = ("video", "start_frame", "end_frame")


def take_over(out: Path, digests: dict[str, str], store: Store) -> None:
    """It also reads the folder of an evaluation without labels."""
    model, patterns = store.model, _stored_patterns(out)
    for video in _stored_videos(out, model.config, model.detector.spec.is_video):
        origin = Origin(digests.get(video.video, ""))
        recording = origin.recording(video.video, store.times)
        store.add(Entry(video.video, origin, recording.camera, recording.start, video.end_s))
        store.put(video, patterns[video.video])


def _stored_videos(out: Path, config: Config, is_video: bool) -> Iterator[FrameScores]:
    peaks, faults = defaultdict(list), defaultdict(list)
    for row in read_csv_rows(out / SCORES, ("video", "peak_x", "peak_y")):
        if row.cells["peak_x"]:
            peaks[row.cells["video"]].append([*map(row.whole_number, ("peak_x", "peak_y"))])
    if (out / FAULTS).exists():
        for row in read_csv_rows(out / FAULTS, (*_RANGE, "start_s", "end_s", "kind")):
            first, last = map(row.whole_number, _RANGE[1:])
            name, kind = row.cells["video"], row.cells["kind"]
            fault = Fault(name, first, last, row.number("start_s"), row.number("end_s"), kind)
            faults[name].append(fault)
    for video in read_scores(out / SCORES):
        own = np.array(peaks[video.video]) if peaks[video.video] else None
        centres = _centres(video, config) if is_video else None
        yield replace(video, peaks=own, centres=centres, faults=faults[video.video])


def _stored_patterns(out: Path) -> dict[str, list[tuple[int, int, str]]]:
    """For each video, its events' first and last frames and their classes."""
    found = defaultdict(list)
    for row in read_csv_rows(out / EVENTS, (*_RANGE, "pattern")) if (out / EVENTS).exists() else ():
        first, last = map(row.whole_number, _RANGE[1:])
        found[row.cells["video"]].append((first, last, row.cells["pattern"]))
    return found


def _centres(video: FrameScores, config: Config) -> np.ndarray:
    """The segments' middle frames follow from the run's settings."""
    footage, frames = config.footage, np.arange(len(video.times))
    half = footage.frames // 2 * footage.gap_s
    times = np.arange(half, max(half, video.times[-1] - half) + 1e-6, footage.segment_period_s)
    return np.rint(np.interp(times, video.times, frames)).astype(int)
