"""A run's alarm threshold, the ones before it, and the held-out scores that it is set from."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from htsnet_jax.errors import UserError
from htsnet_jax.files import read_json, write_json
from htsnet_jax.scoring.thresholds import HeldOutScores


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


def write_held_out(path: Path, held_out: HeldOutScores) -> None:
    ends = np.cumsum([len(part) for part in held_out.parts])
    np.savez(path, scores=np.concatenate(held_out.parts), ends=ends, segments=held_out.segments)


def read_held_out(path: Path) -> HeldOutScores:
    with np.load(path) as file:
        return HeldOutScores(np.split(file["scores"], file["ends"][:-1]), float(file["segments"]))
