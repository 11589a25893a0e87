"""The data that a command is aimed at, and how it is known again."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock

from htsnet_jax.config import Config
from htsnet_jax.console import log
from htsnet_jax.data import scene
from htsnet_jax.data.benchmarks import rate_of
from htsnet_jax.data.label_files import read_labels
from htsnet_jax.data.labels import Truth
from htsnet_jax.data.layout import Dataset, find_dataset
from htsnet_jax.data.sources import Source, find_inputs, require_distinct_names
from htsnet_jax.data.splits import Split, apply_split, clips_of
from htsnet_jax.data.store import cache_folder
from htsnet_jax.errors import UserError
from htsnet_jax.files import hash_files, hash_json
from htsnet_jax.run import Run


@dataclass(frozen=True)
class Labelled:
    """A data set, and the truth for its test videos if it has any."""

    dataset: Dataset
    truths: dict[str, Truth] | None
    labels_digest: str | None

    def clips(self) -> dict[str, Source]:
        if self.truths is None:
            raise UserError(
                f"{self.dataset.root} has no labelled test videos; a protocol needs them."
            )
        return clips_of(self.dataset, self.truths)

    def fold(self, split: Split, number: int) -> "Labelled":
        dataset = apply_split(self.dataset, self.clips(), split, number)
        given, paths = self.truths or {}, {source.path for source in self.dataset.test}
        truths = {
            source.name: given[source.name] if source.path in paths else Truth(str(source.path))
            for source in require_distinct_names(dataset.test)
        }
        return Labelled(dataset, truths, self.labels_digest)


def open_dataset(data: str | Path | None, config: Config) -> Dataset:
    """None is the built-in scene."""
    if data is not None:
        return find_dataset(Path(data), config.fps, config.part)
    root = cache_folder(config) / f"scene-{hash_files([Path(scene.__file__)])[:12]}"
    with FileLock(root.with_suffix(".lock")):
        if not root.exists():
            scene.write_scene(root)
    return find_dataset(root, scene.FPS)


def with_labels(
    dataset: Dataset, frames_per_row: int | None, labels: str | Path | None, subset: bool
) -> Labelled:
    """Feature files also learn here how their rows map to frames."""
    path = Path(labels) if labels else dataset.labels
    read = read_labels(path) if path and dataset.test else None
    truths = read.match(dataset.test, subset) if read else None
    train = [replace(source, frames_per_row=frames_per_row) for source in dataset.train]
    test = [
        replace(s, frames_per_row=frames_per_row, frames=truths[s.name].frames if truths else None)
        for s in dataset.test
    ]
    return Labelled(
        replace(dataset, train=train, test=test), truths, read.digest() if read else None
    )


def open_inputs(
    run: Run, inputs: Sequence[str | Path], fps: float | None, frames_per_row: int | None
) -> list[Source]:
    """A frame folder's rate is given, or fixed by a benchmark or by the run's own data."""
    if not inputs:
        raise UserError("There is no input. Name a video file or a folder.")
    own, sources = run.origin.data, []
    for source in find_inputs(map(Path, inputs), fps):
        rate = source.fps
        if fps and rate is None:
            log.warning(f"{source.path} has timestamps of its own, so --fps does not apply to it.")
        if rate is None and source.path.is_dir():
            rate = rate_of(source.path)
        if rate is None and own and source.path.resolve().is_relative_to(own):
            rate = run.config.fps
        per_row = frames_per_row or run.config.frames_per_row
        sources.append(replace(source, fps=rate, frames_per_row=per_row))
    return sources


def digest_of(sources: Sequence[Source]) -> str:
    return hash_json([(source.digest(), source.category) for source in sources])
