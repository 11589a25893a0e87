"""`htsnet bench`: measures the speed of training and scoring on this machine."""

import itertools
import platform
import tempfile
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

import jax

from htsnet_jax.checks import PathArgument, Positive, checked, require
from htsnet_jax.config import Config, with_settings
from htsnet_jax.files import write_json
from htsnet_jax.messages import UserError, log
from htsnet_jax.system import usable_cores, versions
from htsnet_jax.throughput import workloads
from htsnet_jax.throughput.workloads import Rate, peak_memory_mb
from htsnet_jax.training.data.training_set import TrainingSet
from htsnet_jax.training.sharding import Devices


@checked
def bench(
    config: Config | None = None,
    out: PathArgument | None = None,
    batches: Iterable[int] = (),
    precisions: Iterable[str] = (),
    devices: Iterable[int] = (),
    repeats: Positive[int] = 5,
    trace: PathArgument | None = None,
) -> dict[str, Any]:
    """Measures throughput for each batch size, precision and device count. It needs no data."""
    config, local = config or Config(), jax.local_devices()
    if config.encoder.backbone or not config.training.synthesis:
        raise UserError("`htsnet bench` times one-class training, which this config turns off.")
    # The patches need a download, and their cost depends on what happens in the footage.
    config = with_settings(config, {"patches.backbone": None})
    for count in devices:
        require(
            "--devices", count, 0 < count <= len(local), f"from 1 to this machine's {len(local)}"
        )
    if out and Path(out).exists():
        raise UserError(f"{out} exists. Choose another --out, or remove it.")
    result: dict[str, Any] = {
        "device": local[0].device_kind,
        "processor": platform.machine(),
        "cores": usable_cores(),
        "versions": versions(),
        "rows": [],
    }
    with tempfile.TemporaryDirectory() as scratch, _tracing(trace):
        data = workloads.generate_footage(config, Path(scratch))
        for precision in precisions or [config.encoder.precision]:
            typed = with_settings(config, {"encoder.precision": precision})
            sweep = itertools.product(batches or [config.training.batch], devices or [len(local)])
            result["rows"] += _rows(typed, data, Path(scratch), list(sweep), repeats)
    result["peak_memory_mb"] = peak_memory_mb()
    if out:
        write_json(Path(out), result)
    return result


def _tracing(folder: PathArgument | None) -> AbstractContextManager[Any]:
    if folder is None:
        return nullcontext()
    # Python's own calls, nearly all from compiling, would make the trace too large to open.
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    return jax.profiler.trace(Path(folder), profiler_options=options)


def _rows(
    config: Config, data: TrainingSet, folder: Path, sweep: list[tuple[int, int]], repeats: int
) -> list[dict[str, Any]]:
    precision = config.encoder.precision
    matmul = workloads.time_matmul(precision, repeats)

    def row(
        what: str, unit: str, rate: Rate, flops: float, count: int = 1, **more: Any
    ) -> dict[str, Any]:
        log.info(f"Timed: {what}, {precision}.")
        share = rate.median * flops / (count * matmul.median)
        named = {"what": what, "precision": precision, "devices": count, "unit": unit, **more}
        return named | asdict(rate) | {"share_of_matmul": share}

    rows = [row("matrix product", "FLOP/s", matmul, 1)]
    for batch, count in sweep:
        sized, devices = {"training.batch": batch}, Devices.all(jax.local_devices()[:count])
        plan = workloads.plan_for(with_settings(config, sized), data, devices)
        phase, state = plan.phases[0], plan.initial_state()
        model = phase.setup.model(state.variables)
        rate = workloads.time_training(phase, state, repeats)
        flops = workloads.flops_per_crop(model, phase.setup)
        rows.append(row("train", "segments/s", rate, flops, count, batch=batch))
    flops = workloads.flops_per_frame(model)
    rows.append(row("score, model", "frames/s", workloads.time_model(model, data, repeats), flops))
    from_file = workloads.time_file(model, data, folder, repeats)
    return [*rows, row("score, file to CSV", "frames/s", from_file, flops)]
