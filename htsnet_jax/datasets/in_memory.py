"""Makes a data set and its labels from Python's lists and dicts, laid out like the folders."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from htsnet_jax.checks import refuse_url
from htsnet_jax.datasets.benchmarks import class_of_folder
from htsnet_jax.datasets.labels.per_frame import truth_from_flags, truth_from_masks
from htsnet_jax.datasets.labels.truth import Labels
from htsnet_jax.datasets.layout import Dataset, checked_dataset
from htsnet_jax.messages import UserError
from htsnet_jax.video.arrays import array_source
from htsnet_jax.video.sources import NORMAL, Source, find_inputs

IN_MEMORY = "<data>"
"""In place of a data set's folder, in messages and in run.json."""

_PARTS = ("train", "test", "val")


def dataset_in_memory(data: Mapping | list | tuple | np.ndarray, fps: float | None) -> Dataset:
    """`data` is the normal videos, or a dict with any of the keys train, test and val."""
    parts = data if isinstance(data, Mapping) else {"train": data}
    if unknown := [key for key in parts if key not in _PARTS]:
        raise UserError(f"data has the key {unknown[0]!r}; its keys must be train, test or val.")
    train, test, val = (_part(name, parts.get(name, []), fps) for name in _PARTS)
    return checked_dataset(Dataset(Path(IN_MEMORY), train, test, None, val))


def _part(part: str, videos: Any, fps: float | None) -> list[Source]:
    """Videos, or a dict of videos for each class."""
    groups = isinstance(videos, Mapping) and [_is_group(value) for value in videos.values()]
    if not groups or not any(groups):
        return _videos(part, videos, NORMAL if part == "train" else None, fps)
    if not all(groups):
        raise UserError(f"data[{part!r}] mixes videos with classes. Give each class a list.")
    return [
        source
        for name, own in videos.items()
        for source in _videos(f"{part}-{name}", own, class_of_folder(str(name)), fps)
    ]


def _is_group(value: Any) -> bool:
    return isinstance(value, Mapping | list | tuple)


def _videos(prefix: str, videos: Any, category: str | None, fps: float | None) -> list[Source]:
    """One video, a list of them, or a dict of them by name. A path in a list keeps its name."""
    if isinstance(videos, Mapping):
        sources = [replace(_video(str(k), v, fps), name=str(k)) for k, v in videos.items()]
    else:
        listed = videos if _is_group(videos) else [videos]
        sources = [_video(f"{prefix}-{i}", video, fps) for i, video in enumerate(listed, start=1)]
    return [replace(source, category=category) for source in sources]


def _video(name: str, video: Any, fps: float | None) -> Source:
    if not isinstance(video, str | os.PathLike):
        return array_source(name, video, fps)
    refuse_url("A video in data", video)
    source, *others = find_inputs([Path(video)], fps)
    if others:
        raise UserError(f"{video} holds several videos. Name each one.")
    return source


def labels_in_memory(labels: Mapping) -> Labels:
    """For each video's name, a 0 or 1 for each frame, or a mask for each frame."""
    named = {}
    for name, values in labels.items():
        where = f"labels[{name!r}]"
        try:
            array = np.asarray(values, float if isinstance(values, list | tuple) else None)
        except (TypeError, ValueError):
            raise UserError(f"{where} must hold a 0 or 1 for each frame.") from None
        if array.ndim == 3:
            named[str(name)] = truth_from_masks(array.view, where)
        else:
            named[str(name)] = truth_from_flags(array, where)
    return Labels(Path("labels"), named, unlisted=None)
