"""`htsnet calibrate`: sets a run's threshold for a chosen rate of false alarms."""

import math
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import flax.linen as nn

from htsnet_jax.checks import PathArgument, PathArguments, Positive, as_list, checked
from htsnet_jax.commands.inputs import open_inputs
from htsnet_jax.commands.predict import add_videos
from htsnet_jax.messages import UserError, log, some_of
from htsnet_jax.results.archive import views
from htsnet_jax.results.archive.archive import Archive
from htsnet_jax.results.archive.folder import open_store
from htsnet_jax.results.outcome import Outcome
from htsnet_jax.runs.folder import RunFolder
from htsnet_jax.scoring.events import MIN_THRESHOLD, Event, threshold_for
from htsnet_jax.scoring.fragments import assemble, find_fragments
from htsnet_jax.scoring.frames import FrameScores
from htsnet_jax.scoring.stream import TrainedModel
from htsnet_jax.video.recorder import TimeOptions
from htsnet_jax.video.sources import Source

_NAMED = 20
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
        outcome, videos, events_at = _score_as_predict_does(model, sources)
        min_segments = model.config.alarm.min_segments
        if unfit := [*outcome.failures, *outcome.overview.foreign]:
            raise UserError(f"The threshold is unchanged. Leave out {some_of(unfit, _NAMED)}.")
        if faults := outcome.describe_faults():
            log.warning(f"{faults}. That time does not count.")
        hours = sum(video.seconds * _sound_share(video) for video in videos) / 3600
        own = threshold_for(videos, _allowed_alarms(rate, hours), lambda t: len(events_at(t)))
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
    events = events_at(threshold)
    in_alarm = sum(event.end_frame - event.start_frame + 1 for event in events)
    log.info(
        f"The threshold was {model.threshold:.4f}; --restore brings that back. With the new one, "
        f"these {60 * hours:.1f} minutes have {len(events)} event(s), which cover "
        f"{in_alarm / sum(len(video.scores) for video in videos):.1%} of the time."
    )
    return threshold


def _score_as_predict_does(
    model: TrainedModel, sources: list[Source]
) -> tuple[Outcome, list[FrameScores], Callable[[float], list[Event]]]:
    """Also gives the videos' scores, and a function from a threshold to their events."""
    with tempfile.TemporaryDirectory() as scratch, open_store(Path(scratch), model) as store:
        failures = add_videos(Archive(Path(scratch), store, TimeOptions()), sources)
        events, overview = views.findings(store)
        store.commit()
        videos = {video.video: video for video in views.stored_videos(store)}
        chains = views.chains_where(store, "frames")
    peaks = {name: video.scores.max() for name, video in videos.items()}

    def events_at(threshold: float) -> list[Event]:
        changed, found = replace(model, threshold=threshold), []
        for chain in chains:
            high = (entry for name, entry in chain.entries.items() if peaks[name] >= threshold)
            fragments = [f for e in high for f in find_fragments(changed, videos[e.name], e.place)]
            found += assemble(fragments, changed)
        return found

    outcome = Outcome(Path(), [], model.threshold, events, failures, given_overview=overview)
    return outcome, [*videos.values()], events_at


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
