"""Chooses what a table measures, and finds the figures that were published for it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import yaml

from htsnet_jax.datasets.labelled import LabelledDataset
from htsnet_jax.datasets.labels.truth import Truth
from htsnet_jax.files import hash_json
from htsnet_jax.messages import UserError
from htsnet_jax.video.features import read_features
from htsnet_jax.video.sources import Source, digest_of
from htsnet_jax.video.tree import natural_key


@dataclass(frozen=True)
class Measured:
    """Test frames, validation frames or whole validation videos."""

    videos: list[str]
    metric: str
    description: str
    digest: str = ""
    """Of the validation videos. The folder's record has that of the test videos."""

    @staticmethod
    def of(labelled: LabelledDataset, on: str) -> "Measured":
        dataset = labelled.dataset
        if on not in ("test", "val"):
            raise UserError(f"--on is {on}; it must be test or val.")
        truths = labelled.truths if on == "test" else labelled.val_truths
        if on == "test" and any(truth.ranges for truth in (truths or {}).values()):
            names = [source.name for source in dataset.test + dataset.train]
            return Measured(names, "auc", "all test frames pooled")
        names = [source.name for source in dataset.val]
        digest = hash_json([digest_of(dataset.val), truths and labels_fingerprint(truths)])
        if on == "val" and any(truth.ranges for truth in (truths or {}).values()):
            return Measured(names, "auc", "all validation frames pooled", digest)
        if on == "val" and len({source.anomalous for source in dataset.val}) == 2:
            return Measured(names, "auc_video", "each validation video's highest score", digest)
        kind = "test" if on == "test" else "validation"
        raise UserError(
            f"{dataset.root} has no {kind} video with a labelled anomaly; an AUC needs some."
        )


@dataclass(frozen=True)
class Published:
    name: str
    ranges: str
    """The labels_fingerprint of its labels."""
    tuned_on_odd: bool
    """Whether our settings were chosen on its odd-numbered test videos."""
    source: str
    auc_percent: dict[str, float]
    claim: str = ""
    """The row of the method that this project implements."""
    features: list[int] | None = None
    """The shape of each video's features, if the figures hold only for one set of them."""


def labels_fingerprint(truths: Mapping[str, Truth]) -> str:
    """A hash of the ranges. It does not depend on the label format or the videos' names."""
    ordered = (truths[name] for name in sorted(truths, key=natural_key))
    return hash_json([sorted((int(r.start), int(r.end)) for r in t.ranges) for t in ordered])


def find_published(truths: Mapping[str, Truth], example: Source) -> Published | None:
    entries = yaml.safe_load(Path(__file__).with_name("published.yaml").read_bytes())
    shape = list(read_features(example).shape) if example.is_features else None
    known = (
        Published(**entry) for entry in entries if entry["ranges"] == labels_fingerprint(truths)
    )
    return next((found for found in known if found.features in (None, shape)), None)
