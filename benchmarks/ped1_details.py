"""What metrics.json does not say of a Ped1 run: each half's AUC, and where the peaks lie.

python benchmarks/ped1_details.py UCSD_PED1 runs/ped1/eval/scores.csv [another fold's scores.csv]
"""

import sys
from pathlib import Path

import numpy as np
from scipy.ndimage import distance_transform_edt

from htsnet_jax.data.label_files import read_labels
from htsnet_jax.data.sources import Source
from htsnet_jax.data.tables import read_table
from htsnet_jax.evaluation.metrics import measure
from htsnet_jax.scoring.results import read_scores

NEAR_PIXELS = 8


def main(data: Path, *files: Path) -> None:
    videos = sorted((v for file in files for v in read_scores(file)), key=lambda v: v.video)
    matched = read_labels(data / "labels.csv").match([Source(v.video, data) for v in videos])
    truths = {v.video: matched[v.video].per_frame(v.video, v.times) for v in videos}
    for name, part in (("all", videos), ("odd", videos[::2]), ("even", videos[1::2])):
        found = measure(part, truths, None)
        print(f"{name:<5} auc {found['auc']:.4f}, encoder only {found['auc_encoder_only']:.4f}")

    masks, near = dict(np.load(data / "masks.npz")), []
    columns = "video", "frame", "peak_x", "peak_y"
    for row in (row for file in files for row in read_table(file, columns)):
        if row.cells["video"] in masks:
            mask = masks[row.cells["video"]][row.whole_number("frame") - 1]
            peak = row.whole_number("peak_y"), row.whole_number("peak_x")
            if mask.any():
                near.append(distance_transform_edt(~mask)[peak] <= NEAR_PIXELS)
    print(f"peak within {NEAR_PIXELS} pixels on {np.mean(near):.1%} of {len(near)} masked frames")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
