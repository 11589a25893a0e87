"""htsnet bench"""

import itertools
import os
import platform
import tempfile
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from htsnet_jax.config import CELL, Config
from htsnet_jax.console import log
from htsnet_jax.data import scene
from htsnet_jax.data.camera import known_backgrounds
from htsnet_jax.data.sources import Source
from htsnet_jax.errors import UserError
from htsnet_jax.evaluation import throughput
from htsnet_jax.evaluation.record import versions
from htsnet_jax.files import write_json
from htsnet_jax.run import BACKGROUNDS, Origin, Run
from htsnet_jax.scoring.results import write_scores
from htsnet_jax.scoring.scorer import Scorer
from htsnet_jax.training.material import Material
from htsnet_jax.training.sampling import crop_side
from htsnet_jax.training.sharding import Devices


def bench(
    config: Config | None = None,
    out: str | Path | None = None,
    batches: Sequence[int] = (),
    precisions: Sequence[str] = (),
    devices: Sequence[int] = (),
    repeats: int = 5,
    trace: str | Path | None = None,
) -> dict[str, Any]:
    """The scene CNN's throughput by batch size, precision and device count. Needs no data."""
    config, local = config or Config(), jax.local_devices()
    if config.encoder.backbone or not config.training.synthesis:
        raise UserError("`htsnet bench` times one-class training, which this config turns off.")
    if max(devices, default=1) > len(local):
        raise UserError(f"--devices asks for {max(devices)}, but this machine has {len(local)}.")
    if out and Path(out).exists():
        raise UserError(f"{out} exists. Choose another --out, or remove it.")
    result: dict[str, Any] = {
        "device": local[0].device_kind,
        "processor": platform.machine(),
        "cores": os.cpu_count(),
        "versions": versions(),
        "rows": [],
    }
    with (
        tempfile.TemporaryDirectory() as scratch,
        _tracing(trace),
    ):
        material = throughput.footage(config, Path(scratch))
        for precision in precisions or [config.encoder.precision]:
            typed = replace(config, encoder=replace(config.encoder, precision=precision))
            sweep = itertools.product(batches or [config.training.batch], devices or [len(local)])
            result["rows"] += _rows(typed, material, Path(scratch), list(sweep), repeats)
    result["peak_memory_mb"] = throughput.peak_memory_mb()
    if out:
        write_json(Path(out), result)
    return result


def _tracing(folder: str | Path | None) -> AbstractContextManager[Any]:
    if folder is None:
        return nullcontext()
    # Python's own calls, nearly all from compiling, would make the trace too large to open.
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    return jax.profiler.trace(folder, profiler_options=options)


def _rows(
    config: Config, material: Material, folder: Path, sweep: list[tuple[int, int]], repeats: int
) -> list[dict[str, Any]]:
    precision, size = config.encoder.precision, material.videos[0].size
    matmul = throughput.time_matmul(precision, repeats)

    def row(
        what: str, unit: str, rate: throughput.Rate, flops: float, count: int = 1, **more: Any
    ) -> dict[str, Any]:
        log.info(f"Timed: {what}, {precision}.")
        share = rate.median * flops / (count * matmul.median)
        named = {"what": what, "precision": precision, "devices": count, "unit": unit, **more}
        return named | asdict(rate) | {"share_of_matmul": share}

    rows = [row("matrix product", "FLOP/s", matmul, 1)]
    per_crop = 3 * throughput.encoder_flops(config, (crop_side(config, size) // CELL) ** 2)
    for batch, count in sweep:
        sized = replace(config, training=replace(config.training, batch=batch))
        rate = throughput.time_training(
            sized, material, Devices.all(jax.local_devices()[:count]), repeats
        )
        rows.append(row("train", "segments/s", rate, per_crop, count, batch=batch))
    cells = (size[0] // CELL) * (size[1] // CELL)
    per_frame = throughput.encoder_flops(config, cells) / throughput.frames_per_segment(config)
    return [
        *rows,
        row(
            "score, model", "frames/s", throughput.time_model(config, material, repeats), per_frame
        ),
        row(
            "score, file to CSV",
            "frames/s",
            _time_file(config, material, folder, repeats),
            per_frame,
        ),
    ]


def _time_file(config: Config, material: Material, folder: Path, repeats: int) -> throughput.Rate:
    """From an H.264 file; or from a folder of frames, on a machine without PyAV."""
    np.save(folder / BACKGROUNDS, known_backgrounds(material.videos))
    run = Run(folder, config, Origin(size=material.size))
    scorer = Scorer(run, jax.jit(run.detector.init)(jax.random.key(0)))
    source = material.videos[0].source
    try:
        source = Source("walk", scene.encode_frames(source, folder / "walk.mp4"))
    except ModuleNotFoundError:
        log.warning("PyAV is not installed, so scoring is timed from a folder of frames.")

    def call() -> None:
        write_scores(folder / "scores.csv", [scorer.score(source, 1.0)[0]])

    return throughput.measure_rate(call, throughput.FRAMES, repeats)
