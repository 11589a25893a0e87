"""What the commands print."""

import logging
from typing import TYPE_CHECKING

from htsnet_jax.console import console, log

if TYPE_CHECKING:
    from htsnet_jax.commands.outcome import Outcome

_MEANINGS = {
    "auc": "all frames pooled",
    "auc_encoder_only": "the CNN without the graphs",
    "auc_anomalous_videos": "only the videos that hold an anomaly",
    "auc_video_oracle": "what knowing each video's label alone would score",
    "ap": "average precision",
    "eer": "equal error rate",
    "false_alarm_rate": "normal frames inside an event",
    "ranges_hit": "labelled ranges that an event touches",
    "pattern_accuracy": "anomalous videos whose class is named rightly",
}


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        label, style = {
            logging.WARNING: ("Warning: ", "yellow"),
            logging.ERROR: ("Error: ", "red"),
        }.get(record.levelno, ("", None))
        console.print(label + record.getMessage(), style=style)


def show_log() -> None:
    log.setLevel(logging.INFO)
    log.handlers, log.propagate = [_Handler()], False


def summarise(outcome: "Outcome") -> None:
    frames = sum(len(video.scores) for video in outcome.videos)
    events = "" if outcome.events is None else f", events: {len(outcome.events)}"
    print(f"Videos: {len(outcome.videos)}, frames: {frames}{events}")
    for name, meaning in _MEANINGS.items():
        if outcome.metrics and outcome.metrics[name] is not None:
            print(f"  {name:<22}{outcome.metrics[name]:.4f}  {meaning}")
    if outcome.demonstration:
        print("These scores are a demonstration: they come from the built-in generated scene.")
    if outcome.failures:
        print(f"Not scored: {', '.join(outcome.failures)}")
    print(f"Results are in {outcome.out}")
