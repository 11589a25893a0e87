"""Sorts the weakly supervised benchmarks, as released, into training and test videos.

Their folders differ between the videos and each set of features, but the file names always state
the class.

UCF-Crime     Anomaly-Videos-Part-1/Abuse/  Testing_Normal_Videos_Anomaly/  Anomaly_Train.txt
XD-Violence   1-1004/ and videos/, or RGB/ and RGBTest/
RTFM          UCF_Train_ten_crop_i3d/ and UCF_Test_ten_crop_i3d/, or the same with SH
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from htsnet_jax.datasets.benchmarks import class_in_name, is_xd_violence, video_name
from htsnet_jax.datasets.labels.benchmark_formats import lines_of
from htsnet_jax.datasets.labels.read import LABEL_FOLDERS, labels_among, read_labels
from htsnet_jax.datasets.labels.truth import readings
from htsnet_jax.messages import UserError, log
from htsnet_jax.video.sources import Source, sources_below, subfolders
from htsnet_jax.video.tree import entries

_DEPTH = 3
_TRAINING_LIST = "anomaly_train.txt"
_COPIES = re.compile(r"normal_videos_(for_)?event", re.IGNORECASE)
"""UCF-Crime's folder for another task, which repeats 50 of the normal videos."""


def released_split(
    root: Path, fps: float | None, labels: Path | None = None
) -> tuple[list[Source], list[Source], Path | None] | None:
    """The training videos, the test videos and the labels. None if this is no such benchmark."""
    if not (sources := _named_videos(root, fps)):
        return None
    labels = labels or next(filter(None, map(labels_among, _levels(root))), None)
    files = (path for level in _levels(root) for path in level)
    listed = next((path for path in files if path.name.lower() == _TRAINING_LIST), None)
    annotated = _among(sources, read_labels(labels).named if labels else ())
    # XD-Violence's annotation leaves out the normal test videos, which lie beside the others.
    folders = {source.path.parent for source in annotated if is_xd_violence(source)}
    tested = {source.path for source in annotated} | {
        source.path
        for source in sources
        if source.path.parent in folders
        or "test" in str(source.path.parent.relative_to(root)).lower()
    }
    train = [source for source in sources if source.path not in tested]
    test = [source for source in sources if source.path in tested]
    if listed:
        train = _listed(train, listed)
    elif not any(source.anomalous for source in test):
        raise UserError(
            f"{root} holds a benchmark's videos, but nothing says which of the anomalous ones are "
            "for testing. Put the benchmark's annotation file there, or give it as --labels."
        )
    return train, test, labels


def _named_videos(root: Path, fps: float | None) -> list[Source]:
    def inside(source: Source) -> list[str]:
        return [name.lower() for name in source.path.parent.relative_to(root).parts]

    skipped = {*LABEL_FOLDERS, "test_pixel_mask"}
    named = [
        replace(source, category=category)
        for source in sources_below(root, fps, _DEPTH)
        if (category := class_in_name(source))
        and not any(name in skipped or _COPIES.match(name) for name in inside(source))
    ]
    if {"rgb", "flow"} <= {name for source in named for name in inside(source)}:
        log.info(f"{root} has features of RGB and of flow. Those of RGB are used.")
        return [s for s in named if not any(name.startswith("flow") for name in inside(s))]
    return named


def _levels(root: Path) -> Iterator[list[Path]]:
    """The contents of a folder, then those of its folders, and so on."""
    folders = [root]
    for _ in range(_DEPTH):
        yield [path for folder in folders for path in entries(folder)]
        folders = [inner for folder in folders for inner in subfolders(folder)]


def _among(sources: list[Source], written: Iterable[str]) -> list[Source]:
    names = {reading for name in written for reading in readings(name)}
    return [source for source in sources if video_name(source.name).casefold() in names]


def _listed(sources: list[Source], file: Path) -> list[Source]:
    names = [line for _, line in lines_of(file)]
    kept = _among(sources, names)
    if len(kept) < len(names):
        log.warning(f"{file} lists {len(names)} training videos, but only {len(kept)} are here.")
    if len(kept) < len(sources):
        log.warning(f"{len(sources) - len(kept)} videos are left out, since {file} lacks them.")
    return kept
