"""Finds the training videos, test videos and labels in a data set's folder.

DATA/train/NAME          normal footage
DATA/train/normal/NAME   or class folders, of which normal/ is one
DATA/train/CLASS/NAME
DATA/test/NAME           or test/CLASS/NAME
DATA/labels.csv          or an annotation file
"""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from htsnet_jax.datasets.benchmarks import recognise, scene_folder
from htsnet_jax.errors import UserError
from htsnet_jax.video.sources import (
    NORMAL,
    Source,
    clean_name,
    entries,
    is_frame_folder,
    require_distinct_names,
    sources_in,
    subfolders,
)


@dataclass(frozen=True)
class Dataset:
    root: Path
    train: list[Source]
    test: list[Source]
    labels: Path | None

    def at_rate(self, fps: float | None, files: bool) -> "Dataset":
        """A copy with this frame rate, if one is given. With `files`, video files take it too."""
        train, test = (
            [replace(s, fps=fps) if fps and (files or not s.has_timestamps) else s for s in sources]
            for sources in (self.train, self.test)
        )
        return replace(self, train=train, test=test)


def find_dataset(root: Path, fps: float | None = None, part: str | None = None) -> Dataset:
    """`fps` is the rate of frame folders and features. Video files keep their own."""
    if not root.is_dir():
        raise UserError(f"{root} is not a folder. --data takes one that holds train/ or test/.")
    root = scene_folder(root, part)
    if benchmark := recognise(root):
        rate = fps or benchmark.fps
        train = sources_in(benchmark.train, NORMAL, rate) if benchmark.train.is_dir() else []
        # UCSD keeps its pixel masks, as pictures, in folders beside the test clips.
        test = [s for s in sources_in(benchmark.test, None, rate) if not s.name.endswith("_gt")]
        return Dataset(
            root, require_distinct_names(train), require_distinct_names(test), benchmark.labels
        )
    inside = {path.name.lower(): path for path in entries(root)}
    if "train" not in inside and "test" not in inside:
        raise UserError(
            f"{root} has no train/ or test/. --data takes the folder above those, with the normal "
            "videos in train/."
        )
    train = _split(inside.get("train"), fps, training=True)
    test = _split(inside.get("test"), fps, training=False)
    if len({source.is_features for source in train + test}) > 1:
        odd = next(source for source in train + test if source.is_features)
        raise UserError(f"{root} mixes videos with features, such as {odd.path}. Keep one kind.")
    return Dataset(root, train, test, _label_file(inside))


def _label_file(inside: dict[str, Path]) -> Path | None:
    if "labels.csv" in inside:
        return inside["labels.csv"]
    found = [path for name, path in inside.items() if re.fullmatch(r".*annotations?\.txt", name)]
    if len(found) > 1:
        raise UserError(f"{found[0]} and {found[1].name} could both be the labels. Keep one there.")
    return found[0] if found else None


def _split(folder: Path | None, fps: float | None, training: bool) -> list[Source]:
    if folder is None:
        return []
    if is_frame_folder(folder):
        raise UserError(f"{folder} holds frames. Give each video's frames a folder inside it.")
    loose = sources_in(folder, NORMAL if training else None, fps)
    classes = subfolders(folder)
    if loose and classes:
        raise UserError(
            f"{folder} has both videos ({loose[0].path.name}) and a folder that holds no frames "
            f"({classes[0].name}). Put every video in a class folder, or none."
        )
    if training and classes and not any(path.name.lower() == NORMAL for path in classes):
        raise UserError(f"{folder} has class folders, so it needs normal/ beside them.")
    return require_distinct_names(loose + [s for path in classes for s in _class(path, fps)])


def _class(folder: Path, fps: float | None) -> list[Source]:
    category = NORMAL if folder.name.lower() == NORMAL else clean_name(folder.name)
    if nested := subfolders(folder):
        raise UserError(f"{nested[0]} is not a video. A class folder holds its videos directly.")
    if not (sources := sources_in(folder, category, fps)):
        raise UserError(f"{folder} holds no video. Fill it or remove it.")
    return sources
