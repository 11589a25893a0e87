"""Kills `predict` and `watch --out` at random moments, and compares the end with an unbroken run's.

python benchmarks/kills.py RUN TREE SCRATCH [KILLS]

TREE is a recorder's folder. Each command is killed with SIGKILL and started again until it ends by
itself. That is repeated until each has been killed half of KILLS times.
"""

import json
import random
import signal
import subprocess
import sys
import time
from itertools import count
from pathlib import Path

from htsnet_jax.csv_files import read_csv_rows

TABLES = ("scores.csv", "events.csv", "faults.csv")


def tables(out: Path) -> list[bytes | None]:
    return [(out / name).read_bytes() if (out / name).exists() else None for name in TABLES]


def main(run: str, tree: str, scratch: Path, kills: int) -> None:
    def start(command: str, out: Path) -> subprocess.Popen:
        """It waits until the command has opened its folder. An earlier kill tests nothing."""
        (lock := out / "videos/lock").unlink(missing_ok=True)
        arguments = sys.executable, "-m", "htsnet_jax", command, "--run", run, "--out", out, tree
        process = subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        while not lock.exists() and process.poll() is None:
            time.sleep(0.01)
        return process

    whole, rng = scratch / "whole", random.Random(0)
    process, began = start("predict", whole), time.monotonic()
    assert process.wait() == 0
    seconds, columns = time.monotonic() - began, ("video", "start_frame")
    events = {tuple(row.cells.values()) for row in read_csv_rows(whole / "events.csv", columns)}
    for command in ("predict", "watch"):
        killed = 0
        for attempt in count():
            out, told = scratch / f"{command}-{attempt}", []
            for _ in range(5):
                process = start(command, out)
                time.sleep(rng.uniform(0, 0.7 * seconds))
                killed += process.poll() is None
                process.kill()
                told += process.communicate()[0].splitlines()
            process = start(command, out)
            if command == "watch":
                time.sleep(1.5 * seconds + 5)
                process.send_signal(signal.SIGTERM)
            told += process.communicate()[0].splitlines()
            assert tables(out) == tables(whole), f"{out} differs"
            if command == "watch":
                ends = (line for line in map(json.loads, told) if line["type"] == "end")
                assert events <= {(line["video"], str(line["start_frame"])) for line in ends}
            if 2 * killed >= kills:
                break
        print(f"{command}: {killed} kills, and the same {len(events)} events each time", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:3], Path(sys.argv[3]), int(sys.argv[4]) if sys.argv[4:] else 50)
