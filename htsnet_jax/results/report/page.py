"""Writes report.html: one page that needs no network and no script."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from htsnet_jax.results.metrics import MEANINGS
from htsnet_jax.results.outcome import Outcome
from htsnet_jax.results.report import plots
from htsnet_jax.scoring.events import Event
from htsnet_jax.scoring.frames import FrameScores
from htsnet_jax.scoring.snapshots import MAX_SNAPSHOTS
from htsnet_jax.video.faults import MEANINGS as FAULT_MEANINGS

_OPEN_EVENTS, _OPEN_VIDEOS = 12, 12
_LISTED_FAULTS = 50


def ranked(events: Sequence[Event]) -> list[Event]:
    """The events that the page shows, strongest first."""
    return sorted(events, key=lambda event: -event.strength)[:MAX_SNAPSHOTS]


def clock(seconds: float) -> str:
    minutes, tenths = divmod(round(10 * seconds), 600)
    hours = f"{minutes // 60}:{minutes % 60:02}" if minutes >= 60 else minutes
    return f"{hours}:{tenths / 10:04.1f}"


def write_page(path: Path, outcome: Outcome, pictures: Mapping[Event, str]) -> None:
    videos, truths = outcome.videos, outcome.truths or {}
    scores = np.concatenate([video.scores for video in videos])
    # Another method's scores may have any range.
    shown = np.append(scores, [] if outcome.threshold is None else outcome.threshold)
    inside = shown.min() >= 0 and shown.max() <= 1
    limits = (0.0, 1.0) if inside else (float(shown.min()), float(shown.max() + 1e-9))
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
            "chart": plots.timeline(
                x, video.scores, truths.get(video.video), outcome.threshold, limits, video.faults
            ),
        }

    cards = sorted((card(*pair) for pair in enumerate(videos)), key=lambda card: -card["peak"])
    curves = None
    if outcome.metrics and outcome.metrics["auc"] is not None:
        curves = plots.curves(np.concatenate([truths[video.video] for video in videos]), scores)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("htsnet_jax.results.report", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["clock"] = clock
    page = environment.get_template("page.html").render(
        outcome=outcome,
        events=ranked(outcome.events or ()),
        flagged=len(counts),
        pictures=pictures,
        cards=cards,
        ids={card["name"]: card["id"] for card in cards},
        foreign=[card for card in cards if card["other_camera"]],
        faults=sorted(outcome.faults, key=lambda f: f.start_s - f.end_s)[:_LISTED_FAULTS],
        fault_meanings=FAULT_MEANINGS,
        limits=limits,
        curves=curves,
        meanings=MEANINGS,
        open_events=_OPEN_EVENTS,
        open_videos=_OPEN_VIDEOS,
    )
    path.write_text(page, encoding="utf-8")
