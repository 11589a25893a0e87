"""What video-level labels add on generated scenes: a demonstration, not a result on real footage.

python benchmarks/weak_scene.py runs/weak-scene [vest|kinds]
"""

import logging
import sys
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

import htsnet_jax
from htsnet_jax.csv_files import read_csv_rows
from htsnet_jax.datasets.demo import FPS, write_scene
from htsnet_jax.datasets.labels.read import read_labels

CONFIG = htsnet_jax.Config(fps=FPS)


def metric(data: Path, run: Path, name: str) -> float:
    outcome = htsnet_jax.train(CONFIG, data, run)
    assert outcome and outcome.metrics
    return outcome.metrics[name]


def vest(out: Path) -> None:
    """An anomaly unlike the synthetic ones. Both data sets have the same normal and test clips."""
    for name, labelled in (("weak", ["vest"] * 30), ("one-class", [])):
        if not (data := out / f"{name}-data").exists():
            write_scene(data, 30, ["vest"] * 10, 90, labelled)
        print(
            f"{name}: auc_anomalous_videos {metric(data, out / name, 'auc_anomalous_videos'):.4f}"
        )

    hidden = read_labels(out / "weak-data" / "train_truth.csv").named
    columns = "first_label", "cleaned_label"
    rows = list(read_csv_rows(out / "weak" / "cleaned_labels.csv", ("video", "time_s", *columns)))
    frames = [(hidden[r.cells["video"]].ranges[0], 1 + FPS * r.number("time_s")) for r in rows]
    truth = np.array([span.start <= round(frame) <= span.end for span, frame in frames])
    for column in columns:
        labels = np.array([row.number(column) for row in rows])
        print(
            f"{column}: right {np.mean((labels > 0.5) == truth):.4f}, mean error "
            f"{abs(labels - truth).mean():.4f}, AUC {roc_auc_score(truth, labels):.4f}"
        )


def kinds(out: Path) -> None:
    cast = ["idler", "runner", "cart"]
    if not (data := out / "kinds-data").exists():
        write_scene(data, 8, cast * 7, labelled=cast * 6)
    print(f"three kinds: pattern_accuracy {metric(data, out / 'kinds', 'pattern_accuracy'):.4f}")


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    for part in sys.argv[2:] or ("vest", "kinds"):
        {"vest": vest, "kinds": kinds}[part](Path(sys.argv[1]))
