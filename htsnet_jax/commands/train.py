"""htsnet train"""

import shutil
from collections import Counter
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np

from htsnet_jax import hosts
from htsnet_jax.commands.datasets import digest_of, open_dataset, with_labels
from htsnet_jax.commands.evaluate import evaluate
from htsnet_jax.config import Config, Table, settle
from htsnet_jax.console import log
from htsnet_jax.data import splits
from htsnet_jax.data.camera import known_backgrounds
from htsnet_jax.data.features import row_edges
from htsnet_jax.data.layout import Dataset
from htsnet_jax.data.pretrained import find_weights
from htsnet_jax.errors import UserError
from htsnet_jax.evaluation.outcome import Outcome
from htsnet_jax.files import hash_files, hash_json, whole_folder
from htsnet_jax.run import BACKBONE, BACKGROUNDS, SPLIT, Origin, Run, claim, require_same_recipe
from htsnet_jax.training.fit import fit
from htsnet_jax.training.material import Material, prepare


def train(
    config: Config | None = None,
    data: str | Path | None = None,
    out: str | Path = "runs/default",
    subset: bool = False,
    protocol: str | None = None,
    fold: int | None = None,
    split: str | Path | None = None,
    labels: str | Path | None = None,
) -> Outcome | None:
    """Trains or resumes the run `out`, then evaluates it if the data has labelled test videos.

    Without `data` it uses the built-in generated scene. Without `protocol`, the data's layout
    decides between one-class training and weak supervision.
    """
    config, out = replace(config or Config(), table=Table()), Path(out)
    require_same_recipe(out, config)
    hosts.join(config.machine)
    if data is None:
        log.info("No --data was given, so this trains on the built-in generated scene.")
    labelled = whole = with_labels(
        open_dataset(data, config), config.frames_per_row, labels, subset
    )
    folds = None
    if split and protocol is None:
        protocol = splits.GIVEN
    if protocol in (splits.CROSS_VALIDATED, splits.SIX_FOUR) or (
        split and protocol == splits.GIVEN
    ):
        clips, fold = whole.clips(), 1 if fold is None else fold
        folds = (
            splits.read_split(Path(split))
            if split
            else splits.draw_split(protocol, clips, config.seed)
        )
        labelled = whole.fold(folds, fold)
    elif fold is not None or split or protocol not in (None, splits.ONE_CLASS):
        raise UserError(
            "--protocol must be weak-cv or weak-6+4, with --fold or --split, or one-class."
        )
    dataset = labelled.dataset
    weak = _announce(dataset, protocol)
    _check(dataset, labelled.truths is not None)

    backbone = _backbone(config, out, dataset)
    material = prepare(dataset.train, config, backbone)
    config = settle(config, material.seconds, material.width is not None)
    origin = Origin(
        train_digest=hash_json([digest_of(dataset.train), backbone and hash_files([backbone])]),
        videos=tuple(source.digest() for source in dataset.train),
        size=material.size,
        width=material.width,
        classes=material.classes,
        protocol=protocol or ("weak" if weak else splits.ONE_CLASS),
        fold=fold,
        data=None if data is None else str(dataset.root.resolve()),
        labels=None if labels is None else str(Path(labels).resolve()),
        subset=subset,
        crops=None if material.size else material.videos[0].size[0],
        tests=tuple(source.digest() for source in whole.dataset.test),
        labels_digest=whole.labels_digest,
    )
    leader = hosts.is_leader()
    with claim(out, config, origin) if leader else nullcontext(Run(out, config, origin)) as run:
        if leader:
            _store_extras(out, material, folds, backbone)
        (finished,) = hosts.agree(leader and run.finished)
        if finished:
            log.info(f"{out} has finished training already.")
        else:
            fit(run, material)
        if leader and not finished:
            log.info(f"Trained {out}. Its alarm threshold is {run.threshold():.3f}.")
        # Orbax restores on all hosts together, and the others need not wait for the evaluation.
        variables = run.variables()
        hosts.leave(config.machine)
        return evaluate(out, variables=variables) if leader and labelled.truths else None


def _store_extras(
    out: Path, material: Material, folds: splits.Split | None, backbone: Path | None
) -> None:
    with whole_folder(out) as folder:
        if folds:
            splits.write_split(folder / SPLIT, folds)
        if not material.width:
            np.save(folder / BACKGROUNDS, known_backgrounds(material.videos))
        if backbone and not (out / BACKBONE).exists():
            shutil.copyfile(backbone, folder / BACKBONE)


def _announce(dataset: Dataset, protocol: str | None) -> bool:
    """Says which kind of training this is, and gives True for weak supervision."""
    if not dataset.train:
        raise UserError(f"{dataset.root} has no training videos. Put normal ones in train/.")
    classes = Counter(source.category for source in dataset.train if source.anomalous)
    normal = len(dataset.train) - classes.total()
    if not classes:
        log.info(f"One-class training. Normal videos: {normal}.")
    elif protocol == splits.ONE_CLASS:
        raise UserError(f"{dataset.root} has anomalous training videos, so it is not one-class.")
    else:
        each = ", ".join(f"{name} {count}" for name, count in classes.items())
        log.info(
            f"Weak supervision. Normal videos: {normal}; anomalous: {classes.total()} ({each})."
        )
    return bool(classes)


def _check(dataset: Dataset, evaluated: bool) -> None:
    """What would spoil the evaluation is refused before training, not after."""
    seen = {source.digest(): source for source in dataset.train}
    for source in dataset.test:
        if twin := seen.get(source.digest()):
            raise UserError(f"The test video {source.path} is a copy of {twin.path}. Remove one.")
        if evaluated and source.is_features and source.frames_per_row is None:
            row_edges(source, 1, None)


def _backbone(config: Config, out: Path, dataset: Dataset) -> Path | None:
    if config.encoder.backbone is None:
        return None
    if dataset.train[0].is_features:
        raise UserError(f"{dataset.root} holds features already. Leave encoder.backbone unset.")
    return out / BACKBONE if (out / BACKBONE).exists() else find_weights(config.encoder.backbone)
