"""The table folder: a run and a trial for each job, and the table's own files.

A trial is what a table keeps of a finished job, so that collecting needs no weights.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np
from jaxtyping import Bool, Float

from htsnet_jax import migrations
from htsnet_jax.auc_table.jobs import Job
from htsnet_jax.datasets.labelled import LabelledDataset
from htsnet_jax.files import atomic_folder, read_record, write_json
from htsnet_jax.messages import UserError
from htsnet_jax.migrations import FORMAT_2_ABLATIONS
from htsnet_jax.results.metrics import alarms_of
from htsnet_jax.results.outcome import Outcome
from htsnet_jax.video.sources import digest_of

_RECORD = "table.json"


class Frames(NamedTuple):
    """One video."""

    truth: Bool[np.ndarray, " _frames"]
    """A single flag if only the video as a whole is labelled."""
    alarm: Bool[np.ndarray, " frames"]
    score: Float[np.ndarray, " frames"]
    encoder: Float[np.ndarray, " frames"]
    similarity: Float[np.ndarray, " frames"]
    temporal: Float[np.ndarray, " frames"]
    segments: int
    without: Mapping[str, Float[np.ndarray, " frames"]] = {}
    """The logits without each cue."""


_ARRAYS = Frames._fields.index("without")
"""These first fields are stored by position, and later ones by name."""


@dataclass(frozen=True)
class Trial:
    digest: str
    """Of the job's settings."""
    protocol: str
    seconds: float
    device: str
    videos: dict[str, Frames]

    @staticmethod
    def of(digest: str, protocol: str, seconds: float, device: str, outcome: Outcome) -> "Trial":
        assert outcome.truths is not None and outcome.events is not None
        alarms, videos = alarms_of(outcome.videos, outcome.events), {}
        for v in outcome.videos:
            assert v.encoder is not None and v.branches is not None and v.centres is not None
            truth, (similarity, temporal) = outcome.truths[v.video], v.branches
            videos[v.video] = Frames(
                truth,
                alarms[v.video],
                v.scores,
                v.encoder,
                similarity,
                temporal,
                len(v.centres),
                v.without,
            )
        return Trial(digest, protocol, seconds, device, videos)

    def save(self, path: Path) -> None:
        about = vars(self) | {"videos": list(self.videos)}
        arrays: list[Any] = [array for frames in self.videos.values() for array in frames[:_ARRAYS]]
        named: dict[str, Any] = {}
        for i, frames in enumerate(self.videos.values()):
            named[f"single_cue_{i}"] = list(frames.without.values())
            about["without"] = list(frames.without)
        with atomic_folder(path.parent) as folder:
            np.savez_compressed(folder / path.name, *arrays, about=json.dumps(about), **named)

    @staticmethod
    def load(path: Path) -> "Trial":
        try:
            with np.load(path) as stored:
                about, videos = json.loads(str(stored["about"])), {}
                cues = about.pop("without", None)
                for i, name in enumerate(about.pop("videos")):
                    arrays = [stored[f"arr_{i * _ARRAYS + j}"][()] for j in range(_ARRAYS)]
                    logits = stored.get(f"single_cue_{i}", ())
                    without = zip(cues or FORMAT_2_ABLATIONS[len(logits)], logits, strict=True)
                    videos[name] = Frames._make([*arrays, dict(without)])
        except (BadZipFile, EOFError, KeyError, ValueError):
            raise UserError(f"{path} is damaged. Remove it, and it is made again.") from None
        return Trial(**about, videos=videos)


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
