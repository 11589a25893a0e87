"""Chooses what a table measures: test frames, validation frames or validation videos."""

from dataclasses import dataclass

from htsnet_jax.auc_table.published import labels_fingerprint
from htsnet_jax.datasets.labelled import LabelledDataset
from htsnet_jax.errors import UserError
from htsnet_jax.files import hash_json
from htsnet_jax.video.sources import digest_of


@dataclass(frozen=True)
class Measured:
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
