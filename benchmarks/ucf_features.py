"""Lays out UCF-Crime's two-stream I3D features as a data set.

python benchmarks/ucf_features.py FEATURES ANNOTATION OUT

FEATURES is the folder UCF-Crime/ of the GitHub repository annakosovskaya/crime_detection, at
708c039a525a. ANNOTATION is the benchmark's own Temporal_Anomaly_Annotation.txt.
"""

import re
import sys
from pathlib import Path

import numpy as np


def main(features: Path, annotation: Path, out: Path) -> None:
    lists = "\n".join(path.read_text() for path in features.glob("test_*v2.txt"))
    lengths = dict(re.findall(r"(\w+)\.mp4[| ]+([0-9]+)", lists))
    for rgb in features.glob("all_rgbs/*/*.npy"):
        name, category = rgb.name.partition(".")[0], rgb.parent.name.partition("_")[0]
        streams = [np.load(rgb), np.load(features / "all_flows" / rgb.parent.name / rgb.name)]
        folder = out / ("test" if name in lengths else "train") / category
        folder.mkdir(parents=True, exist_ok=True)
        np.save(folder / name, np.hstack(streams))
    # The rows are equal parts of a video, so its labels need its length.
    text = re.sub(r"(\w+)\.mp4", lambda m: f"{m[0]} {lengths[m[1]]}", annotation.read_text())
    (out / "Test_Annotation.txt").write_text(text)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
