"""A run's small files: what it was trained and tested on, its threshold and held-out scores."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from htsnet_jax.config import Config
from htsnet_jax.files import read_json, write_json
from htsnet_jax.messages import UserError
from htsnet_jax.video.input_spec import InputKind, InputSpec


@dataclass(frozen=True)
class TrainedOn:
    """What a run was trained on. It never changes."""

    input: str
    """An InputKind."""
    size: tuple[int, int] | None
    """The working height and width of frames."""
    width: int | None
    """The length of a feature vector, from files or a backbone."""
    crops: int | None
    """Feature vectors for each segment."""
    classes: tuple[str, ...]
    train_digest: str
    videos: tuple[str, ...]
    """Each training video's digest, so that none is ever scored as a test video."""
    protocol: str
    fold: int | None
    encoder: dict[str, Any] | None = None
    """The fingerprint of a user's own encoder."""
    own_clocks: bool = False
    """Its video files kept their own clocks although `fps` was set, as they did in format 1."""

    def spec(self, config: Config) -> InputSpec:
        kind = InputKind(self.input)
        frames = 0 if kind is InputKind.FEATURES else config.footage.frames
        sizes = self.size or (0, 0), self.crops or 0, self.width or 0
        return InputSpec(kind, frames, *sizes, colour=kind.uses_patches(config))


@dataclass(frozen=True)
class TestedOn:
    """Where a run's data was last found, and its test videos. It changes if the data moves."""

    data: str | None
    """None for the demo scene, and IN_MEMORY for arrays."""
    labels: str | None
    """None if the labels are the data's own."""
    subset: bool
    tests: tuple[str, ...]
    """Each test video's digest."""
    labels_digest: str | None


@dataclass(frozen=True)
class ThresholdFile:
    path: Path

    def read(self) -> float:
        value = read_json(self.path).get("threshold")
        if not isinstance(value, float | int) or not np.isfinite(value):
            raise UserError(f"{self.path} is damaged. Copy the run again.")
        return float(value)

    def calibrated_on(self) -> list[str]:
        """The digests of the videos that `htsnet calibrate` was given."""
        return list(read_json(self.path).get("videos", []))

    def method(self) -> dict[str, Any]:
        """What the threshold is based on."""
        return {k: v for k, v in read_json(self.path).items() if k not in ("threshold", "earlier")}

    def write(self, threshold: float, **method: Any) -> None:
        earlier = {"earlier": read_json(self.path)} if self.path.exists() else {}
        write_json(self.path, {"threshold": threshold, **method, **earlier})

    def restore(self) -> None:
        """Undoes the last calibration."""
        if not (earlier := read_json(self.path).get("earlier")):
            raise UserError(f"{self.path.parent} has no earlier threshold.")
        write_json(self.path, earlier)
