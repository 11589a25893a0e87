"""`htsnet train --from RUN`: makes a run that also knows more normal footage."""

import os
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from htsnet_jax.commands.inputs import DataArgument, open_dataset
from htsnet_jax.commands.trainer import about_training
from htsnet_jax.config import Config, deciding_settings
from htsnet_jax.datasets.layout import training_videos
from htsnet_jax.files import hash_json
from htsnet_jax.messages import UserError, log
from htsnet_jax.migrations import FORMAT
from htsnet_jax.runs.checkpoints import hash_weights
from htsnet_jax.runs.folder import RunFolder
from htsnet_jax.training.calibration import Threshold
from htsnet_jax.training.data.training_set import prepare_more
from htsnet_jax.training.feedback import add_footage
from htsnet_jax.video.camera import share_a_scene
from htsnet_jax.video.cameras import of_camera
from htsnet_jax.video.decode.containers import read_header
from htsnet_jax.video.input_spec import InputKind
from htsnet_jax.video.sources import Source, digest_of


def train_from(
    parent: RunFolder, data: DataArgument, config: Config, out: Path, camera: str | None
) -> None:
    """`parent` is not changed. A job that is stopped starts again, since this takes little time."""
    if parent.spec.kind is not InputKind.FRAMES:
        raise UserError(f"--from needs a run on frames, and {parent.path} takes features.")
    _refuse_other_settings(parent, config)
    began = time.monotonic()
    model, sources = parent.model(), _normal_videos(parent, data, config)
    sources = of_camera(sources, camera) if camera else sources
    digest = hash_json([hash_weights(model.variables), digest_of(sources)])
    if earlier := RunFolder.find(out):
        earlier.require_trained_on(digest)
        if earlier.finished:
            log.info(f"{out} has finished training already.")
            return
    log.info(f"Making {out} from {parent.path}. New normal videos: {len(sources)}.")
    model = replace(model, config=replace(parent.config, machine=config.machine))
    footage = prepare_more(sources, model.config, parent.spec)
    known = [b for b in (model.backgrounds, footage.backgrounds()) if b is not None]
    if not share_a_scene(known[0], known[-1]):
        raise UserError(
            f"No video in --data looks like the scene of {parent.path}, and another camera's "
            "footage would make the run miss events. If it is the same camera, add a video that "
            "looks like the earlier footage."
        )
    # A clip of ours stands for the videos that it was cut from, which can then test no more.
    videos = parent.trained_on.videos
    for source in sources:
        videos += source.digest(), *read_header(source).cut_from.split()
    trained_on = replace(parent.trained_on, train_digest=digest, videos=videos)
    variables = add_footage(model, footage)
    run = replace(parent, path=out, config=model.config, trained_on=trained_on, format=FORMAT)
    with run.locked():
        run.begin(np.concatenate(known), parent.split() if trained_on.fold else None, None)
        with run.recorder(began=began) as recorder:
            recorder.save(run.last_step, {"variables": variables})
        threshold = Threshold(model.threshold, parent.threshold_file.method(), parent.held_out())
        about = about_training(footage, sources) | {"from": {"name": parent.name} | parent.about()}
        run.finish(threshold, about)
    log.info(f"Trained {out}. Its alarm threshold is still {model.threshold:.3f}.")


def _refuse_other_settings(parent: RunFolder, config: Config) -> None:
    given, default, own = (
        deciding_settings(config),
        deciding_settings(Config()),
        deciding_settings(parent.config),
    )
    for name, value in given.items():
        if name != "fps" and value not in (default.get(name), own.get(name)):
            raise UserError(f"--from keeps the settings of {parent.path}. Leave out {name}.")


def _normal_videos(parent: RunFolder, data: DataArgument, config: Config) -> list[Source]:
    """The videos in a folder, or in its train/ if it has one."""
    if isinstance(data, str | os.PathLike):
        sources = [replace(s, fps=config.fps) for s in training_videos(Path(data), config.fps)]
    else:
        sources = open_dataset(data, config).train
    if not sources:
        raise UserError("--data holds no video. Put the clips of false alarms in it.")
    for source in sources:
        parent.spec.check_source(source)
        if source.anomalous:
            raise UserError(
                f"{source.path} is of the class {source.category}, but --from adds only normal "
                "footage. To learn a class, train a new run."
            )
    return sources
