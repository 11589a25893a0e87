"""Holds the ground truth, and matches it to the videos."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float

from htsnet_jax.datasets.benchmarks import video_name
from htsnet_jax.files import hash_json
from htsnet_jax.messages import UserError, log
from htsnet_jax.video.recorder import clean_name
from htsnet_jax.video.sources import FEATURE_SUFFIXES, VIDEO_SUFFIXES, Source
from htsnet_jax.video.tree import natural_key

_OVERRUN_FRAMES = 16
_OVERRUN_S = 1.0
"""A range may end this far past its video, and is then clipped."""


@dataclass(frozen=True)
class Range:
    """An anomalous stretch with both ends included: frames counted from 1, or seconds."""

    start: float
    end: float
    where: str
    in_seconds: bool = False

    def __post_init__(self) -> None:
        if self.end < self.start:
            raise UserError(f"{self.where}: the range ends before it starts. Swap its ends.")
        if self.start < (0 if self.in_seconds else 1):
            raise UserError(f"{self.where}: frames count from 1, and seconds from 0.")


@dataclass
class Truth:
    """What a label file says of one video."""

    where: str
    ranges: list[Range] = field(default_factory=list)
    frames: int | None = None
    """The video's length, where the labels state it."""
    masks: Callable[[], Iterable[np.ndarray]] | None = field(default=None, compare=False)
    """Reads each frame's pixel mask, where the labels have them."""

    def require_length(self, name: str, count: int) -> None:
        if self.frames is not None and self.frames != count:
            raise UserError(
                f"{self.where} has labels for {self.frames} frames, but {name} has {count}. "
                "Use the labels that were made for this copy of the video."
            )

    def per_frame(self, name: str, times: Float[np.ndarray, " n"]) -> Bool[np.ndarray, " n"]:
        self.require_length(name, len(times))
        anomalous = np.zeros(len(times), bool)
        for item in self.ranges:
            first, last = _frames_of(item, name, times)
            anomalous[first - 1 : last] = True
        return anomalous


def _frames_of(item: Range, name: str, times: Float[np.ndarray, " n"]) -> tuple[int, int]:
    if not item.in_seconds:
        first, last = int(item.start), int(item.end)
        end, slack, length = float(len(times)), float(_OVERRUN_FRAMES), f"{len(times)} frames"
    elif np.isnan(times).any():
        raise UserError(
            f"{item.where} is in seconds, but the frames' times are unknown. Give --fps."
        )
    else:
        # A moment belongs to the frame that is on screen then.
        first, last = np.searchsorted(times, [item.start + 1e-4, item.end + 1e-4]).clip(1).tolist()
        end = float(times[-1] + (np.median(np.diff(times)) if len(times) > 1 else 0))
        slack, length = _OVERRUN_S, f"{end:.2f} s"
    if item.start > end:
        raise UserError(f"{item.where}: the range starts past the end of {name} ({length}).")
    if item.end > end + slack:
        raise UserError(
            f"{item.where}: the range ends at {item.end:g}, far past the end of {name} ({length}). "
            "Correct it, or use the labels that were made for this copy of the video."
        )
    if item.end > end + 1e-4:
        log.warning(f"{item.where}: the range ends just past {name} ({length}) and was clipped.")
    return first, min(last, len(times))


@dataclass(frozen=True)
class Labels:
    path: Path
    named: dict[str, Truth] = field(default_factory=dict)
    ordered: list[Truth] = field(default_factory=list)
    """For a file that holds no names: one entry a video, in natural name order."""
    unlisted: str | None = ""
    """A video with no entry is normal if its name holds this; None where all must be listed."""

    def digest(self) -> str:
        """A hash of the ranges. It does not depend on the file's format."""

        def content(truth: Truth) -> list[object]:
            return [truth.frames, sorted((r.start, r.end, r.in_seconds) for r in truth.ranges)]

        named = {name: content(truth) for name, truth in self.named.items()}
        return hash_json([named, [content(truth) for truth in self.ordered]])

    def match(self, sources: Sequence[Source], subset: bool = False) -> dict[str, Truth]:
        """Gives the truth for every source, and refuses anything that could be a mismatch."""
        names = sorted((source.name for source in sources), key=natural_key)
        if self.ordered and len(self.ordered) != len(names):
            raise UserError(
                f"{self.path} holds no names, so it is matched to the videos in order, but it has "
                f"{len(self.ordered)} entries for {len(names)} videos."
            )
        if self.ordered:
            found = dict(zip(names, self.ordered, strict=True))
        else:
            found = self._match_names(names, subset)
        for source in sources:
            excused = source.category or (
                self.unlisted is not None and self.unlisted in source.name
            )
            if source.name not in found and not excused:
                raise UserError(f"{self.path} has no entry for {source.name}. Add one.")
            truth = found.setdefault(source.name, Truth(str(self.path)))
            if source.anomalous and not truth.ranges:
                raise UserError(
                    f"{source.path} is of the class {source.category}, but {self.path} gives it "
                    "no range. Add one, or move the video to normal/."
                )
            if source.category and not source.anomalous and truth.ranges:
                raise UserError(f"{truth.where} gives a range to {source.path}, which is normal.")
        return found

    def _match_names(self, names: list[str], subset: bool) -> dict[str, Truth]:
        known = {video_name(name).casefold(): name for name in names}
        known |= {name.casefold(): name for name in names}
        found: dict[str, Truth] = {}
        absent = []
        for written, truth in self.named.items():
            if name := next((known[key] for key in readings(written) if key in known), None):
                merged = found.setdefault(name, replace(truth, ranges=[]))
                merged.ranges += truth.ranges
            elif subset:
                absent.append(written)
            else:
                raise UserError(
                    f"{truth.where} names {written!r}, which is not among the videos "
                    f"({', '.join(names[:3])}{', ...' if names[3:] else ''}). "
                    "Correct the name, or pass --subset to use only the videos present."
                )
        if self.named and not found:
            raise UserError(f"{self.path} names none of the videos, such as {names[0]!r}.")
        if absent:
            log.warning(
                f"--subset leaves out the labels of {len(absent)} videos, such as {absent[0]!r}."
            )
        if not self.named:
            log.warning(f"{self.path} has no rows, so every test video counts as normal.")
        return found


def readings(written: str) -> list[str]:
    """A name as it stands, then without its extension, then with fewer and fewer folders."""
    name = clean_name(written).casefold()
    parts = name.replace("\\", "/").rstrip("/").split("/")
    found = [name]
    for path in ("/".join(parts[i:]) for i in range(len(parts))):
        stem, dot, suffix = path.rpartition(".")
        found += [path, stem] if dot + suffix in VIDEO_SUFFIXES | FEATURE_SUFFIXES else [path]
    return found
