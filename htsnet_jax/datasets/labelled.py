"""Joins a data set to the labels of its test videos."""

from dataclasses import dataclass, replace
from pathlib import Path

from htsnet_jax.checks import PathArgument
from htsnet_jax.datasets.labels.read import read_labels
from htsnet_jax.datasets.labels.truth import Truth
from htsnet_jax.datasets.layout import Dataset
from htsnet_jax.datasets.splits import Split, apply_split, videos_of
from htsnet_jax.errors import UserError
from htsnet_jax.video.sources import Source, require_distinct_names


@dataclass(frozen=True)
class LabelledDataset:
    dataset: Dataset
    truths: dict[str, Truth] | None
    """For each test video. None if there are no labels."""
    labels_digest: str | None

    def videos(self) -> dict[str, Source]:
        """Every video with its video-level label, for a protocol to split."""
        if self.truths is None:
            raise UserError(
                f"{self.dataset.root} has no labelled test videos; a protocol needs them."
            )
        return videos_of(self.dataset, self.truths)

    def fold(self, split: Split, number: int) -> "LabelledDataset":
        dataset = apply_split(self.dataset, self.videos(), split, number)
        given, paths = self.truths or {}, {source.path for source in self.dataset.test}
        truths = {
            source.name: given[source.name] if source.path in paths else Truth(str(source.path))
            for source in require_distinct_names(dataset.test)
        }
        return LabelledDataset(dataset, truths, self.labels_digest)


def with_labels(
    dataset: Dataset,
    frames_per_row: int | None = None,
    labels: PathArgument | None = None,
    subset: bool = False,
) -> LabelledDataset:
    """Reads `labels`, or the data set's own. They also give the length of feature files' videos."""
    path = Path(labels) if labels else dataset.labels
    read = read_labels(path) if path and dataset.test else None
    truths = read.match(dataset.test, subset) if read else None
    train = [replace(source, frames_per_row=frames_per_row) for source in dataset.train]
    test = [
        replace(s, frames_per_row=frames_per_row, frames=truths[s.name].frames if truths else None)
        for s in dataset.test
    ]
    return LabelledDataset(
        replace(dataset, train=train, test=test), truths, read.digest() if read else None
    )
