"""The work that `htsnet bench` times, on generated footage."""

import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

from htsnet_jax.config import CELL, Config, with_settings
from htsnet_jax.console import log
from htsnet_jax.datasets import demo
from htsnet_jax.results.score_files import write_scores
from htsnet_jax.scoring.model import Model
from htsnet_jax.scoring.videos import score_video
from htsnet_jax.throughput.timing import Rate, measure_rate
from htsnet_jax.training.data.training_set import TrainingSet, prepare
from htsnet_jax.training.fit import initial_state
from htsnet_jax.training.lengths import resolve_defaults
from htsnet_jax.training.phase import Setup
from htsnet_jax.training.plan import plan_phases
from htsnet_jax.training.sharding import Devices
from htsnet_jax.training.state import State
from htsnet_jax.training.synthetic.phase import SyntheticPhase, crop_sampler
from htsnet_jax.video.sources import NORMAL, Source

_FRAMES = 200
_TRAINING_FLOPS = 3
"""A training step takes this many times the FLOPs of a forward pass."""


def generate_footage(config: Config, folder: Path) -> TrainingSet:
    """The demo scene, stretched to the working height at 3:2."""
    size = config.footage.max_rows * 3 // 2, config.footage.max_rows
    clip = np.array([Image.fromarray(frame).resize(size) for frame in demo.render(0, _FRAMES)])
    demo.write_frames(folder / "walk", clip)
    source = Source("walk", folder / "walk", NORMAL, demo.FPS)
    return prepare([source], with_settings(config, {"machine.cache": str(folder)}))


def synthetic_phase(
    config: Config, data: TrainingSet, devices: Devices
) -> tuple[SyntheticPhase, State]:
    """The one-class phase, and an initial state for it."""
    setup = Setup(resolve_defaults(config, data), data, devices)
    phase = SyntheticPhase(setup, plan_phases(setup)[0].schedule)
    return phase, devices.replicate_state(initial_state(setup, phase.schedule))


def time_training(phase: SyntheticPhase, state: State, repeats: int) -> Rate:
    """Crops a second through the whole step, from sampling to the update. It donates the state."""
    with phase.start(state) as advance:
        began = time.perf_counter()
        state, _, count = jax.block_until_ready(advance(state, 0, sys.maxsize))
        first, done = time.perf_counter() - began, count

        def call() -> Any:
            nonlocal state, done
            stop = done + count
            while done < stop:
                state, losses, taken = advance(state, done, stop - done)
                done += taken
            return losses

        work = count * phase.setup.config.training.batch
        return replace(measure_rate(call, work, repeats), first_call_s=first)


def scoring_batch(data: TrainingSet) -> np.ndarray:
    video = data.videos[0]
    count = 48 if jax.default_backend() == "cpu" else 512
    starts = np.arange(count) % (len(video.valid) - video.span)
    return np.stack([video.read(start, start + video.span) for start in starts.tolist()])


def time_model(model: Model, data: TrainingSet, repeats: int) -> Rate:
    """Frames a second through the encoder and the head, with the segments already on the device."""
    segments, score = jnp.asarray(scoring_batch(data)), jax.jit(model.detector.score)
    work = len(segments) * _frames_per_segment(model.config)
    return measure_rate(lambda: score(model.variables, segments), work, repeats)


def time_file(model: Model, data: TrainingSet, folder: Path, repeats: int) -> Rate:
    """Frames a second from an H.264 file to CSV. Without PyAV, from a folder of frames."""
    source, model = data.videos[0].source, replace(model, backgrounds=data.backgrounds())
    try:
        source = Source("walk", demo.encode_frames(source, folder / "walk.mp4"))
    except ModuleNotFoundError:
        log.warning("PyAV is not installed, so scoring is timed from a folder of frames.")

    def call() -> None:
        write_scores(folder / "scores.csv", [score_video(model, source)[0]])

    return measure_rate(call, _FRAMES, repeats)


def time_matmul(precision: str, repeats: int) -> Rate:
    """FLOP/s of a large matrix product on one device."""
    side = 2048 if jax.default_backend() == "cpu" else 8192
    matrix, product = jnp.ones((side, side), precision), jax.jit(jnp.matmul)
    return measure_rate(lambda: product(matrix, matrix), 2 * side**3, repeats)


def flops_per_crop(model: Model, setup: Setup) -> float:
    """Of the encoder's matrix products, in training."""
    return _TRAINING_FLOPS * _flops_per_cell(model) * (crop_sampler(setup).side // CELL) ** 2


def flops_per_frame(model: Model) -> float:
    """Of the encoder's matrix products, in scoring."""
    height, width = model.detector.spec.size
    cells = (height // CELL) * (width // CELL)
    return _flops_per_cell(model) * cells / _frames_per_segment(model.config)


def _flops_per_cell(model: Model) -> int:
    layers = model.variables["params"]["encoder"].values()
    return 2 * sum(x["kernel"].size for x in layers if isinstance(x, dict) and "kernel" in x)


def _frames_per_segment(config: Config) -> float:
    return config.footage.segment_period_s * demo.FPS
