"""A trial is what a table keeps of a finished job, so that collecting needs no weights."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np
from jaxtyping import Bool, Float

from htsnet_jax.errors import UserError
from htsnet_jax.files import atomic_folder
from htsnet_jax.results.metrics import alarms_of
from htsnet_jax.results.outcome import Outcome


class Frames(NamedTuple):
    """One video."""

    truth: Bool[np.ndarray, " frames"]
    alarm: Bool[np.ndarray, " frames"]
    score: Float[np.ndarray, " frames"]
    encoder: Float[np.ndarray, " frames"]
    similarity: Float[np.ndarray, " frames"]
    temporal: Float[np.ndarray, " frames"]
    segments: int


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
                truth, alarms[v.video], v.scores, v.encoder, similarity, temporal, len(v.centres)
            )
        return Trial(digest, protocol, seconds, device, videos)

    def save(self, path: Path) -> None:
        about = vars(self) | {"videos": list(self.videos)}
        arrays = [array for frames in self.videos.values() for array in frames]
        with atomic_folder(path.parent) as folder:
            np.savez_compressed(folder / path.name, *arrays, about=json.dumps(about))

    @staticmethod
    def load(path: Path) -> "Trial":
        try:
            with np.load(path) as stored:
                about, count = json.loads(str(stored["about"])), len(Frames._fields)
                videos = {
                    name: Frames(*(stored[f"arr_{i * count + j}"][()] for j in range(count)))
                    for i, name in enumerate(about.pop("videos"))
                }
        except (BadZipFile, EOFError, KeyError, ValueError):
            raise UserError(f"{path} is damaged. Remove it, and it is made again.") from None
        return Trial(**about, videos=videos)
