"""Says what kind of input a model takes and in what shape, and checks inputs against that."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from htsnet_jax.config import Config
from htsnet_jax.messages import UserError
from htsnet_jax.video.sources import Source
from htsnet_jax.video.working_frames import Size


class InputKind(StrEnum):
    FRAMES = "frames"
    """Grey frames, for the CNN."""
    BACKBONE = "backbone"
    """RGB frames, which a frozen backbone turns into features."""
    FEATURES = "features"
    """Features that were extracted beforehand."""

    @staticmethod
    def of(source: Source, config: Config) -> "InputKind":
        """The kind of input of a model that is trained on this video with these settings."""
        if not source.is_features:
            return InputKind.BACKBONE if config.encoder.backbone else InputKind.FRAMES
        if config.encoder.backbone:
            raise UserError(f"{source.path} holds features already. Leave encoder.backbone unset.")
        return InputKind.FEATURES

    def uses_synthesis(self, config: Config) -> bool:
        """Synthetic anomalies can be made only in frames."""
        return config.training.synthesis and self is InputKind.FRAMES

    def uses_appearance(self, config: Config) -> bool:
        return config.appearance.enabled and self.uses_synthesis(config)

    def uses_patches(self, config: Config) -> bool:
        """Whether the appearance cue is the one with pretrained patches, which also sees colour."""
        return self.uses_appearance(config) and config.patches.backbone is not None


_AXES = {
    InputKind.FRAMES: "frames, height, width",
    InputKind.BACKBONE: "frames, height, width, RGB",
    InputKind.FEATURES: "crops, d",
}


@dataclass(frozen=True)
class InputSpec:
    """Each kind uses only the sizes that apply to it."""

    kind: InputKind
    frames: int = 0
    """Frames in a segment."""
    size: Size = (0, 0)
    """The working size of a frame."""
    crops: int = 0
    """Feature vectors for each segment, from the files or the backbone."""
    feature_dim: int = 0
    colour: bool = False
    """Whether each segment of grey frames has its middle frame's colour beside it."""

    @property
    def is_video(self) -> bool:
        return self.kind is not InputKind.FEATURES

    @property
    def rgb(self) -> bool:
        return self.kind is InputKind.BACKBONE

    @property
    def has_heat_map(self) -> bool:
        return self.kind is InputKind.FRAMES

    @property
    def segment_shape(self) -> tuple[int, ...]:
        if not self.is_video:
            return self.crops, self.feature_dim
        return (self.frames, *self.size, 3) if self.rgb else (self.frames, *self.size)

    @property
    def after_backbone(self) -> "InputSpec":
        """What the encoder takes, which is also what training caches."""
        if self.kind is not InputKind.BACKBONE:
            return self
        return InputSpec(InputKind.FEATURES, crops=self.crops, feature_dim=self.feature_dim)

    def check_source(self, source: Source) -> None:
        if source.is_features == self.is_video:
            given, wanted = ("features", "video") if source.is_features else ("video", "features")
            raise UserError(f"{source.path} holds {given}, but the run was trained on {wanted}.")

    def check_features(self, source: Source, shape: tuple[int, ...]) -> None:
        """Checks the shape of a feature file's rows. A single crop suits any run."""
        rows, crops, dim = shape
        if dim != self.feature_dim:
            raise UserError(
                f"{source.path} has features of width {dim}, but the run's have "
                f"{self.feature_dim}. Extract them all with the same network."
            )
        if crops not in (1, self.crops):
            raise UserError(
                f"{source.path} reads as {rows} rows of {crops} crops, but the run's features "
                f"have {self.crops}. Extract them all in the same way, or give a single crop."
            )

    def check_segments(self, segments: Any, mask: Any = None) -> None:
        """Checks the arrays of one video. It reads only shapes and types, so it works under jit."""
        for name, array in (("segments", segments), ("mask", segments if mask is None else mask)):
            if not hasattr(array, "shape") or array.dtype.kind in "cOSU":
                raise UserError(f"{name} must be an array of numbers, not {type(array).__name__}.")
        shape = (*self.segment_shape, 3) if self.colour else self.segment_shape
        if segments.shape[1:] not in (shape, self.segment_shape) or not len(segments):
            axes = _AXES[self.kind] + (", grey and colour" if self.colour else "")
            raise UserError(
                f"The segments have the shape {segments.shape}, but this run takes "
                f"(n, {str(shape)[1:]} with n >= 1: (segments, {axes}). "
                "htsnet_jax.read_segments gives a video in that form."
            )
        if mask is not None and mask.shape != segments.shape[:1]:
            raise UserError(f"The mask has the shape {mask.shape}; it needs {segments.shape[:1]}.")
