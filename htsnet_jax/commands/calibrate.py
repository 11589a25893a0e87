"""`htsnet calibrate`: sets a run's threshold for a chosen rate of false alarms."""

import math

import flax.linen as nn

from htsnet_jax.checks import PathArgument, PathArguments, Positive, as_list, checked
from htsnet_jax.commands.evaluation import Evaluation
from htsnet_jax.commands.inputs import open_inputs
from htsnet_jax.messages import UserError, log
from htsnet_jax.runs.folder import RunFolder
from htsnet_jax.scoring.events import MIN_THRESHOLD, find_events, threshold_for
from htsnet_jax.scoring.frames import FrameScores

_ENOUGH_ALARMS = 3
"""With fewer alarms than this to count, the rate on other footage may be several times as high."""


@checked
def calibrate(
    run: PathArgument,
    inputs: PathArguments = (),
    false_alarms_per_hour: Positive[float | None] = None,
    fps: Positive[float | None] = None,
    frames_per_row: Positive[int | None] = None,
    restore: bool = False,
    encoder: nn.Module | None = None,
) -> float:
    """Sets the run's threshold from normal footage that it has not seen, and returns it.

    The footage that training held out must stay within the rate too, so that a quiet hour cannot
    set it too low. With `restore`, and nothing else, the last calibration is undone.
    """
    if restore and not as_list(inputs) and false_alarms_per_hour is None:
        return _restore(RunFolder.settings_of(run))
    if restore or false_alarms_per_hour is None:
        raise UserError("Give either --false-alarms-per-hour and footage, or --restore alone.")
    folder, rate = RunFolder.open(run, encoder), float(false_alarms_per_hour)
    model, sources = folder.model(), open_inputs(folder, inputs, fps, frames_per_row)
    for source in sources:
        for use, used in (
            ("trained", folder.trained_on.videos),
            ("tested", folder.tested_on.tests),
        ):
            if source.digest() in used:
                raise UserError(f"{run} is {use} on {source.path}. Give other normal footage.")
    with folder.locked():
        outcome = Evaluation(model, sources).score()
        videos, min_segments = outcome.videos, model.config.alarm.min_segments
        if unfit := [*outcome.failures, *(video.video for video in videos if video.other_camera)]:
            raise UserError(f"The threshold is unchanged. Leave out {', '.join(unfit)}.")
        if faults := outcome.describe_faults():
            log.warning(f"{faults}. That time does not count.")
        hours = sum(video.seconds * _sound_share(video) for video in videos) / 3600
        own = threshold_for(videos, _allowed_alarms(rate, hours), min_segments)
        least = min(MIN_THRESHOLD, model.threshold)
        if held_out := folder.held_out():
            segments = sum(len(video.centres) for video in videos if video.centres is not None)
            held_hours = (
                sum(video.seconds for video in videos) / 3600 * held_out.segments / segments
            )
            least = held_out.threshold(int(rate * held_hours), min_segments)
        if (threshold := max(own, least)) > own:
            log.info("This footage is calmer than the training footage, which sets the threshold.")
        digests = [source.digest() for source in sources]
        folder.threshold_file.write(
            threshold, false_alarms_per_hour=rate, hours=hours, videos=digests
        )
    events = [event for video in videos for event in find_events(video, threshold, min_segments)]
    in_alarm = sum(event.end_frame - event.start_frame + 1 for event in events)
    log.info(
        f"The threshold was {model.threshold:.4f}; --restore brings that back. With the new one, "
        f"these {60 * hours:.1f} minutes have {len(events)} event(s), which cover "
        f"{in_alarm / sum(len(video.scores) for video in videos):.1%} of the time."
    )
    return threshold


def _sound_share(video: FrameScores) -> float:
    return 1 - sum(fault.frames for fault in video.faults) / len(video.scores)


def _restore(folder: RunFolder) -> float:
    with folder.locked():
        folder.threshold_file.restore()
    return folder.threshold()


def _allowed_alarms(rate: float, hours: float) -> int:
    if math.isnan(hours):
        raise UserError("A rate per hour needs the frame rate of the features. Give --fps.")
    given, better = f"{60 * hours:.1f} minutes of footage", f"{60 * _ENOUGH_ALARMS / rate:.0f}"
    if (allowed := int(rate * hours + 1e-6)) < 1:
        raise UserError(
            f"{given} are too short. At {rate:g} false alarms an hour, give at least "
            f"{60 / rate:.1f} minutes, and preferably {better}. The threshold is unchanged."
        )
    if allowed < _ENOUGH_ALARMS:
        log.warning(f"{given} give only a rough threshold. For this rate, give {better} minutes.")
    return allowed
