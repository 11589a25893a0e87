"""htsnet calibrate"""

from collections.abc import Sequence
from pathlib import Path

from htsnet_jax.commands.batch import score_all
from htsnet_jax.commands.datasets import open_inputs
from htsnet_jax.console import log
from htsnet_jax.errors import UserError
from htsnet_jax.run import Run, locked
from htsnet_jax.scoring.events import find_events, threshold_for
from htsnet_jax.scoring.scorer import Scorer

_SURE_ALARMS = 3
"""With fewer alarms than this to count, the rate on other footage may be several times as high."""


def calibrate(
    run: str | Path,
    inputs: Sequence[str | Path],
    false_alarms_per_hour: float,
    fps: float | None = None,
    frames_per_row: int | None = None,
) -> float:
    """Sets the run's threshold from normal footage that it has not seen, and gives it."""
    opened, rate = Run.open(run), false_alarms_per_hour
    if not rate > 0:
        raise UserError("--false-alarms-per-hour must be above 0.")
    before, sources = opened.threshold(), open_inputs(opened, inputs, fps, frames_per_row)
    digests = [source.digest() for source in sources]
    for source, digest in zip(sources, digests, strict=True):
        if digest in opened.origin.videos or digest in opened.origin.tests:
            use = "trained" if digest in opened.origin.videos else "tested"
            raise UserError(f"{run} is {use} on {source.path}. Calibrate on other normal footage.")
    with locked(opened.path):
        videos, _, failures = score_all(Scorer(opened), sources, before)
        if unfit := [*failures, *(video.video for video in videos if video.other_camera)]:
            raise UserError(f"The threshold is unchanged. Leave out {', '.join(unfit)}.")
        if not (hours := sum(video.seconds for video in videos) / 3600) >= 0:
            raise UserError("A rate per hour needs the frame rate of the features. Give --fps.")
        if (allowed := int(rate * hours + 1e-6)) < 1:
            raise UserError(
                f"{60 * hours:.1f} minutes of footage are too short to measure {rate:g} false "
                f"alarms an hour: that takes {60 / rate:.1f} minutes at the least, and better "
                f"{60 * _SURE_ALARMS / rate:.0f}. The threshold is unchanged."
            )
        if allowed < _SURE_ALARMS:
            log.warning(
                f"{60 * hours:.1f} minutes of footage are short for this rate, so the threshold is "
                f"rough. {60 * _SURE_ALARMS / rate:.0f} minutes would do."
            )
        least = opened.config.alarm.min_segments
        threshold = threshold_for(videos, allowed, least)
        opened.set_threshold(threshold, false_alarms_per_hour=rate, hours=hours, videos=digests)
    events = [event for video in videos for event in find_events(video, threshold, least)]
    share = sum(e.end_frame - e.start_frame + 1 for e in events) / sum(
        len(v.scores) for v in videos
    )
    log.info(
        f"The threshold was {before:.4f}. At the new one, these {60 * hours:.1f} minutes have "
        f"{len(events)} events, which fill {share:.1%} of the time."
    )
    return threshold
