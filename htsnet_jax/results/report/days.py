"""Lays out a timeline for each camera and day, in SVG coordinates from 0 to 100 with y down."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta

import numpy as np

from htsnet_jax.ranges import true_ranges
from htsnet_jax.results.summary import STEP_S, Summary
from htsnet_jax.scoring.events import Event
from htsnet_jax.video.recorder.times import timestamp

_DAY_S, _HOUR_S = 86_400, 3600
_COLUMNS = 720
_TICK_STEPS_S = (600, 1200, 1800, 3600, 7200, 10_800, 14_400)
_MAX_TICKS = 6


@dataclass(frozen=True)
class Day:
    date: date
    camera: str
    """Empty if all videos are from one."""
    scores: str
    """An SVG path."""
    recorded: list[tuple[float, float]]
    """The left edge and width of each range."""
    faults: list[tuple[float, float]]
    events: list[tuple[float, float, Event]]
    ticks: list[tuple[float, str]]


def day_timelines(summaries: Sequence[Summary], events: Sequence[Event]) -> list[Day]:
    """The latest day comes first. A single day shows just the hours that have footage."""
    starts = {video.video: _local(video.start) for video in summaries if video.start}
    cameras = _camera_names(summaries)
    videos: dict[tuple[int, str], list[Summary]] = defaultdict(list)
    marks: dict[tuple[int, str], list[Event]] = defaultdict(list)
    for video in summaries:
        if video.start and video.peaks:
            start = starts[video.video]
            for day in range(
                int(start // _DAY_S), int((start + _inner_end_s(video)) // _DAY_S) + 1
            ):
                videos[day, cameras[video.video]].append(video)
    for event in (event for event in events if event.video in starts):
        first, last = ((starts[event.video] + s) // _DAY_S for s in (event.start_s, event.end_s))
        for day in range(int(first), int(last) + 1):
            marks[day, cameras[event.video]].append(event)
    zoom = len({day for day, _ in videos}) == 1
    order = sorted(videos, key=lambda key: (-key[0], key[1]))
    return [_day(*key, videos[key], marks[key], starts, zoom) for key in order]


def _inner_end_s(video: Summary) -> float:
    """A file that overruns its hour or its day by a moment does not count for the next."""
    return max(0.0, video.end_s - STEP_S)


def _local(moment: datetime) -> float:
    return timestamp(moment.replace(tzinfo=None))


def _camera_names(summaries: Sequence[Summary]) -> dict[str, str]:
    """Each video's camera, without the folders and the parts that all cameras share."""
    cameras = [set(video.camera.split("/")) for video in summaries if video.start]
    shared = set.intersection(*cameras) if cameras else set()
    return {
        video.video: " ".join(part for part in video.camera.split("/") if part not in shared)
        for video in summaries
    }


def _day(
    day: int,
    camera: str,
    videos: Sequence[Summary],
    events: Sequence[Event],
    starts: Mapping[str, float],
    zoom: bool,
) -> Day:
    left, right = day * _DAY_S, (day + 1) * _DAY_S
    if zoom:
        left = int(min(starts[v.video] for v in videos) // _HOUR_S * _HOUR_S)
        last = max(starts[video.video] + _inner_end_s(video) for video in videos)
        right = (int(last // _HOUR_S) + 1) * _HOUR_S

    def columns(video: str, start_s: float, end_s: float) -> slice:
        shares = (starts[video] + np.array([start_s, end_s]) - left) / (right - left)
        first, last = np.clip(shares * _COLUMNS // 1 + (0, 1), 0, _COLUMNS).astype(int).tolist()
        return slice(first, last)

    peaks, faulty = np.full(_COLUMNS, -1.0), np.zeros(_COLUMNS, bool)
    for video in videos:
        for i, peak in enumerate(video.peaks):
            own = columns(video.video, i * STEP_S, min((i + 1) * STEP_S, video.end_s))
            peaks[own] = np.maximum(peaks[own], peak)
        for fault in video.faults:
            faulty[columns(fault.video, fault.start_s, fault.end_s)] = True

    def band(start: int, stop: int) -> tuple[float, float]:
        return round(100 * start / _COLUMNS, 2), round(100 * (stop - start) / _COLUMNS, 2)

    heights = np.rint(100 - 100 * peaks.clip(0, 1)).astype(int)
    changes = np.flatnonzero(np.diff(heights, prepend=100))
    path = "".join(f"H{100 * i / _COLUMNS:.2f}V{heights[i]}" for i in changes)
    step = next(step for step in _TICK_STEPS_S if (right - left) / step <= _MAX_TICKS)
    spans = ((columns(event.video, event.start_s, event.end_s), event) for event in events)
    return Day(
        date(1970, 1, 1) + timedelta(days=day),
        camera,
        f"M0,100{path}H100V100Z",
        [band(*pair) for pair in true_ranges(peaks >= 0).tolist()],
        [band(*pair) for pair in true_ranges(faulty).tolist()],
        [(*band(span.start, span.stop), event) for span, event in spans],
        [
            (
                round(100 * (t - left) / (right - left), 2),
                f"{t % _DAY_S // 3600:02}:{t // 60 % 60:02}",
            )
            for t in range(left, right, step)
        ],
    )
