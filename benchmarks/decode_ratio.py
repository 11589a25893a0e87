"""Scoring from file to CSV, against a bare loop that only decodes the same files to grey.

python benchmarks/decode_ratio.py RUN FOLDER
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import av

from htsnet_jax.commands import batch
from htsnet_jax.data.sources import find_inputs
from htsnet_jax.evaluation.outcome import Outcome
from htsnet_jax.run import Run
from htsnet_jax.scoring.folder import Provenance
from htsnet_jax.scoring.scorer import Scorer

ROUNDS = 5


def main(path: str, folder: str) -> None:
    run, sources = Run.open(path), find_inputs([Path(folder)], None)
    scorer, threshold = Scorer(run), run.threshold()

    def decode() -> int:
        count = 0
        for source in sources:
            with av.open(str(source.path)) as file:
                count += sum(f.to_ndarray(format="gray").size > 0 for f in file.decode(video=0))
        return count

    def score() -> int:
        with tempfile.TemporaryDirectory() as out:
            provenance = Provenance("", batch.digests_of(sources))
            videos, events, _ = batch.score_all(scorer, sources, threshold)
            batch.write_outcome(Outcome(Path(out), videos, threshold, events), provenance, False)
        return sum(len(video.scores) for video in videos)

    score()
    rates: dict[str, list[float]] = {"decode": [], "score": []}
    for _ in range(ROUNDS):
        for job in (decode, score):
            began = time.perf_counter()
            rates[job.__name__].append(job() / (time.perf_counter() - began))
    bare, ours = map(statistics.median, rates.values())
    print(f"decode {bare:,.0f} frames/s, score {ours:,.0f} frames/s, ratio {ours / bare:.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
