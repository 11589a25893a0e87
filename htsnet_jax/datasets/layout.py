"""Finds the training videos, test videos and labels in a data set's folder.

DATA/train/NAME          normal footage, also in dated folders at any depth
DATA/train/normal/NAME   or class folders, of which normal/ is one
DATA/train/CLASS/NAME
DATA/test/NAME           or test/CLASS/NAME
DATA/val/NAME            optional, like test/
DATA/labels.csv          or an annotation file, or a folder gt/
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from htsnet_jax.datasets.benchmarks import class_in_name, class_of_folder, recognise, scene_folder
from htsnet_jax.datasets.labels.read import labels_among
from htsnet_jax.datasets.released import released_split
from htsnet_jax.messages import UserError
from htsnet_jax.video.cameras import of_camera, refuse_several_cameras
from htsnet_jax.video.recorder import dated_depth, is_numbered
from htsnet_jax.video.sources import (
    NORMAL,
    Source,
    is_frame_folder,
    named_by_paths,
    require_distinct_names,
    source_at,
    sources_below,
    sources_in,
    subfolders,
)
from htsnet_jax.video.tree import RESULTS_RECORD, entries

_WRAPPERS = ("frames", "videos")
"""A split's only folder is not a class if it has one of these names."""


@dataclass(frozen=True)
class Dataset:
    root: Path
    train: list[Source]
    test: list[Source]
    labels: Path | None
    val: list[Source] = field(default_factory=list)
    val_labels: Path | None = None
    """If the validation videos have a label file of their own."""

    def at_rate(self, fps: float | None) -> "Dataset":
        """A copy with this frame rate, if one is given."""
        return self.with_each(lambda source: replace(source, fps=fps or source.fps))

    def with_own_clocks(self) -> "Dataset":
        return self.with_each(lambda s: replace(s, fps=None) if s.has_timestamps else s)

    def of_one_camera(self, name: str | None) -> "Dataset":
        """The named camera's videos. Without a name, the normal ones must not be from several."""
        if name is None:
            normal = [s for s in self.train if not (s.anomalous or s.is_features)]
            refuse_several_cameras(normal, self.root)
            return self
        # Test videos that were picked by hand may lack the camera's name.
        test, val = (
            of_camera(part, name, required=False) or part for part in (self.test, self.val)
        )
        return replace(self, train=of_camera(self.train, name), test=test, val=val)

    def with_each(self, change: Callable[[Source], Source]) -> "Dataset":
        train, test, val = ([*map(change, part)] for part in (self.train, self.test, self.val))
        return replace(self, train=train, test=test, val=val)


def find_dataset(
    root: Path, fps: float | None = None, part: str | None = None, labels: Path | None = None
) -> Dataset:
    """`fps` is the rate of frame folders and features. `labels` replaces the folder's own."""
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
    inside = {path.name.lower(): path for path in entries(root) if path.is_dir()}
    if "train" in inside or "test" in inside:
        train = _split(inside.get("train"), fps, training=True)
        test, val = (_split(inside.get(name), fps, training=False) for name in ("test", "val"))
        val_labels = labels_among(entries(inside["val"])) if val else None
        labels = labels or labels_among(entries(root))
        return checked_dataset(Dataset(root, train, test, labels, val, val_labels))
    if released := released_split(root, fps, labels):
        return checked_dataset(Dataset(root, *released))
    raise UserError(
        f"{root} has no train/ or test/. --data takes the folder above those, with the normal "
        "videos in train/."
    )


def training_videos(root: Path, fps: float | None) -> list[Source]:
    """Those of a data set. If the folder has no train/, all videos in it, as normal footage."""
    if not root.is_dir():
        raise UserError(f"{root} is not a folder. --data takes one that holds the videos.")
    if inside := [path for path in entries(root) if path.name.lower() == "train"]:
        return _split(inside[0], fps, training=True)
    if is_frame_folder(root):
        return [source_at(root, NORMAL, fps)]
    return named_by_paths([(replace(s, category=NORMAL), root) for s in sources_below(root, fps)])


def checked_dataset(dataset: Dataset) -> Dataset:
    parts = dataset.train, dataset.test, dataset.val
    sources = [source for part in parts for source in require_distinct_names(part)]
    if len({source.is_features for source in sources}) > 1:
        odd = next(source for source in sources if source.is_features)
        raise UserError(
            f"{dataset.root} mixes videos with features, such as {odd.path}. Keep one kind."
        )
    return dataset


def _split(folder: Path | None, fps: float | None, training: bool) -> list[Source]:
    if folder is None:
        return []
    if is_frame_folder(folder):
        raise UserError(f"{folder} holds frames. Give each video's frames a folder inside it.")
    inner = [path for path in subfolders(folder) if not (path / RESULTS_RECORD).exists()]
    loose = sources_below(folder, fps, depth=0)
    if not loose and [path.name.lower() in _WRAPPERS for path in inner] == [True]:
        return _split(inner[0], fps, training)
    if _is_recorder_tree(folder, inner, fps):
        found = [
            replace(source, category=class_in_name(source) or (NORMAL if training else None))
            for source in sources_below(folder, fps)
        ]
        return named_by_paths([(source, folder) for source in found])
    if loose or any(is_numbered(path.name) for path in inner):
        other = loose[0].path if loose else next(p for p in inner if is_numbered(p.name))
        named = next((path for path in inner if not is_numbered(path.name)), inner[-1])
        raise _two_readings(folder, f"holds both {other.name} and {named.name}")
    if training and not any(class_of_folder(path.name) == NORMAL for path in inner):
        raise _two_readings(folder, f"has folders such as {inner[0].name}, but no normal/")
    return named_by_paths([(source, folder) for path in inner for source in _class(path, fps)])


def _is_recorder_tree(folder: Path, inner: list[Path], fps: float | None) -> bool:
    """True if the folders are dates, hours or numbers, or a single camera's that holds those."""
    if sorted(path.name for path in inner) == ["0", "1"]:
        return False  # These are also the usual names of two classes.
    if len(inner) == 1 and class_of_folder(inner[0].name) != NORMAL:
        dated = [dated_depth(source.path) for source in sources_below(inner[0], fps)]
        deeper = subfolders(inner[0])
        if any(dated) or (deeper and all(is_numbered(path.name) for path in deeper)):
            return not sources_below(folder, fps, depth=0) or is_numbered(inner[0].name)
    return all(is_numbered(path.name) for path in inner)


def _two_readings(folder: Path, finding: str) -> UserError:
    return UserError(
        f"{folder} {finding}, which can be read in two ways. If all of it is normal footage, move "
        f"it into {folder / NORMAL}. If the folders are classes, put the normal videos there, and "
        "the others in a folder beside it for each class. A number or a date is never a class."
    )


def _class(folder: Path, fps: float | None) -> list[Source]:
    if not (sources := sources_below(folder, fps)):
        raise UserError(f"{folder} holds no video. Fill it or remove it.")
    return [replace(source, category=class_of_folder(folder.name)) for source in sources]
