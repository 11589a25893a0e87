"""Sorts the weakly supervised benchmarks, as released, into training and test videos.

Their folders differ between the videos and each set of features, but the file names always state
the class.

UCF-Crime     Anomaly-Videos-Part-1/Abuse/  Testing_Normal_Videos_Anomaly/  Anomaly_Train.txt
XD-Violence   1-1004/ and videos/, or RGB/ and RGBTest/
RTFM          UCF_Train_ten_crop_i3d/ and UCF_Test_ten_crop_i3d/, or the same with SH
"""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from htsnet_jax.console import log
from htsnet_jax.datasets.labels.benchmark_formats import lines_of
from htsnet_jax.datasets.labels.read import LABEL_FILE, read_labels
from htsnet_jax.datasets.labels.truth import readings
from htsnet_jax.datasets.names import class_in_name, is_xd_violence, video_name
from htsnet_jax.errors import UserError
from htsnet_jax.video.sources import Source, entries, sources_below, subfolders

_DEPTH = 3
_TRAINING_LIST = re.compile(r"anomaly_train\.txt")
_COPIES = re.compile(r"normal_videos_(for_)?event", re.IGNORECASE)
"""UCF-Crime's folder for another task, which repeats 50 of the normal videos."""


def released_split(
    root: Path, fps: float | None
) -> tuple[list[Source], list[Source], Path | None] | None:
    """The training videos, the test videos and the labels. None if this is no such benchmark."""
    if not (sources := _named_videos(root, fps)):
        return None
    labels, listed = _nearest(root, LABEL_FILE), _nearest(root, _TRAINING_LIST)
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
            "for testing. Put the benchmark's annotation file in that folder."
        )
    return train, test, labels


def _named_videos(root: Path, fps: float | None) -> list[Source]:
    folders = [path for path in subfolders(root) if not _COPIES.match(path.name)]
    if {"rgb", "flow"} <= {path.name.lower() for path in folders}:
        log.info(f"{root} has features of RGB and of flow. Those of RGB are used.")
        folders = [path for path in folders if not path.name.lower().startswith("flow")]
    found = sources_below(root, fps, 0) + [
        source for folder in folders for source in sources_below(folder, fps, _DEPTH - 1)
    ]
    named = (replace(source, category=class_in_name(source)) for source in found)
    return [s for s in named if s.category and not _COPIES.match(s.path.parent.name)]


def _nearest(root: Path, name: re.Pattern[str]) -> Path | None:
    """The file of that name in the highest folder that has one."""
    folders = [root]
    for _ in range(_DEPTH):
        files = [path for folder in folders for path in entries(folder) if path.is_file()]
        if found := [path for path in files if name.fullmatch(path.name.lower())]:
            if any(path.read_bytes() != found[0].read_bytes() for path in found):
                raise UserError(f"{found[0]} and {found[-1]} could both be meant. Keep one there.")
            return found[0]
        folders = [inner for folder in folders for inner in subfolders(folder)]
    return None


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
