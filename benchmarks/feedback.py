"""Measures `train --from` on a recurring false alarm that is painted into a camera's own footage.

python benchmarks/feedback.py RUN VIDEOS OUT

VIDEOS holds ordinary footage that RUN has not seen. A minute of each gets a cat that runs across
the picture, and another a bag that stands for 40 s. Each differs a little from the last. The clips
of every third video's events are fed back, and the other videos are scored before and after.
"""

import sys
import time
from itertools import islice
from pathlib import Path

import numpy as np

import htsnet_jax
from htsnet_jax.results.report.h264 import h264_writer
from htsnet_jax.video.decode import read_frames
from htsnet_jax.video.sources import find_inputs

FRAMES = 300


def paint(kind: str, picture: np.ndarray, time_s: float, draws: np.ndarray) -> np.ndarray:
    rows, columns = picture.shape[:2]
    y, x = np.mgrid[:rows, :columns] / rows
    if kind == "cat":
        along = (0.25 + 0.1 * draws[0]) * (time_s - 20)
        centre, radii, shown = (0.72 + 0.08 * draws[1], along), (0.08, 0.14), 20 < time_s < 32
    else:
        centre, radii, shown = (
            (0.7 + 0.03 * draws[1], 0.5 + 0.03 * draws[0]),
            (0.16, 0.2),
            10 < time_s < 50,
        )
    inside = ((y - centre[0]) / radii[0]) ** 2 + ((x - centre[1]) / radii[1]) ** 2 < shown
    return np.where(inside[..., None], np.uint8(210 + 20 * draws[2]), picture)


def main(run: Path, videos: Path, out: Path) -> None:
    rng = np.random.default_rng(0)
    for kind in ("cat", "bag"):
        for number, source in enumerate(find_inputs([videos], None)):
            (folder := out / kind / ("later" if number % 3 else "first")).mkdir(0o777, True, True)
            with h264_writer(folder / f"{source.name}.mp4", 20) as write:
                draws = rng.random(3)
                for frame in islice(read_frames(source), FRAMES):
                    write(
                        paint(kind, frame.picture.pixels(True), frame.time_s, draws), frame.time_s
                    )
        own = out / kind
        clips = len(htsnet_jax.predict(run, own / "first", own / "found").events)
        began = time.monotonic()
        htsnet_jax.train(None, own / "found/clips", own / "run", from_run=run)
        print(f"{kind}: learnt from {clips} clips in {time.monotonic() - began:.0f} s")
        for name, which in (("before", run), ("after", own / "run")):
            later = htsnet_jax.predict(which, own / "later", own / name, report=False)
            auc = htsnet_jax.evaluate(which, out=own / f"{name}-test", report=False).metrics
            flagged = sorted({event.video for event in later.events})
            print(f"  {name}: events in {flagged}, of {len(later.videos)} later videos")
            print(f"  test AUC {auc['auc']:.4f}, ranges found {auc['ranges_hit']:.2f}", flush=True)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
