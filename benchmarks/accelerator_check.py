"""Checks and times this machine's GPU or TPU. It needs no data and no PyAV.

python benchmarks/accelerator_check.py [OUT.json]

It trains on the generated scene in both precisions, compares scores with the CPU's, and runs
`htsnet bench` and, if torch is installed, the PyTorch twin. On a CPU it does so with a tiny model.
Each part has its own process, since only one process at a time can hold a TPU.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

MIN_AUC, MAX_DIFFERENCE = 0.95, 1e-3
AUCS = "auc_float32", "auc_bfloat16"
STEPS = "--config", "offline", "--steps", 1000, "--appearance.steps", 500


def python(*arguments: Any, **variables: str) -> str:
    """Gives the standard output."""
    command, environment = [sys.executable, *map(str, arguments)], os.environ | variables
    print("python", *command[1:], file=sys.stderr, flush=True)
    return subprocess.run(
        command, env=environment, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def check(folder: Path) -> Iterator[tuple[str, Any]]:
    """Runs the parts in turn, and gives each one's name and result."""
    backend = python("-c", "import jax; print(jax.default_backend())").strip()
    platform = "cuda" if backend == "gpu" else backend
    config = ("--config", "tiny") if backend == "cpu" else ()
    size = config or STEPS
    # The second run also checks footage that is streamed from disk.
    for precision, more in (("float32", ()), ("bfloat16", ("--machine.memory_mb", 1))):
        run = folder / precision
        options = "--out", run, "--encoder.precision", precision, *size, *more
        python("-m", "htsnet_jax", "train", *options, JAX_PLATFORMS=platform)
        yield f"auc_{precision}", json.loads((run / "eval/metrics.json").read_text())["auc"]

    run, cpu = folder / "float32", folder / "cpu"
    python("-m", "htsnet_jax", "eval", "--run", run, "--out", cpu, JAX_PLATFORMS="cpu")
    own, expected = (
        np.loadtxt(out / "scores.csv", delimiter=",", skiprows=1, usecols=(3, 4))
        for out in (run / "eval", cpu)
    )
    yield "difference_from_cpu", float(abs(own - expected).max())

    options = "--precisions", "float32", "bfloat16", "--out", folder / "bench.json"
    python("-m", "htsnet_jax", "bench", *options, *config)
    yield "bench", json.loads((folder / "bench.json").read_text())

    if find_spec("torch") and backend != "tpu":
        lines = python(Path(__file__).with_name("torch_twin.py"), *config[1:]).splitlines()
        yield "twin", json.loads(lines[-1]) | {"tried": lines[1:-1]}


def table(result: dict[str, Any]) -> str:
    bench = result["bench"]
    rows: dict[str, list[str]] = {
        f"{bench['device']}, jax {bench['versions']['jax']}": ["float32", "bfloat16"],
        "---": ["--:"] * 2,
        "AUC on the generated scene": [f"{result[name]:.4f}" for name in AUCS],
        "Largest difference from the CPU's scores": [f"{result['difference_from_cpu']:.1e}", ""],
    }
    for row in bench["rows"]:
        rate = f"{row['median']:,.0f}" if row["median"] < 1e9 else f"{row['median']:.2e}"
        name = f"{row['what'][0].upper()}{row['what'][1:]}, {row['unit']}"
        rows.setdefault(name, []).append(rate)
    for what in ("train", "score") if "twin" in result else ():
        ratio = result["twin"][what]["ratio"]
        rows[f"{what.capitalize()}, over the fastest PyTorch twin"] = [f"{ratio:.2f}", ""]
    return "\n".join(f"| {' | '.join([name, *cells])} |" for name, cells in rows.items())


def main(out: str = "accelerator-check.json") -> None:
    result: dict[str, Any] = {"seconds": {}}

    def save() -> None:
        Path(out).write_text(json.dumps(result, indent=2) + "\n")

    with tempfile.TemporaryDirectory() as scratch:
        began = time.monotonic()
        # Each part is saved at once, so that a job that runs out of time keeps the earlier ones.
        for name, found in check(Path(scratch)):
            result[name] = found
            result["seconds"][name] = time.monotonic() - began
            began = time.monotonic()
            save()
    learnt = all(result[name] >= MIN_AUC for name in AUCS)
    result["passed"] = learnt and result["difference_from_cpu"] <= MAX_DIFFERENCE
    save()
    print(table(result))
    print(f"\nIt took {sum(result['seconds'].values()):.0f} s. {out} has the details.")
    if not result["passed"]:
        sys.exit(f"Failed: an AUC is below {MIN_AUC}, or scores differ by over {MAX_DIFFERENCE}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
