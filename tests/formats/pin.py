"""Makes the folders that pin a stored format, with the release that wrote that format.

python -m tests.formats.pin /srv/example && mv /srv/example tests/formats/N

Run it once, with the released commit installed, and never change what it made. The folders store
the path at which they were made, so choose one that says nothing about your machine.
"""

import json
import os
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path

import htsnet_jax
from htsnet_jax import load_config
from tests.formats.backbone import write_backbone
from tests.formats.footage import RECORDER, write_data

SMALL = {
    "steps": 200,
    "encoder.width": 8,
    "encoder.blocks": 2,
    "encoder.top_cells": 4,
    "encoder.places": [2, 3, 2],
    "encoder.projection": 8,
    "appearance.steps": 200,
    "appearance.memory": 8,
    "appearance.width": 8,
    "appearance.batch": 4,
    "appearance.max_rows": 16,
    "appearance.learning_rate": 0.01,
    "appearance.margin": 7,
    "appearance.accept_after_s": 24,
    "graph.embedding": [4],
    "graph.hidden": 4,
    "training.batch": 16,
    "training.crop": 32,
    "training.learning_rate": 0.01,
}
WEAK = SMALL | {"weak.classifier_steps": 6, "weak.cleaner_steps": 4}
FEATURES = SMALL | {"novelty.memory": 8, "novelty.width": 8, "encoder.dropout": 0.1}
BACKBONE = {"encoder.backbone": "weights", "weak.top_share": 0.5, "training.learning_rate": 0.002}
RUNS = {
    "one-class": ("normal", {}),
    "weak": ("classes", WEAK),
    "features": ("features", FEATURES | {"frames_per_row": 2}),
    "backbone": ("classes", FEATURES | BACKBONE),
}
"""Each run's data and settings."""
STOP_AT = 301
"""Half-way through the appearance phase."""


def train_and_stop():
    def interrupt(step, _scalars):
        if step == STOP_AT:
            os.kill(os.getpid(), signal.SIGTERM)

    with suppress(SystemExit):
        htsnet_jax.train(load_config(None, WEAK), "data/classes", "stopped", callback=interrupt)


def predict_two_nights():
    """`results` has the first night. `second-night` has the tables after the last file is added."""
    *first, last = sorted(Path("data", RECORDER).iterdir())
    htsnet_jax.predict("weak", first, "results", report=False)
    shutil.copytree("results", "second-night")
    htsnet_jax.predict("weak", [last], "second-night", report=False)
    shutil.rmtree("second-night/videos")


def drop_what_no_release_reads():
    folder = Path()
    for path in [*folder.rglob("tensorboard"), *folder.rglob("clips"), Path("weights")]:
        shutil.rmtree(path)
    for checkpoints in list(folder.rglob("checkpoints")):
        *earlier, _last = sorted(checkpoints.iterdir(), key=lambda path: int(path.name))
        for path in earlier:
            shutil.rmtree(path)
    for path in [*folder.glob("table/*.p[nd][gf]"), *folder.rglob("report.html")]:
        path.unlink()
    Path("backbone/backbone.safetensors").unlink()


def main(out):
    Path(out).mkdir(parents=True)
    os.chdir(out)
    write_data(Path("data"))
    write_backbone(Path("weights/model.safetensors"))
    for name, (data, settings) in RUNS.items():
        htsnet_jax.train(load_config(None, settings), f"data/{data}", name)
    htsnet_jax.train(None, "data/false-alarms", "taught", from_run="one-class")
    htsnet_jax.evaluate("taught")
    train_and_stop()
    predict_two_nights()
    htsnet_jax.table(load_config(None, WEAK | {"table.seeds": 1}), "data/classes", "table")
    settings = {name: settings for name, (_, settings) in RUNS.items()}
    Path("settings.json").write_text(json.dumps(settings, indent=2) + "\n")
    drop_what_no_release_reads()


if __name__ == "__main__":
    main(sys.argv[1])
