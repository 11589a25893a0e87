"""A trial is what a table keeps of a finished job, so that collecting needs no weights."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np
from jaxtyping import Bool, Float

from htsnet_jax.errors import UserError
from htsnet_jax.files import atomic_folder
from htsnet_jax.migrations import FORMAT_2_ABLATIONS
from htsnet_jax.results.metrics import alarms_of
from htsnet_jax.results.outcome import Outcome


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
