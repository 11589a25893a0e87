"""Finds the videos that a command is given."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from htsnet_jax.checks import PathArgument, PathArguments, as_list, refuse_url
from htsnet_jax.config import Config
from htsnet_jax.datasets import demo
from htsnet_jax.datasets.benchmarks import rate_of
from htsnet_jax.datasets.in_memory import dataset_in_memory, labels_in_memory
from htsnet_jax.datasets.labels.truth import Labels
from htsnet_jax.datasets.layout import Dataset, find_dataset
from htsnet_jax.messages import UserError
from htsnet_jax.runs.folder import RunFolder
from htsnet_jax.scoring.stream import TrainedModel
from htsnet_jax.system import cache_folder
from htsnet_jax.video.arrays import array_source
from htsnet_jax.video.sources import Found, Source, find_inputs, with_path_names

DataArgument = PathArgument | Mapping | list | tuple | np.ndarray
LabelsArgument = PathArgument | Mapping


def open_labels(labels: LabelsArgument | None) -> PathArgument | Labels | None:
    return labels_in_memory(labels) if isinstance(labels, Mapping) else labels


def open_dataset(
    data: DataArgument | None, config: Config, labels: LabelsArgument | None = None
) -> Dataset:
    """The data set in a folder or in memory, or the demo scene for None."""
    if data is None:
        return find_dataset(demo.cached_scene(cache_folder(config.machine)), demo.FPS)
    if isinstance(data, str | os.PathLike):
        file = Path(labels) if isinstance(labels, str | os.PathLike) else None
        found = find_dataset(Path(data), config.fps, config.part, file)
    else:
        found = dataset_in_memory(data, config.fps)
    return found.at_rate(config.fps)


def open_inputs(
    run: RunFolder, inputs: PathArguments, fps: float | None, frames_per_row: int | None
) -> list[Source]:
    """The videos to score.

    Without `fps`, a video that is part of a benchmark or of the run's data has the rate of that.
    """
    if not (paths := as_list(inputs)):
        raise UserError("There is no input. Name a video file or a folder.")
    return with_rates(run, find_inputs(map(Path, paths), fps), fps, frames_per_row)


def name_inputs(
    run: RunFolder, found: Sequence[Found], fps: float | None, frames_per_row: int | None
) -> dict[Path, list[Source]]:
    """The videos for a result folder, by the folder under which they were found."""
    by_root = defaultdict(list)
    sources = with_rates(run, with_path_names(found), fps, frames_per_row)
    for source, (_, root) in zip(sources, found, strict=True):
        by_root[root].append(source)
    return by_root


def with_rates(
    run: RunFolder, found: list[Source], fps: float | None, frames_per_row: int | None
) -> list[Source]:
    own, sources = run.tested_on.data, []
    for source in found:
        rate, takes_runs = fps, not (run.trained_on.own_clocks and source.has_timestamps)
        if rate is None and source.path.is_dir():
            rate = rate_of(source.path)
        if rate is None and own and takes_runs and source.path.resolve().is_relative_to(own):
            rate = run.config.fps
        per_row = frames_per_row or run.config.frames_per_row
        sources.append(replace(source, fps=rate, frames_per_row=per_row))
    return sources


def open_video(run: RunFolder, video: Any, fps: float | None, frames_per_row: int | None) -> Source:
    """One video, given as a path or as an array."""
    if not isinstance(video, str | os.PathLike):
        array = array_source("video", video, fps, features=not run.spec.is_video)
        return replace(array, frames_per_row=frames_per_row or run.config.frames_per_row)
    refuse_url("The video", video)
    source, *others = open_inputs(run, video, fps, frames_per_row)
    if others:
        raise UserError(f"{video} holds several videos. Name one.")
    return source


def model_at(run: RunFolder, threshold: float | None) -> TrainedModel:
    """The run's model, with another threshold if one is given."""
    return run.model() if threshold is None else replace(run.model(), threshold=float(threshold))
