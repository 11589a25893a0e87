"""How often the heat map's peak lies on the anomaly, for the clips that have pixel masks.

python benchmarks/peaks.py UCSD_PED1 runs/ped1/eval/scores.csv
"""

import sys
from pathlib import Path

import numpy as np
from scipy.ndimage import distance_transform_edt

from htsnet_jax.csv_files import read_csv_rows

NEAR_PIXELS = 8


def main(data: Path, scores: Path) -> None:
    masks, near = dict(np.load(data / "masks.npz")), []
    columns = "video", "frame", "peak_x", "peak_y"
    for row in read_csv_rows(scores, columns):
        if row.cells["video"] in masks:
            mask = masks[row.cells["video"]][row.whole_number("frame") - 1]
            peak = row.whole_number("peak_y"), row.whole_number("peak_x")
            if mask.any():
                near.append(distance_transform_edt(~mask)[peak] <= NEAR_PIXELS)
    print(f"peak within {NEAR_PIXELS} pixels on {np.mean(near):.1%} of {len(near)} masked frames")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
