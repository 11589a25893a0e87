"""The data that a command is aimed at, and how it is known again."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from htsnet_jax.config import Config
from htsnet_jax.data import scene
from htsnet_jax.data.label_files import read_labels
from htsnet_jax.data.labels import Truth
from htsnet_jax.data.layout import Dataset, find_dataset
from htsnet_jax.data.sources import Source, require_distinct_names
from htsnet_jax.data.splits import Split, apply_split, clips_of
from htsnet_jax.data.store import cache_folder
from htsnet_jax.errors import UserError
from htsnet_jax.files import hash_files, hash_json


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
        return find_dataset(Path(data), config.fps)
    root = cache_folder(config) / f"scene-{hash_files([Path(scene.__file__)])[:12]}"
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


def digest_of(sources: Sequence[Source]) -> str:
    return hash_json([(source.digest(), source.category) for source in sources])
