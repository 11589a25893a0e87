"""Memory and step rate on data larger than the budget. For Linux.

python benchmarks/large_data.py SCRATCH PED1    ten times Ped1's training clips, streamed
python benchmarks/large_data.py SCRATCH         one feature file of growing length
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np

BUDGET_MB, COPIES = 1024, 10


def train(data: Path, *options: object) -> str:
    paths = ["--data", data, "--out", f"{data}-run", "--machine.cache", data.parent / "cache"]
    command = [sys.executable, "-m", "htsnet_jax", "train", *map(str, [*paths, *options])]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert process.stdout
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, output
    rates = "".join(f", {rate}" for rate in re.findall(r"[\d.]+ steps/s", output)[-1:])
    return f"peak {usage.ru_maxrss / 1024:,.0f} MiB{rates}"


def footage(scratch: Path, ped1: Path) -> None:
    for copies in (1, COPIES):
        (folder := scratch / f"times{copies}" / "train").mkdir(parents=True)
        for clip in (ped1 / "train").iterdir():
            for i in range(copies):
                # An MP4 box of padding makes each copy a video of its own to the cache.
                padding = (8 + i).to_bytes(4) + b"free" + bytes(i)
                (folder / f"{i}-{clip.name}").write_bytes(clip.read_bytes() + padding)
        print(
            f"{copies} x Ped1:",
            train(
                folder.parent,
                "--steps",
                2500,
                "--machine.log_every",
                250,
                "--machine.memory_mb",
                BUDGET_MB,
                "--training.max_footage_mb",
                "null",
                "--appearance.enabled",
                "false",
            ),
        )


def features(scratch: Path) -> None:
    rng = np.random.default_rng(0)
    for rows in (15_000, 30_000, 60_000):
        data = scratch / f"rows{rows}"
        for name, length in (("train/normal/a", 500), ("train/odd/b", rows), ("test/c", rows)):
            (data / name).parent.mkdir(parents=True)
            np.save(data / name, rng.standard_normal((length, 512), np.float32))
        (data / "labels.csv").write_text("video,start_frame,end_frame\nc,1,100\n")
        print(f"{rows:,} rows:", train(data, "--frames_per_row", 1, "--weak.rounds", 1))


if __name__ == "__main__":
    paths = [Path(argument) for argument in sys.argv[1:]]
    footage(paths[0], paths[1]) if paths[1:] else features(paths[0])
