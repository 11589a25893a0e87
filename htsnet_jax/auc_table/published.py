"""Finds published figures for a benchmark, which is recognised by its labels."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import yaml

from htsnet_jax.datasets.labels.truth import Truth
from htsnet_jax.files import hash_json
from htsnet_jax.video.features import read_features
from htsnet_jax.video.sources import Source, natural_key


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
    entries = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_bytes())
    shape = list(read_features(example).shape) if example.is_features else None
    known = (
        Published(**entry) for entry in entries if entry["ranges"] == labels_fingerprint(truths)
    )
    return next((found for found in known if found.features in (None, shape)), None)
