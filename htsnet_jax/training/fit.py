"""Trains a run to its end, from wherever it stands, and sets its threshold."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import numpy as np
from jaxtyping import Bool

from htsnet_jax.config import Config
from htsnet_jax.console import log
from htsnet_jax.data.holdout import hold_out
from htsnet_jax.data.sources import Source
from htsnet_jax.data.store import Stored, store_videos
from htsnet_jax.data.ticks import Size
from htsnet_jax.errors import UserError
from htsnet_jax.run import Run
from htsnet_jax.training.calibration import recentred, set_threshold
from htsnet_jax.training.kinds import deck
from htsnet_jax.training.loop import run_steps, to_items
from htsnet_jax.training.reel import Catalogue, catalogue, load_reel
from htsnet_jax.training.sharding import Devices
from htsnet_jax.training.step import State, initial_state, make_step

_MIN_SIDE = 16


@dataclass(frozen=True)
class Material:
    """The training videos, split by time into what is learned from and what sets the threshold."""

    videos: list[Stored]
    held: list[Bool[np.ndarray, " _ticks"]]
    catalogue: Catalogue
    seconds: float


def prepare(sources: Sequence[Source], config: Config, size: Size) -> Material:
    """Whatever can be wrong with the footage is found here, before a run folder is made."""
    if min(size) < _MIN_SIDE:
        raise UserError(
            f"The working frames are {size[1]}x{size[0]}, and a side must have {_MIN_SIDE} pixels. "
            "Widen footage.crop or raise footage.max_rows."
        )
    deck(config.training.mix)
    footage = config.footage
    videos = store_videos(sources, config, size)
    lengths = [len(video.sound) for video in videos]
    held = hold_out(lengths, config.alarm.holdout, footage.frames, footage.stride)
    usable = [video.sound & ~flags for video, flags in zip(videos, held, strict=True)]
    seconds = sum(int(flags.sum()) for flags in usable) * footage.gap_s
    return Material(videos, held, catalogue(videos, usable, footage.frames), seconds)


def fit(run: Run, material: Material) -> None:
    config, devices = run.config, Devices.all()
    assert config.steps
    start = jax.jit(lambda: initial_state(config), out_shardings=devices.replicated)
    with run.checkpoints() as checkpoints:
        if items := checkpoints.restore(to_items(jax.eval_shape(start)), devices.replicated):
            state = State(variables=items["variables"], **items["training"])
            log.info(f"Resuming at step {int(state.step)} of {config.steps}.")
        else:
            state = start()
        if int(state.step) < config.steps:
            step = make_step(config, devices)
            data = devices.replicate((load_reel(material.videos), material.catalogue))
            state = run_steps(run, checkpoints, state, lambda s: step(s, *data), config.steps)
        state = jax.device_get(state)
        held = list(zip(material.videos, material.held, strict=True))
        if int(state.step) == config.steps:
            variables = recentred(run, state.variables, held)
            state = state._replace(variables=variables, step=state.step + 1)
            checkpoints.save(int(state.step), to_items(devices.replicate(state)))
    set_threshold(run, state.variables, held)
