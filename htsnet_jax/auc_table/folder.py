"""The table folder: a run and a trial for each job, and the table's own files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from htsnet_jax import migrations
from htsnet_jax.auc_table.charts import write_charts
from htsnet_jax.auc_table.formats import write_tables
from htsnet_jax.auc_table.jobs import Job
from htsnet_jax.auc_table.rows import Row
from htsnet_jax.datasets.labelled import LabelledDataset
from htsnet_jax.errors import UserError
from htsnet_jax.files import atomic_folder, read_record, write_json
from htsnet_jax.video.sources import digest_of

_RECORD = "table.json"


@dataclass(frozen=True)
class TableFolder:
    path: Path
    format: int
    digests: dict[str, str | None]
    on_val: bool
    """The table of the validation videos has files of its own, and shares the runs."""

    @staticmethod
    def for_data(path: Path, labelled: LabelledDataset, on_val: bool) -> "TableFolder":
        """Refuses a folder that holds anything but a table of this data. It writes nothing."""
        digests = {
            "train": digest_of(labelled.dataset.train),
            "test": digest_of(labelled.dataset.test),
            "labels": labelled.labels_digest,
        }
        if (stored := read_record(path, _RECORD, "table")) is None:
            return TableFolder(path, migrations.FORMAT, digests, on_val)
        version = migrations.format_of(path, stored)
        if any(stored.get(name) != digest for name, digest in digests.items()):
            raise UserError(f"{path} holds a table of other data or labels. Choose another --out.")
        return TableFolder(path, version, digests, on_val)

    def create(self) -> None:
        write_json(self.path / _RECORD, {"format": self.format} | self.digests)

    def run_of(self, job: Job) -> Path:
        return self.path / "runs" / job.name

    def trial_of(self, job: Job) -> Path:
        return self.results / "runs" / f"{job.name}.npz"

    @property
    def results(self) -> Path:
        return self.path / "val" if self.on_val else self.path

    def write(self, rows: Sequence[Row], notes: Sequence[str]) -> None:
        with atomic_folder(self.results) as folder:
            write_tables(folder, rows, notes)
            write_charts(folder, rows)
