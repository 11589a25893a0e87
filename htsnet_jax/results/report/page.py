"""Writes report.html: one page that needs no network and no script."""

import base64
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import jinja2
import numpy as np

from htsnet_jax.results.metrics import MEANINGS, alarms_of
from htsnet_jax.results.outcome import Outcome
from htsnet_jax.results.report import charts
from htsnet_jax.results.report.charts import day_timelines
from htsnet_jax.results.report.clips import CLIPS, Clip
from htsnet_jax.scoring.events import Event
from htsnet_jax.scoring.frames import FrameScores
from htsnet_jax.video.clock import true_ranges
from htsnet_jax.video.faults import MEANINGS as FAULT_MEANINGS

_MAX_EVENTS, _OPEN_EVENTS = 1000, 24
_OPEN_VIDEOS = 12
_OPEN_DAYS = 7
_LISTED = 50


class Missed(NamedTuple):
    """A labelled range with no event."""

    video: str
    start_frame: int
    end_frame: int
    start_s: float
    end_s: float
    peak_score: float


def clock(seconds: float) -> str:
    minutes, tenths = divmod(round(10 * seconds), 600)
    hours = f"{minutes // 60}:{minutes % 60:02}" if minutes >= 60 else minutes
    return f"{hours}:{tenths / 10:04.1f}"


def when(period: Any) -> str:
    """The clock times of an event or a fault, or else its times in the video, or its frames."""
    if getattr(period, "start_time", ""):
        start, end = map(datetime.fromisoformat, (period.start_time, period.end_time))
        return f"{start:%a} {start.day} {start:%b %H:%M:%S} to {end:%H:%M:%S %Z}".strip()
    if not math.isnan(period.start_s):
        return f"{clock(period.start_s)} to {clock(period.end_s)}"
    return f"frames {period.start_frame} to {period.end_frame}"


def write_page(path: Path, outcome: Outcome, clips: Mapping[Event, Clip]) -> None:
    events = sorted(outcome.events or (), key=lambda event: -event.strength)[:_MAX_EVENTS]
    limits, cards = _video_cards(outcome)
    curves = None
    if outcome.truths and outcome.metrics and outcome.metrics["auc"] is not None:
        truth = np.concatenate([outcome.truths[video.video] for video in outcome.videos])
        curves = charts.curves(truth, np.concatenate([video.scores for video in outcome.videos]))
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("htsnet_jax.results.report", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["when"] = when
    page = environment.get_template("page.html").render(
        outcome=outcome,
        dates=_dates(outcome),
        events=events,
        ranks={event: rank for rank, event in enumerate(events, start=1)},
        flagged=len({event.video for event in outcome.events or ()}),
        pictures={event: _embedded(clips[event].picture) for event in events if event in clips},
        links={e: f"{CLIPS}/{quote(c.video.name)}" for e, c in clips.items() if c.video.exists()},
        cues=sorted({event.cue for event in events if event.cue}),
        strengths=_strength_steps(events),
        days=day_timelines(outcome.overview, outcome.events or ()),
        cards=cards,
        ids={card["name"]: card["id"] for card in cards},
        foreign=[*outcome.overview.foreign.items()],
        faults=sorted(outcome.faults, key=lambda f: f.start_s - f.end_s)[:_LISTED],
        missed=_missed(outcome),
        fault_meanings=FAULT_MEANINGS,
        limits=limits,
        curves=curves,
        meanings=MEANINGS,
        listed=_LISTED,
        open_days=_OPEN_DAYS,
        open_events=_OPEN_EVENTS,
        open_videos=_OPEN_VIDEOS,
    )
    path.write_text(page, encoding="utf-8")


def _embedded(picture: Path) -> str:
    return base64.b64encode(picture.read_bytes()).decode()


def _dates(outcome: Outcome) -> str:
    days = [
        (video.start + timedelta(seconds=seconds)).date()
        for video in outcome.overview.periods
        if video.start
        for seconds in (0, np.nan_to_num(video.end_s) * 0.99)
    ]
    ends = dict.fromkeys([min(days), max(days)] if days else [])
    return " to ".join(f"{day.day} {day:%B %Y}" for day in ends)


def _strength_steps(events: Sequence[Event]) -> list[float]:
    """Round strengths that leave about a half, a quarter and a tenth of the events."""
    strengths = [event.strength for event in events]
    steps = np.quantile(strengths, [0.5, 0.75, 0.9]) if events else np.zeros(0)
    rounded = {float(f"{step:.2g}") for step in steps}
    return sorted(step for step in rounded if min(strengths) < step <= max(strengths))


def _video_cards(outcome: Outcome) -> tuple[tuple[float, float], list[dict[str, Any]]]:
    """The range of the charts, and a chart for each video, highest score first."""
    videos, truths = outcome.overview.charted, outcome.truths or {}
    # Another method's scores may have any range.
    ends = [] if outcome.threshold is None else [outcome.threshold]
    if not outcome.run:
        ends += [pick(video.scores) for video in videos for pick in (np.min, np.max)]
    low, high = float(min(ends, default=0)), float(max(ends, default=1))
    limits = (0.0, 1.0) if outcome.run or 0 <= low <= high <= 1 else (low, high + 1e-9)
    counts = Counter(event.video for event in outcome.events or ())

    def card(number: int, video: FrameScores) -> dict[str, Any]:
        timed = not np.isnan(video.times).any()
        x = video.times if timed else np.arange(len(video.scores), dtype=float)
        return {
            "id": f"video-{number}",
            "name": video.video,
            "events": counts[video.video],
            "peak": float(video.scores.max()),
            "other_camera": video.other_camera,
            "ends": ("0:00", clock(x[-1])) if timed else ("frame 1", f"frame {len(x)}"),
            "chart": charts.timeline(
                x, video.scores, truths.get(video.video), outcome.threshold, limits, video.faults
            ),
        }

    return limits, [card(number, video) for number, video in enumerate(videos)]


def _missed(outcome: Outcome) -> list[Missed]:
    if outcome.truths is None or outcome.events is None:
        return []
    alarms = alarms_of(outcome.videos, outcome.events)
    return [
        Missed(v.video, a + 1, b, v.times[a], v.times[b - 1], float(v.scores[a:b].max()))
        for v in outcome.videos
        for a, b in true_ranges(outcome.truths[v.video]).tolist()
        if not alarms[v.video][a:b].any()
    ]
