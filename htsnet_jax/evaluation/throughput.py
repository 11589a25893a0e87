"""Times the train step and scoring, on generated footage."""

import resource
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

from htsnet_jax.config import Config, settle
from htsnet_jax.data import scene
from htsnet_jax.data.sources import NORMAL, Source
from htsnet_jax.model.detector import Detector
from htsnet_jax.training.feed import with_fixed_data
from htsnet_jax.training.fit import plan_phases
from htsnet_jax.training.material import Material, prepare
from htsnet_jax.training.reel import load_reel
from htsnet_jax.training.sharding import Devices
from htsnet_jax.training.state import initial_state
from htsnet_jax.training.step import EncoderStep, Tables

_REPEAT_S = 0.4
FRAMES = 200
_SCORED_SEGMENTS = 48


@dataclass(frozen=True)
class Rate:
    """Per second, over the repeats. The first call, which compiles, is apart from them."""

    median: float
    low: float
    high: float
    first_call_s: float


def measure_rate(call: Callable[[], Any], work: float, repeats: int) -> Rate:
    """`call` does `work` units and gives what to wait for. A repeat is about 0.4 s of calls."""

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


def footage(config: Config, folder: Path) -> Material:
    """The built-in scene, stretched to the working rows at 3:2."""
    size = config.footage.max_rows * 3 // 2, config.footage.max_rows
    clip = np.array([Image.fromarray(frame).resize(size) for frame in scene.render(0, FRAMES)])
    scene.write_frames(folder / "walk", clip)
    source = Source("walk", folder / "walk", NORMAL, scene.FPS)
    return prepare([source], replace(config, machine=replace(config.machine, cache=str(folder))))


def encoder_step(config: Config, material: Material, devices: Devices) -> tuple[EncoderStep, Any]:
    """The one-class step, and a state for it."""
    config = settle(config, material.seconds, features=False)
    detector, (phase,) = Detector(config), plan_phases(config, synthetic=True, weak=False)
    state = jax.jit(lambda: initial_state(detector, phase, 0), out_shardings=devices.replicated)()
    return EncoderStep(detector, devices, phase, material.videos[0].size), state


def time_training(config: Config, material: Material, devices: Devices, repeats: int) -> Rate:
    """Crops a second through the whole step, from sampling to the update."""
    step, state = encoder_step(config, material, devices)
    advance = with_fixed_data(step, Tables(material.catalogue, None), load_reel(material.videos))
    began = time.perf_counter()
    state, _, count = jax.block_until_ready(advance(state, 0, sys.maxsize))
    first = time.perf_counter() - began

    def call() -> Any:
        nonlocal state
        state, losses, _ = advance(state, 0, count)
        return losses

    return replace(measure_rate(call, count * config.training.batch, repeats), first_call_s=first)


def scoring_batch(material: Material) -> np.ndarray:
    video = material.videos[0]
    starts = np.arange(_SCORED_SEGMENTS) % (len(video.sound) - video.span)
    return np.stack([video.segment(start) for start in starts.tolist()])


def time_model(config: Config, material: Material, repeats: int) -> Rate:
    """Frames of 10 fps video a second through the encoder and the head, already on the device."""
    detector, segments = Detector(config), jnp.asarray(scoring_batch(material))
    variables, score = jax.jit(detector.init)(jax.random.key(0)), jax.jit(detector.score)
    jax.block_until_ready(variables)
    work = len(segments) * frames_per_segment(config)
    return measure_rate(lambda: score(variables, segments), work, repeats)


def frames_per_segment(config: Config) -> float:
    return config.footage.stride * config.footage.gap_s * scene.FPS


def encoder_flops(config: Config, cells: int) -> int:
    """Of the encoder's matrix products in a forward pass; training takes three times as many."""
    shapes = jax.eval_shape(Detector(config).init, jax.random.key(0))["params"]["encoder"]
    kernels = [
        layer["kernel"]
        for layer in shapes.values()
        if isinstance(layer, dict) and "kernel" in layer
    ]
    return 2 * cells * sum(kernel.size for kernel in kernels)


def time_matmul(precision: str, repeats: int) -> Rate:
    """FLOP/s of a large matrix product on one device."""
    side = 2048 if jax.default_backend() == "cpu" else 8192
    matrix, product = jnp.ones((side, side), precision), jax.jit(jnp.matmul)
    return measure_rate(lambda: product(matrix, matrix), 2 * side**3, repeats)


def peak_memory_mb() -> dict[str, float | None]:
    host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        2**20 if sys.platform == "darwin" else 2**10
    )
    device = (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
    return {"host": host, "device": None if device is None else device / 2**20}
