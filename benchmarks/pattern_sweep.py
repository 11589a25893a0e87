"""Pattern accuracy against the threshold and K. The classifier is trained anew for each pair.

python benchmarks/pattern_sweep.py RUN
"""

import sys

import numpy as np

from htsnet_jax.commands.datasets import open_dataset
from htsnet_jax.data.sources import Source
from htsnet_jax.run import Run
from htsnet_jax.scoring.inputs import open_input
from htsnet_jax.scoring.scorer import Scorer, SegmentScores
from htsnet_jax.training.patterns import fit_patterns

THRESHOLDS = (0.0, 0.1, 0.5, 0.9, 0.98)
LEAST = (1, 2, 4, 8)


def main(path: str) -> None:
    run = Run.open(path)
    scorer, dataset = Scorer(run), open_dataset(run.origin.data, run.config)

    def scored(sources: list[Source]) -> tuple[list[SegmentScores], list[str]]:
        # Only the segments matter here, so any mapping of rows to frames will do.
        chosen = [
            Source(s.name, s.path, s.category, s.fps, s.crops, 1) for s in sources if s.anomalous
        ]
        return [scorer.score_segments(open_input(run, s)) for s in chosen], [
            str(s.category) for s in chosen
        ]

    (train, taught), (test, truth) = scored(dataset.train), scored(dataset.test)
    classes = [run.origin.classes.index(name) for name in taught]
    print("| Threshold | " + " | ".join(f"K = {k}" for k in LEAST) + " |\n" + "|---" * 5 + "|")
    for threshold in THRESHOLDS:
        cells = []
        for least in LEAST:
            variables, missed = fit_patterns(
                run.detector, scorer.variables, train, classes, threshold, least
            )
            namer = Scorer(run, variables)
            names = [namer.name_video(video, threshold, least) for video in test]
            cells.append(f"{np.mean(np.array(names) == truth):.3f} ({len(train) - len(missed)})")
        print(f"| {threshold} | " + " | ".join(cells) + " |")


if __name__ == "__main__":
    main(sys.argv[1])
