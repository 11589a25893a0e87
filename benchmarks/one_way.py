"""Wrong-way walkers on a generated one-way scene: a demonstration, not a result on real footage.

python benchmarks/one_way.py runs/one-way
"""

import sys
from pathlib import Path

import htsnet_jax
from htsnet_jax.datasets.demo import FPS, write_scene


def main(out: Path) -> None:
    if not (data := out / "data").exists():
        # A "walker" also comes and goes, in the usual direction, so that only direction tells.
        write_scene(data, 12, ["wrong-way"] * 8 + ["walker"] * 4, one_way=True)
        rows = (data / "labels.csv").read_text().splitlines(keepends=True)
        (data / "labels.csv").write_text("".join(r for r in rows if not r.startswith("walker")))
    outcome = htsnet_jax.train(htsnet_jax.Config(fps=FPS), data, out / "run")
    assert outcome and outcome.metrics
    print(f"wrong-way: auc {outcome.metrics['auc']:.4f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
