"""What run.json says about a run's data."""

from dataclasses import dataclass
from typing import Any

from htsnet_jax.config import Config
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

    @staticmethod
    def fields_for(spec: InputSpec) -> dict[str, Any]:
        return {
            "input": spec.kind.value,
            "size": spec.size if spec.is_video else None,
            "width": spec.feature_dim or None,
            "crops": spec.crops or None,
        }

    def spec(self, config: Config) -> InputSpec:
        kind = InputKind(self.input)
        frames = 0 if kind is InputKind.FEATURES else config.footage.frames
        return InputSpec(kind, frames, self.size or (0, 0), self.crops or 0, self.width or 0)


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
