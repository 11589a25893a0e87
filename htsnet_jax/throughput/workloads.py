"""The work that `htsnet bench` times, on generated footage."""

import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

from htsnet_jax.config import CELL, Config, with_settings
from htsnet_jax.datasets import demo
from htsnet_jax.messages import log
from htsnet_jax.results.report.h264 import h264_writer
from htsnet_jax.results.score_files import write_scores
from htsnet_jax.scoring.stream import TrainedModel
from htsnet_jax.scoring.tracker import score_video
from htsnet_jax.system import peak_memory
from htsnet_jax.training.data.training_set import TrainingSet, prepare
from htsnet_jax.training.fit import Plan
from htsnet_jax.training.phase import Phase, Setup, resolve_defaults
from htsnet_jax.training.sharding import Devices
from htsnet_jax.training.state import State
from htsnet_jax.training.synthetic.phase import crop_batches
from htsnet_jax.video.decode import read_frames
from htsnet_jax.video.sources import NORMAL, Source

_REPEAT_S = 0.4
_FRAMES = 200
_TRAINING_FLOPS = 3
"""A training step takes this many times the FLOPs of a forward pass."""


@dataclass(frozen=True)
class Rate:
    """Work per second over the repeats. The first call compiles, so it is reported separately."""

    median: float
    low: float
    high: float
    first_call_s: float


def measure_rate(call: Callable[[], Any], work: float, repeats: int) -> Rate:
    """Times `call`, which does `work` units and returns the arrays to wait for."""

    def seconds(calls: int) -> float:
        began = time.perf_counter()
        for _ in range(calls):
            result = call()
        jax.block_until_ready(result)
        return time.perf_counter() - began

    first = seconds(1)
    calls = max(1, round(_REPEAT_S / seconds(1)))
    rates = [work * calls / seconds(calls) for _ in range(repeats)]
    return Rate(statistics.median(rates), min(rates), max(rates), first)


def peak_memory_mb() -> dict[str, float | None]:
    device = (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
    return {"host": peak_memory() / 2**20, "device": None if device is None else device / 2**20}


def generate_footage(config: Config, folder: Path) -> TrainingSet:
    """The demo scene, stretched to the working height at 3:2."""
    size = config.footage.max_rows * 3 // 2, config.footage.max_rows
    clip = np.array([Image.fromarray(frame).resize(size) for frame in demo.render(0, _FRAMES)])
    demo.write_frames(folder / "walk", clip)
    source = Source("walk", folder / "walk", NORMAL, demo.FPS)
    return prepare([source], with_settings(config, {"machine.cache": str(folder)}))


def plan_for(config: Config, data: TrainingSet, devices: Devices) -> Plan:
    return Plan(Setup(resolve_defaults(config, data), data, devices))


def time_training(phase: Phase, state: State, repeats: int) -> Rate:
    """Crops a second through the whole step, from sampling to the update. It donates the state."""
    state, feed = phase.begin(state)
    advance, done = feed.driver(phase.train_step), 0

    def call() -> Any:
        nonlocal state, done
        stop = done + feed.steps_at_once
        while done < stop:
            state, losses, taken = advance(state, done, stop - done)
            done += taken
        return losses

    return measure_rate(call, feed.steps_at_once * phase.setup.config.training.batch, repeats)


def scoring_batch(data: TrainingSet) -> np.ndarray:
    video = data.videos[0]
    count = 48 if jax.default_backend() == "cpu" else 512
    starts = np.arange(count) % (len(video.valid) - video.span)
    return np.stack([video.read(start, start + video.span) for start in starts.tolist()])


def time_model(model: TrainedModel, data: TrainingSet, repeats: int) -> Rate:
    """Frames a second through the encoder and the head, with the segments already on the device."""
    segments, score = jnp.asarray(scoring_batch(data)), jax.jit(model.detector.score)
    work = len(segments) * _frames_per_segment(model.config)
    return measure_rate(lambda: score(model.variables, segments), work, repeats)


def time_file(model: TrainedModel, data: TrainingSet, folder: Path, repeats: int) -> Rate:
    """Frames a second from an H.264 file to CSV. Without PyAV, from a folder of frames."""
    source, model = data.videos[0].source, replace(model, backgrounds=data.backgrounds())
    try:
        with h264_writer(folder / "walk.mp4", crf=23) as write:
            for frame in read_frames(source):
                assert frame.picture
                write(frame.picture.pixels(colour=True), frame.time_s)
        source = Source("walk", folder / "walk.mp4")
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


def flops_per_crop(model: TrainedModel, setup: Setup) -> float:
    """Of the encoder's matrix products, in training."""
    (sampler,) = crop_batches(setup).samplers
    return _TRAINING_FLOPS * _flops_per_cell(model) * math.prod(sampler.size) / CELL**2


def flops_per_frame(model: TrainedModel) -> float:
    """Of the encoder's matrix products, in scoring."""
    height, width = model.detector.spec.size
    cells = (height // CELL) * (width // CELL)
    return _flops_per_cell(model) * cells / _frames_per_segment(model.config)


def _flops_per_cell(model: TrainedModel) -> int:
    layers = model.variables["params"]["encoder"].values()
    return 2 * sum(x["kernel"].size for x in layers if isinstance(x, dict) and "kernel" in x)


def _frames_per_segment(config: Config) -> float:
    return config.footage.segment_period_s * demo.FPS
