"""Lays out the report's charts and timelines, in SVG coordinates from 0 to 100 with y down."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta

import numpy as np
from jaxtyping import Bool, Float

from htsnet_jax.results.outcome import STEP_S, Summary
from htsnet_jax.scoring.events import Event
from htsnet_jax.video.clock import true_ranges
from htsnet_jax.video.faults import Fault
from htsnet_jax.video.recorder import timestamp

_POINTS = 300
_BANDS = 500
_DAY_S, _HOUR_S = 86_400, 3600
_COLUMNS = 720
_TICK_STEPS_S = (600, 1200, 1800, 3600, 7200, 10_800, 14_400)
_MAX_TICKS = 6


@dataclass(frozen=True)
class ScoreChart:
    line: str
    truth: list[tuple[float, float]]
    """The left edge and width of each labelled range."""
    threshold: float | None
    faults: list[tuple[float, float]]


def polyline(x: Float[np.ndarray, " n"], y: Float[np.ndarray, " n"]) -> str:
    return " ".join(f"{100 * a:.2f},{100 - 100 * b:.1f}" for a, b in zip(x, y, strict=True))


def timeline(
    clock: Float[np.ndarray, " n"],
    scores: Float[np.ndarray, " n"],
    truth: Bool[np.ndarray, " n"] | None,
    threshold: float | None,
    limits: tuple[float, float],
    faults: Sequence[Fault] = (),
) -> ScoreChart:
    """The score over time. A long video is thinned to local extremes, so no peak is lost."""
    x, (low, high) = (clock - clock[0]) / (np.ptp(clock) or 1), limits
    stretches = np.array_split(np.arange(len(scores)), min(len(scores), _POINTS // 2))
    extremes = [part[pick(scores[part])] for part in stretches for pick in (np.argmin, np.argmax)]
    kept = np.unique([0, *extremes, len(scores) - 1])

    def bands(ranges: Iterable[Sequence[int]]) -> list[tuple[float, float]]:
        covered = np.zeros(_BANDS + 1, bool)
        for start, stop in ranges:
            covered[round(x[start] * _BANDS) : round(x[stop - 1] * _BANDS) + 1] = True
        return [
            (a * 100 / _BANDS, (b - a) * 100 / _BANDS) for a, b in true_ranges(covered).tolist()
        ]

    return ScoreChart(
        polyline(x[kept], (scores[kept] - low) / (high - low)),
        bands([] if truth is None else true_ranges(truth).tolist()),
        None if threshold is None else round(100 - 100 * (threshold - low) / (high - low), 2),
        bands((fault.start_frame - 1, fault.end_frame) for fault in faults),
    )


def curves(truth: Bool[np.ndarray, " n"], scores: Float[np.ndarray, " n"]) -> tuple[str, str]:
    """The ROC curve and the precision-recall curve."""
    from sklearn import metrics

    false, true, _ = metrics.roc_curve(truth, scores)
    precision, recall, _ = metrics.precision_recall_curve(truth, scores)
    return _thinned(false, true), _thinned(recall, precision)


def _thinned(x: Float[np.ndarray, " n"], y: Float[np.ndarray, " n"]) -> str:
    travelled = np.append(0, np.cumsum(abs(np.diff(x)) + abs(np.diff(y))))
    kept = np.unique(np.searchsorted(travelled, np.linspace(0, travelled[-1], _POINTS)))
    return polyline(x[kept], y[kept])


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
            for day in _days(start, start + _inner_end_s(video)):
                videos[day, cameras[video.video]].append(video)
    for event in (event for event in events if event.video in starts):
        for day in _days(starts[event.video] + event.start_s, starts[event.video] + event.end_s):
            marks[day, cameras[event.video]].append(event)
    zoom = len({day for day, _ in videos}) == 1
    order = sorted(videos, key=lambda key: (-key[0], key[1]))
    return [_day(*key, videos[key], marks[key], starts, zoom) for key in order]


def _days(start_s: float, end_s: float) -> range:
    return range(int(start_s // _DAY_S), int(end_s // _DAY_S) + 1)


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

    def tick(time: int) -> tuple[float, str]:
        place = round(100 * (time - left) / (right - left), 2)
        return place, f"{time % _DAY_S // _HOUR_S:02}:{time // 60 % 60:02}"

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
        [tick(time) for time in range(left, right, step)],
    )
