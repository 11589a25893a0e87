"""Pattern accuracy against the threshold and K. The classifier is trained anew for each pair.

python benchmarks/pattern_sweep.py RUN
"""

import sys
from dataclasses import replace

import numpy as np

from htsnet_jax.commands.inputs import open_dataset
from htsnet_jax.config import with_settings
from htsnet_jax.runs.folder import RunFolder
from htsnet_jax.scoring.events import kept_segments
from htsnet_jax.scoring.patterns import classify_video, fit_patterns
from htsnet_jax.scoring.stream import SegmentScores, score_segments
from htsnet_jax.video.readers import whole_video
from htsnet_jax.video.sources import Source

THRESHOLDS = (0.0, 0.1, 0.5, 0.9, 0.98)
MIN_SEGMENTS = (1, 2, 4, 8)


def main(path: str) -> None:
    run = RunFolder.open(path)
    model, dataset = run.model(), open_dataset(run.tested_on.data, run.config)

    def scored(sources: list[Source]) -> tuple[list[SegmentScores], list[str]]:
        # Only the segments matter here, so any mapping of rows to frames will do.
        chosen = [replace(source, frames_per_row=1) for source in sources if source.anomalous]
        videos = [score_segments(model, whole_video(model.reader(), source)) for source in chosen]
        return videos, [str(source.category) for source in chosen]

    (train, classes), (test, truth) = scored(dataset.train), scored(dataset.test)
    print("| Threshold | " + " | ".join(f"K = {k}" for k in MIN_SEGMENTS) + " |")
    print("|---" * (1 + len(MIN_SEGMENTS)) + "|")
    for threshold in THRESHOLDS:
        cells = []
        for k in MIN_SEGMENTS:
            config = with_settings(model.config, {"alarm.min_segments": k})
            tried = replace(model, config=config, threshold=threshold)
            tried = tried.with_variables(fit_patterns(tried, train, classes))
            names = [classify_video(tried, video) for video in test]
            used = sum(kept_segments(video.scores, threshold, k).any() for video in train)
            cells.append(f"{np.mean(np.array(names) == truth):.3f} ({used})")
        print(f"| {threshold} | " + " | ".join(cells) + " |")


if __name__ == "__main__":
    main(sys.argv[1])
