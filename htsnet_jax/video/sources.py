"""Finds the videos on disk, and names them."""

import codecs
import math
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from htsnet_jax.files import hash_files, hash_json
from htsnet_jax.messages import UserError, log
from htsnet_jax.video.frame_names import numbered_frames
from htsnet_jax.video.recorder import clean_name, distinct_names
from htsnet_jax.video.tree import Tree, entries, is_alias

VIDEO_SUFFIXES = {
    *(".mp4", ".avi", ".mkv", ".mov", ".webm", ".m4v", ".mpg", ".mpeg"),
    *(".wmv", ".asf", ".flv", ".ts", ".mts", ".m2ts", ".3gp", ".ogv"),
    *(".dav", ".vob", ".mod", ".mxf", ".f4v", ".h264", ".264", ".h265", ".265", ".hevc", ".y4m"),
    *(".mjpeg", ".mjpg"),
}
IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".pgm", ".ppm", ".webp"}
FEATURE_SUFFIXES = {".npy", ".txt"}
NORMAL = "normal"
_CROP = re.compile(r"(?P<name>.+)(?:__|(?<=_i3d)_)(?P<crop>[0-9]{1,2})")
_SIDECARS = {
    ".csv",
    ".json",
    ".yaml",
    ".md",
    ".html",
    ".xml",
    ".srt",
    ".log",
    ".m",
    ".m~",
    ".mat",
    ".idx",
}
_CAPTURE = "-capture"
_SNAPSHOTS = re.compile(r"snap(?:shot)?s?|thumb(?:nail)?s?|previews?|stills|pics?|pictures", re.I)


@dataclass(frozen=True)
class Source:
    """One video: a file, a folder of frames, or its features."""

    name: str
    path: Path
    category: str | None = None
    """Its class folder's name, or NORMAL. None if it is in no class folder."""
    fps: float | None = None
    """The frame rate. For a video file, it replaces the timestamps."""
    crops: tuple[Path, ...] = ()
    """The files of features that are split by crop."""
    frames_per_row: int | None = None
    frames: int | None = None
    """Its length, where the labels state it. With frames_per_row, it maps features to frames."""
    _hashed: dict[Path, Any] = field(default_factory=dict, compare=False, repr=False)
    """Shared with the copies that `replace` makes, so that the files are read only once."""

    @property
    def is_features(self) -> bool:
        return self.path.suffix.lower() in FEATURE_SUFFIXES and not self.path.is_dir()

    @property
    def has_timestamps(self) -> bool:
        """True for a video file. Frame folders and features need a frame rate."""
        return not (self.path.is_dir() or self.is_features)

    @property
    def anomalous(self) -> bool:
        return self.category not in (None, NORMAL)

    def pictures(self) -> list[Path]:
        """The files of a frame folder. ZoneMinder keeps other pictures beside its captures."""
        found = [path for path in entries(self.path) if path.suffix.lower() in IMAGE_SUFFIXES]
        return [path for path in found if path.stem.endswith(_CAPTURE)] or found

    @property
    def is_numbered(self) -> bool:
        """True for an event of ZoneMinder's, whose id may look like a time."""
        if self.path.stem == f"{self.path.parent.name}-video":
            return True
        return self.path.name.isdecimal() and any(self.path.glob(f"*{_CAPTURE}.jpg"))

    def timed_digest(self) -> str:
        """A hash of the content, and of any rate that replaces a video file's timestamps."""
        overridden = self.fps and self.has_timestamps
        return hash_json([self.digest(), float(self.fps or 0)]) if overridden else self.digest()

    def digest(self) -> str:
        """A hash of the content. It does not depend on the video's name or location."""
        if not self.path.is_dir():
            if self.path not in self._hashed:
                self._hashed[self.path] = hash_files(self.crops or [self.path])
            return self._hashed[self.path]
        if self.path not in self._hashed:
            frames = numbered_frames(self.pictures())
            self._hashed[self.path] = hash_files(frames.values()), list(frames)
        return hash_json([*self._hashed[self.path], float(self.fps or 0)])


def has_video_suffix(name: str) -> bool:
    return name[name.rfind(".") :].lower() in VIDEO_SUFFIXES


def is_video_file(path: Path) -> bool:
    return has_video_suffix(path.name) and not (path.is_dir() or path.is_fifo())


def is_frame_folder(path: Path) -> bool:
    """True for a folder of images alone. Images beside videos or folders are thumbnails."""
    if not (path.is_dir() and os.access(path, os.R_OK | os.X_OK)):
        return False
    inside = entries(path)
    return any(p.suffix.lower() in IMAGE_SUFFIXES for p in inside) and not any(
        is_video_file(p) or p.is_dir() for p in inside
    )


def source_at(path: Path, category: str | None = None, fps: float | None = None) -> Source:
    """`fps` is for a frame folder or features. A video file keeps its own timestamps."""
    name = (path.name or path.resolve().name) if path.is_dir() else path.stem
    source = Source(clean_name(name), path, category)
    return source if source.has_timestamps else replace(source, fps=fps)


def sources_in(folder: Path, category: str | None, fps: float | None) -> list[Source]:
    """The videos that are directly in a folder."""
    inside = entries(folder)
    paths = [path for path in inside if is_video_file(path) or is_frame_folder(path)]
    known = VIDEO_SUFFIXES | IMAGE_SUFFIXES | FEATURE_SUFFIXES | _SIDECARS
    if odd := [p.name for p in inside if p.is_file() and p.suffix.lower() not in known]:
        log.warning(
            f"{folder}: {len(odd)} files, such as {odd[0]}, are skipped because of their "
            "extension. If one is a video, name it directly or rename it to .mp4."
        )
    features = [path for path in inside if _is_feature_file(path)]
    if paths:  # Beside videos, a text file is a note or a list, whatever it begins with.
        features = [path for path in features if path.suffix.lower() != ".txt"]
    return [source_at(path, category, fps) for path in paths] + _join_crops(features, category, fps)


def _is_feature_file(path: Path) -> bool:
    """True for a .npy file, and for a text file that is empty or begins like a matrix."""
    if path.suffix.lower() not in FEATURE_SUFFIXES or path.is_dir():
        return False
    with path.open("rb") as file:
        start = file.read(64).removeprefix(codecs.BOM_UTF8)
    return path.suffix.lower() == ".npy" or bool(
        re.fullmatch(rb"([\s,;\d.e+-]|nan|inf)*\w{0,2}", start, re.I)
    )


def _join_crops(paths: list[Path], category: str | None, fps: float | None) -> list[Source]:
    """Makes a source of each file, but one source of NAME__0.npy, NAME__1.npy and so on.

    A set must be complete, or be a single crop, as some test sets are released.
    """
    sets: dict[Path, dict[int, Path]] = {}
    sources = []
    for path in paths:
        if match := _CROP.fullmatch(path.stem):
            sets.setdefault(path.with_stem(match["name"]), {})[int(match["crop"])] = path
        else:
            sources.append(source_at(path, category, fps))
    count = max((max(crops) + 1 for crops in sets.values()), default=0)
    for whole, crops in sets.items():
        files = tuple(crops[i] for i in sorted(crops))
        if len(files) not in (1, count):
            missing = min(set(range(count)) - set(crops))
            absent = files[0].with_stem(re.sub(r"[0-9]+$", str(missing), files[0].stem))
            raise UserError(f"{absent} is missing: the set needs crops 0 to {count - 1}.")
        sources.append(Source(clean_name(whole.stem), files[0], category, fps, files))
    return sources


def subfolders(folder: Path) -> list[Path]:
    """The folders in a folder that are not videos themselves."""
    return [path for path in entries(folder) if path.is_dir() and not is_frame_folder(path)]


def sources_below(folder: Path, fps: float | None, depth: float = math.inf) -> list[Source]:
    """The videos in a folder and in the folders below it, without UCSD's masks or our results."""
    found: list[Source] = []
    frame_folders: set[Path] = set()
    for inner in Tree(folder).folders(depth):
        if inner not in frame_folders:
            here = sources_in(inner, None, fps)
            frame_folders.update(source.path for source in here if not source.has_timestamps)
            masks = {f"{source.name}_gt" for source in here}
            found += [source for source in here if source.name not in masks]
    if any(source.has_timestamps for source in found):
        return [source for source in found if not _holds_snapshots(source, folder)]
    return found


def _holds_snapshots(source: Source, root: Path) -> bool:
    """True for a folder of the single pictures that a recorder keeps beside its videos."""
    folders = source.path.relative_to(root).parts
    return any(map(_SNAPSHOTS.fullmatch, folders)) and source.path.is_dir()


Found = tuple[Source, Path]
"""A video, and the folder under which it was found."""


def find_videos(paths: Iterable[Path], fps: float | None) -> list[Found]:
    """Video files, frame folders, and all of these under any other folder."""
    found: dict[Path, Found] = {}
    for path in paths:
        if path.is_fifo() or path.is_char_device() or str(path) == "-":
            raise UserError(f"{path} is a stream. `htsnet watch` scores those.")
        if not path.exists():
            raise UserError(f"{path} does not exist.")
        root = path.parent
        if _is_feature_file(path) and _CROP.fullmatch(path.stem):
            sources = [s for s in sources_in(path.parent, None, fps) if path in s.crops]
        elif not path.is_dir() or is_frame_folder(path):
            sources = [source_at(path, None, fps)]
        else:
            sources, root = sources_below(path, fps), path
        if not sources:
            raise UserError(f"{path} holds no video file and no folder of frames.")
        # Of a file and a link to it, the file counts.
        sources.sort(key=lambda source: not is_alias(source.path, root))
        found |= {source.path.resolve(): (source, root) for source in sources}
    return list(found.values())


def find_inputs(paths: Iterable[Path], fps: float | None) -> list[Source]:
    return named_by_paths(find_videos(paths, fps))


def with_path_names(found: Sequence[Found]) -> list[Source]:
    """Gives each video a name that no other has, unless they differ only in their extensions."""
    depths = [max(0, len(source.path.parts) - len(root.parts) - 1) for source, root in found]
    names = distinct_names([(s.path, s.name, n) for (s, _), n in zip(found, depths, strict=True)])
    return [replace(source, name=name) for (source, _), name in zip(found, names, strict=True)]


def named_by_paths(found: Sequence[Found]) -> list[Source]:
    return require_distinct_names(with_path_names(found))


def digest_of(sources: Iterable[Source]) -> str:
    """A hash of the videos' content and classes, in order."""
    return hash_json([(source.digest(), source.category) for source in sources])


def require_distinct_names(sources: list[Source]) -> list[Source]:
    seen: dict[str, Source] = {}
    for source in sources:
        if (twin := seen.setdefault(source.name.casefold(), source)) is not source:
            raise UserError(
                f"{twin.path} and {source.path} are both called {source.name!r}, "
                "so their results could not be told apart. Use just one of them."
            )
    return sources
