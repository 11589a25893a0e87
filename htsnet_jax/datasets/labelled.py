"""Joins a data set to the labels of its test and validation videos."""

from dataclasses import dataclass, replace
from pathlib import Path

from htsnet_jax.checks import PathArgument
from htsnet_jax.datasets.benchmarks import class_in_name, video_name
from htsnet_jax.datasets.labels.per_frame import add_masks
from htsnet_jax.datasets.labels.read import read_labels
from htsnet_jax.datasets.labels.truth import Labels, Truth, readings
from htsnet_jax.datasets.layout import Dataset
from htsnet_jax.datasets.splits import Split, apply_split, videos_of
from htsnet_jax.messages import UserError, log
from htsnet_jax.video.features import count_rows
from htsnet_jax.video.sources import Source, require_distinct_names

_RELEASED_ROW = 16


@dataclass(frozen=True)
class LabelledDataset:
    dataset: Dataset
    truths: dict[str, Truth] | None
    """For each test video. None if there are no labels."""
    labels_digest: str | None
    val_truths: dict[str, Truth] | None = None
    """For each validation video. None if their frames have no labels."""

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
        return replace(self, dataset=dataset, truths=truths)


def with_labels(
    dataset: Dataset,
    frames_per_row: int | None = None,
    labels: PathArgument | Labels | None = None,
    subset: bool = False,
) -> LabelledDataset:
    """Reads `labels`, or the data set's own. They also give the length of feature files' videos."""
    dataset = dataset.with_each(lambda source: replace(source, frames_per_row=frames_per_row))
    labels = labels or dataset.labels
    read = _read(labels) if labels and (dataset.test or dataset.val) else None
    own, shared = read, None
    if read and dataset.val and not dataset.val_labels:
        own, shared = _divide(read, dataset)
    truths = own.match(dataset.test, subset) if own and dataset.test else None
    for_val = read_labels(dataset.val_labels) if dataset.val_labels else shared
    val_truths = for_val.match(dataset.val, subset) if for_val else None
    if truths:
        add_masks(truths, dataset.test, dataset.root)
    test, val = _with_lengths(dataset.test, truths), _with_lengths(dataset.val, val_truths)
    digest = own.digest() if own and truths else None
    return LabelledDataset(replace(dataset, test=test, val=val), truths, digest, val_truths)


def _read(labels: PathArgument | Labels) -> Labels:
    return labels if isinstance(labels, Labels) else read_labels(Path(labels))


def _divide(labels: Labels, dataset: Dataset) -> tuple[Labels, Labels | None]:
    """The test videos' entries and the validation videos'."""
    test, val = (
        {name.casefold() for source in part for name in (source.name, video_name(source.name))}
        for part in (dataset.test, dataset.val)
    )
    rest = {k: v for k, v in labels.named.items() if (val - test).intersection(readings(k))}
    if rest and val & test:
        raise UserError(
            f"{min(val & test)!r} names both a test and a validation video, so {labels.path} could "
            "mean either. Put the validation videos' labels in val/labels.csv."
        )
    own = {name: truth for name, truth in labels.named.items() if name not in rest}
    return replace(labels, named=own), replace(labels, named=rest) if rest else None


def _with_lengths(sources: list[Source], truths: dict[str, Truth] | None) -> list[Source]:
    if not truths:
        return sources
    sources = [replace(source, frames=truths[source.name].frames) for source in sources]
    unknown = all(s.is_features and not (s.frames or s.frames_per_row) for s in sources)
    # Features that were pooled into equal parts have the same number of rows in every video.
    if unknown and all(map(class_in_name, sources)) and len({*map(count_rows, sources)}) > 1:
        log.info(f"Each row is read as {_RELEASED_ROW} frames, as in this benchmark's features.")
        return [replace(source, frames_per_row=_RELEASED_ROW) for source in sources]
    return sources
