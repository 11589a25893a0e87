"""Makes the folders that pin a stored format, with the release that wrote that format.

python tests/formats/pin.py tests/formats/N

Run it once, from a checkout of the released commit, and never change what it made. It uses only
the public interface, so that it works with any release.
"""

import json
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import av
import numpy as np
from tensorboardX import SummaryWriter

import htsnet_jax

SMALL = {
    "steps": 150,
    "encoder.width": 8,
    "encoder.blocks": 2,
    "encoder.top_cells": 4,
    "encoder.places": [2, 3, 2],
    "encoder.projection": 8,
    "graph.embedding": [4],
    "graph.hidden": 4,
    "training.batch": 16,
    "training.crop": 32,
    "training.learning_rate": 0.01,
}
WEAK = SMALL | {"weak.classifier_steps": 6, "weak.cleaner_steps": 4}
AS_PRINTED = WEAK | {"graph.reach": None, "graph.anchored": False, "frames_per_row": 2}
AS_PRINTED |= {"weak.cleaner_steps": 150, "weak.learning_rate": 0.01, "encoder.dropout": 0.1}
STOP_AT = 154
"""Half-way through the first classifier phase."""


def write_clip(path, seed, frames, intruder=None):
    """Two dark spots that walk, and one that runs or is wide in the middle third."""
    rng, (ys, xs) = np.random.default_rng(seed), np.mgrid[:48, :64]
    lanes, starts = rng.uniform(10, 38, 3), rng.uniform(0, 64, 3)
    speeds, widths = [0.8, -0.7, 3.0 if intruder == "fast" else 1.0], [3, 3, 3]
    widths[2] += 6 * (intruder == "wide")
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as file:
        stream = file.add_stream("ffv1", 10)
        stream.height, stream.width, stream.pix_fmt = 48, 64, "gray"
        for time in range(frames):
            picture = 150.0 + 12 * ((ys // 12 + xs // 16) % 2)
            for i in range(2 + bool(intruder and frames / 3 <= time < 2 * frames / 3)):
                x = (starts[i] + speeds[i] * time) % 64
                radius = np.hypot((ys - lanes[i]) / 6, (xs - x) / widths[i])
                picture -= (picture - 50) * (3 - 3 * radius).clip(0, 1)
            frame = av.VideoFrame.from_ndarray(picture.astype(np.uint8), "gray")
            file.mux(stream.encode(frame))
        file.mux(stream.encode())


def write_data(data):
    for name, normal in (("normal", "train"), ("classes", "train/normal")):
        for seed in (0, 1):
            write_clip(data / name / normal / f"walk{seed}.mkv", seed, 90)
        # More segments than one window of the graphs holds.
        write_clip(data / name / "test/long.mkv", 2, 330, "fast")
        (data / name / "labels.csv").write_text("video,start_frame,end_frame\nlong,111,220\n")
    for seed, kind in enumerate(("fast", "wide"), start=3):
        write_clip(data / f"classes/train/{kind}/{kind}.mkv", seed, 60, kind)
    rng = np.random.default_rng(0)
    short = {f"train/{kind}/{kind}{i}": 24 for kind in ("normal", "odd") for i in range(5)}
    for name, count in (short | {"test/long": 201}).items():
        rows = rng.normal(size=(count, 2, 12))
        rows[count // 3 : 2 * count // 3, :, :2] += 4 * ("normal" not in name)
        (data / "features" / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(data / "features" / name, rows.astype(np.float16))
    (data / "features/labels.csv").write_text("video,start_frame,end_frame\nlong,135,268\n")


def train_and_stop(config, data, out):
    add_scalar = SummaryWriter.add_scalar

    def interrupt(board, name, value, step):
        if step == STOP_AT:
            os.kill(os.getpid(), signal.SIGTERM)
        add_scalar(board, name, value, step)

    SummaryWriter.add_scalar = interrupt
    try:
        htsnet_jax.train(config, data, out)
    except SystemExit:
        SummaryWriter.add_scalar = add_scalar


def drop_paths(folder):
    """Removes the making machine's paths and name, and what no later release reads."""
    for path in [*folder.rglob("tensorboard"), *folder.glob("table/runs/*/")]:
        shutil.rmtree(path, ignore_errors=True)
    for path in [*folder.glob("table/*.p[nd][gf]"), *folder.rglob("report.html")]:
        path.unlink()
    for path in [*folder.rglob("run.json"), *folder.rglob("commit_success.txt")]:
        path.write_text(path.read_text().replace(f"{folder}/", ""))


def main(out):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        write_data(data := folder / "data")
        settings = {"one-class": SMALL, "weak": WEAK, "features": AS_PRINTED}
        for (name, given), part in zip(
            settings.items(), ("normal", "classes", "features"), strict=True
        ):
            htsnet_jax.train(htsnet_jax.load_config(None, given), data / part, folder / name)
        each_step = htsnet_jax.load_config(None, WEAK | {"machine.log_every": 1})
        train_and_stop(each_step, data / "classes", folder / "stopped")
        video = data / "normal/test/long.mkv"
        htsnet_jax.predict(folder / "one-class", [video], folder / "results", report=False)
        config = htsnet_jax.load_config(None, SMALL | {"table.seeds": 1})
        htsnet_jax.table(config, data / "normal", folder / "table")
        (folder / "settings.json").write_text(json.dumps(settings, indent=2) + "\n")
        drop_paths(folder)
        shutil.copytree(folder, out)


if __name__ == "__main__":
    main(sys.argv[1])
