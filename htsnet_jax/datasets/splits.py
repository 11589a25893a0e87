"""The weak protocols, which choose the videos that each fold trains on and scores."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from htsnet_jax.csv_files import read_csv_rows, write_csv
from htsnet_jax.datasets.benchmarks import ANOMALOUS
from htsnet_jax.datasets.labels.benchmark_formats import lines_of
from htsnet_jax.datasets.labels.truth import Truth
from htsnet_jax.datasets.layout import Dataset
from htsnet_jax.messages import UserError
from htsnet_jax.video.sources import NORMAL, Source

ONE_CLASS, CROSS_VALIDATED, SIX_FOUR = PROTOCOLS = ("one-class", "weak-cv", "weak-6+4")
GIVEN = "weak-given-split"

Split = dict[int, dict[str, str]]
"""For each fold from 1, each video's role: "train" or "test"."""

_SHANGHAITECH_LISTS = {"SH_Train.txt": "train", "SH_Test.txt": "test"}
_DRAWS, _DRAWN_ANOMALOUS, _DRAWN_NORMAL = 10, 6, 4


def videos_of(dataset: Dataset, truths: Mapping[str, Truth]) -> dict[str, Source]:
    """Every video, by folder and name. A test video's labels become one label for the video."""
    videos = {f"train/{source.name}": source for source in dataset.train}
    for source in dataset.test:
        category = source.category or (ANOMALOUS if truths[source.name].ranges else NORMAL)
        videos[f"test/{source.name}"] = dataclasses.replace(source, category=category)
    return videos


def draw_split(protocol: str, videos: Mapping[str, Source], seed: int) -> Split:
    rng = np.random.default_rng(seed)

    def shuffled(anomalous: bool, prefix: str = "") -> list[str]:
        keys = [k for k, s in videos.items() if s.anomalous == anomalous and k.startswith(prefix)]
        return [keys[i] for i in rng.permutation(len(keys))]

    def roles(trained: Sequence[str]) -> dict[str, str]:
        return {key: "train" if key in trained else "test" for key in videos}

    if protocol == CROSS_VALIDATED:
        if len(anomalous := shuffled(True, "test/")) < 2:
            raise UserError(f"{protocol} needs two anomalous test videos or more.")
        order = anomalous + shuffled(False, "test/")
        always = [key for key in videos if key.startswith("train/")]
        return {fold: roles(always + order[fold - 1 :: 2]) for fold in (1, 2)}
    if len(shuffled(True, "test/")) <= _DRAWN_ANOMALOUS or len(shuffled(False)) < _DRAWN_NORMAL:
        raise UserError(f"{protocol} needs 7 anomalous test videos and 4 normal videos or more.")
    # An anomalous training video has no frame labels, so it cannot be scored.
    unlabelled = shuffled(True, "train/")
    draws = (
        roles(shuffled(True, "test/")[:_DRAWN_ANOMALOUS] + shuffled(False)[:_DRAWN_NORMAL])
        for _ in range(_DRAWS)
    )
    return {
        fold: {key: role for key, role in draw.items() if key not in unlabelled}
        for fold, draw in enumerate(draws, start=1)
    }


def apply_split(dataset: Dataset, videos: Mapping[str, Source], split: Split, fold: int) -> Dataset:
    if fold not in split:
        raise UserError(f"--fold is {fold}, but the folds run from {min(split)} to {max(split)}.")
    if absent := [key for key in split[fold] if key not in videos]:
        raise UserError(f"The split names {absent[0]}, which is not in {dataset.root}.")
    train, test = (
        [source for key, source in videos.items() if split[fold].get(key) == role]
        for role in ("train", "test")
    )
    return dataclasses.replace(dataset, train=train, test=test)


def write_split(path: Path, split: Split) -> None:
    rows = ((fold, key, role) for fold, roles in split.items() for key, role in roles.items())
    write_csv(path, ("fold", "video", "role"), rows)


def read_split(path: Path) -> Split:
    if path.name in _SHANGHAITECH_LISTS:
        return _read_shanghaitech(path.parent)
    split: Split = {}
    for row in read_csv_rows(path, ("fold", "video", "role")):
        if (role := row.cells["role"].lower()) not in ("train", "test"):
            raise row.refuse("role", "train or test")
        roles = split.setdefault(row.whole_number("fold"), {})
        if roles.setdefault(row.cells["video"], role) != role:
            raise UserError(
                f"{row.where}: {row.cells['video']} cannot be both trained on and tested."
            )
    if not split:
        raise UserError(f"{path} holds no folds.")
    return split


def _read_shanghaitech(folder: Path) -> Split:
    """Its usual weak split. A four-digit suffix marks an anomalous video of the test folder."""
    roles: dict[str, str] = {}
    for file, role in _SHANGHAITECH_LISTS.items():
        for where, name in lines_of(folder / file):
            part = "test" if len(name.rpartition("_")[2]) == 4 else "train"
            if roles.setdefault(f"{part}/{name}", role) != role:
                raise UserError(f"{where}: {name} cannot be both trained on and tested.")
    return {1: roles}
