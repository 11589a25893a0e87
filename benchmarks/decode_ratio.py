"""Scoring from file to CSV, against a bare loop that only decodes the same files to grey.

python benchmarks/decode_ratio.py RUN FOLDER
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import av

from htsnet_jax.commands.batch import Batch
from htsnet_jax.runs.folder import RunFolder
from htsnet_jax.video.sources import find_inputs

ROUNDS = 5


def main(path: str, folder: str) -> None:
    model, sources = RunFolder.open(path).model(), find_inputs([Path(folder)], None)

    def decode() -> int:
        count = 0
        for source in sources:
            with av.open(str(source.path)) as file:
                count += sum(f.to_ndarray(format="gray").size > 0 for f in file.decode(video=0))
        return count

    def score() -> int:
        with tempfile.TemporaryDirectory() as out:
            batch = Batch(model, find_inputs([Path(folder)], None))
            outcome = batch.write(batch.score(Path(out)), batch.provenance())
        return sum(len(video.scores) for video in outcome.videos)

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
