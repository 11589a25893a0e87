"""Lays out the report's charts and timelines, in SVG coordinates from 0 to 100 with y down."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from htsnet_jax.results.outcome import STEP_S, Overview, Summary
from htsnet_jax.scoring.events import Event
from htsnet_jax.video.cameras import camera_names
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


class _Span(NamedTuple):
    """Seconds on the clock that the page shows, and what happened then."""

    start: float
    end: float
    item: Any


def day_timelines(overview: Overview, events: Sequence[Event]) -> list[Day]:
    """The latest day comes first. A single day shows just the hours that have footage."""
    names = camera_names(period.camera for period in overview.periods)
    spans: dict[tuple[int, str], list[_Span]] = defaultdict(list)
    for period in overview.periods:
        if period.start and period.peaks:
            start = _local(period.start)
            # A file that overruns its hour or its day by a moment does not count for the next.
            inner_end = start + max(0.0, period.end_s - STEP_S)
            for day in _days(start, inner_end):
                spans[day, names[period.camera]].append(_Span(start, inner_end, period))
    found: list[Event | Fault] = [*events, *overview.faults]
    for item in (item for item in found if item.start_time):
        start, end = (_local(datetime.fromisoformat(t)) for t in (item.start_time, item.end_time))
        for day in _days(start, end):
            if (key := (day, names.get(overview.cameras[item.video], ""))) in spans:
                spans[key].append(_Span(start, end, item))
    zoom = len({day for day, _ in spans}) == 1
    return [_day(*key, spans[key], zoom) for key in sorted(spans, key=lambda k: (-k[0], k[1]))]


def _days(start_s: float, end_s: float) -> range:
    return range(int(start_s // _DAY_S), int(end_s // _DAY_S) + 1)


def _local(moment: datetime) -> float:
    return timestamp(moment.replace(tzinfo=None))


def _day(day: int, camera: str, spans: Sequence[_Span], zoom: bool) -> Day:
    periods, faults, events = (
        [span for span in spans if isinstance(span.item, kind)] for kind in (Summary, Fault, Event)
    )
    left, right = day * _DAY_S, (day + 1) * _DAY_S
    if zoom:
        left = int(min(span.start for span in periods) // _HOUR_S * _HOUR_S)
        right = (int(max(span.end for span in periods) // _HOUR_S) + 1) * _HOUR_S

    def columns(start: Any, end: Any) -> Any:
        first, last = ((time - left) / (right - left) * _COLUMNS // 1 for time in (start, end))
        return np.clip([first, last + 1], 0, _COLUMNS).astype(int)

    peaks, faulty = np.full(_COLUMNS, -1.0), np.zeros(_COLUMNS, bool)
    for start, _, period in periods:
        edges = start + np.minimum(np.arange(len(period.peaks) + 1) * STEP_S, period.end_s)
        first, stop = columns(edges[:-1], edges[1:])
        for step in range((stop - first).max()):
            inside = first + step < stop
            np.maximum.at(peaks, first[inside] + step, np.array(period.peaks)[inside])
    for start, end, _ in faults:
        faulty[slice(*columns(start, end))] = True

    def band(start: int, stop: int) -> tuple[float, float]:
        return round(100 * start / _COLUMNS, 2), round(100 * (stop - start) / _COLUMNS, 2)

    def tick(time: int) -> tuple[float, str]:
        place = round(100 * (time - left) / (right - left), 2)
        return place, f"{time % _DAY_S // _HOUR_S:02}:{time // 60 % 60:02}"

    heights = np.rint(100 - 100 * peaks.clip(0, 1)).astype(int)
    changes = np.flatnonzero(np.diff(heights, prepend=100))
    path = "".join(f"H{100 * i / _COLUMNS:.2f}V{heights[i]}" for i in changes)
    step = next(step for step in _TICK_STEPS_S if (right - left) / step <= _MAX_TICKS)
    return Day(
        date(1970, 1, 1) + timedelta(days=day),
        camera,
        f"M0,100{path}H100V100Z",
        [band(*pair) for pair in true_ranges(peaks >= 0).tolist()],
        [band(*pair) for pair in true_ranges(faulty).tolist()],
        [(*band(*columns(start, end).tolist()), event) for start, end, event in events],
        [tick(time) for time in range(left, right, step)],
    )
