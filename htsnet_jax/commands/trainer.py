"""Turns a data set into a run: checks it, prepares it, and stores the result."""

import os
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax

from htsnet_jax.checks import PathArgument, checked
from htsnet_jax.commands.inputs import DataArgument, LabelsArgument, open_dataset, open_labels
from htsnet_jax.config import Config, Table, with_connected_cues
from htsnet_jax.csv_files import write_csv
from htsnet_jax.datasets import splits
from htsnet_jax.datasets.download import Backbone, find_backbone
from htsnet_jax.datasets.in_memory import IN_MEMORY
from htsnet_jax.datasets.labelled import LabelledDataset, with_labels
from htsnet_jax.datasets.layout import Dataset
from htsnet_jax.files import hash_json
from htsnet_jax.messages import UserError, log
from htsnet_jax.model.own_encoder import fingerprint
from htsnet_jax.runs.folder import CLEANED_LABELS, WITHOUT_EVENT, RunFolder
from htsnet_jax.runs.records import TestedOn, TrainedOn
from htsnet_jax.scoring.patterns import in_events
from htsnet_jax.scoring.stream import TrainedModel, score_segments
from htsnet_jax.system import versions
from htsnet_jax.training.calibration import find_threshold
from htsnet_jax.training.data.training_set import TrainingSet, prepare
from htsnet_jax.training.fit import Plan
from htsnet_jax.training.patches import weights_of
from htsnet_jax.training.phase import Setup, resolve_defaults
from htsnet_jax.training.sharding import Devices
from htsnet_jax.training.state import State
from htsnet_jax.training.weak.pseudo_labels import write_labels
from htsnet_jax.video.decode import count_frames, recording_of
from htsnet_jax.video.features import row_edges
from htsnet_jax.video.input_spec import InputKind
from htsnet_jax.video.sources import Source, digest_of


@dataclass(frozen=True)
class DataOptions:
    """The options of `htsnet train` that say which data to use."""

    data: DataArgument | None
    labels: LabelsArgument | None = None
    subset: bool = False
    protocol: str | None = None
    fold: int | None = None
    split: PathArgument | None = None
    on_val: bool = False
    """Give the results on the validation videos, and leave the test videos unscored."""
    ablations: bool = False
    """Also score them without each cue."""


class TrainingJob:
    """Making one refuses all that shows without decoding. Only `plan` reads the training videos."""

    def __init__(
        self,
        dataset: Dataset,
        options: DataOptions,
        config: Config,
        network: nn.Module | None,
        earlier: RunFolder | None = None,
    ) -> None:
        """`earlier` is the run that this job resumes."""
        self.config, self.network, self.earlier = replace(config, table=Table()), network, earlier
        whole = with_labels(
            dataset, config.frames_per_row, open_labels(options.labels), options.subset
        )
        self.labelled, self.split, self.options = _apply_protocol(whole, options, config.seed)
        self.protocol = _announce(self.labelled.dataset, self.options.protocol)
        _check_scored_videos(self.labelled)
        self.sources, self.backbone = self.labelled.dataset.train, None
        if InputKind.of(self.sources[0], config) is InputKind.BACKBONE:
            stored = earlier and earlier.backbone()
            self.backbone = stored or find_backbone(str(config.encoder.backbone))
        self.digest = hash_json([digest_of(self.sources), self.backbone and self.backbone.digest])
        self.tested_on = _tested_on(whole, options)

    @cached_property
    def plan(self) -> Plan:
        patches = self._patch_weights()
        data = prepare(self.sources, self.config, self.backbone)
        config = resolve_defaults(self.config, data)
        setup = Setup(config, data, Devices.all(), self.network, patches)
        if self.earlier:
            return Plan(setup)
        connected = replace(setup, config=with_connected_cues(setup.config))
        left_out = set(setup.detector.cues) - set(connected.detector.cues)
        for name in {cue.event_name for cue in left_out}:
            log.warning(
                f"The {name} cue is left out: with graph.anchored false, the head ignores it."
            )
        return Plan(connected)

    def _patch_weights(self) -> Backbone | None:
        """Finds and checks DINOv2's weights, so that a mistake shows before the footage is read."""
        config = self.config if self.earlier else with_connected_cues(self.config)
        if not InputKind.of(self.sources[0], config).uses_patches(config):
            return None
        instead = " Or use --config offline, which needs no download and finds less."
        backbone = find_backbone(str(config.patches.backbone), "patches.backbone", instead)
        weights_of(backbone, config.patches.taps, grid=(1, 1))
        return backbone

    def run_at(self, out: Path) -> RunFolder:
        """The run that this job makes. Nothing is written yet."""
        config, data = self.plan.setup.config, self.plan.setup.data
        if self.earlier:
            return replace(self.earlier, config=config, tested_on=self.tested_on)
        trained_on = TrainedOn(
            input=data.spec.kind.value,
            size=data.spec.size if data.spec.is_video else None,
            width=data.spec.feature_dim or None,
            crops=data.spec.crops or None,
            classes=data.classes,
            train_digest=self.digest,
            videos=tuple(source.digest() for source in self.sources),
            protocol=self.protocol,
            fold=self.options.fold,
            encoder=fingerprint(self.network, data.spec, config) if self.network else None,
        )
        return RunFolder(out, config, trained_on, self.tested_on, network=self.network)

    def begin(self, run: RunFolder) -> None:
        run.begin(self.plan.setup.data.backgrounds(), self.split, self.backbone)

    def finish(self, run: RunFolder, state: State) -> None:
        """Sets the threshold, and writes what weak training found. One host is enough for this."""
        data, model = self.plan.setup.data, self.plan.setup.model(state.variables)
        threshold = find_threshold(model, data)
        if threshold.caution:
            log.warning(threshold.caution)
        if data.classes:
            write_labels(run.path / CLEANED_LABELS, data, jax.device_get(state.labels))
            _list_misses(run.path / WITHOUT_EVENT, replace(model, threshold=threshold.value), data)
        run.finish(threshold, about_training(data, self.sources))
        log.info(f"Trained {run.path}. Its alarm threshold is {threshold.value:.3f}.")


class Trainer:
    """Prepares data for training in your own loop. docs/extending.md shows such a loop."""

    @checked
    def __init__(
        self,
        config: Config | None = None,
        data: DataArgument | None = None,
        labels: LabelsArgument | None = None,
        encoder: nn.Module | None = None,
    ) -> None:
        """The arguments are those of `train`."""
        config = config or Config()
        dataset = open_dataset(data, config, labels)
        self._job = TrainingJob(dataset, DataOptions(data, labels), config, encoder)
        self._run, self._began = self._job.run_at(Path()), time.monotonic()
        self.phases = self._job.plan.phases

    def initial_state(self) -> State:
        return self._job.plan.initial_state()

    @checked
    def save(self, state: State, out: PathArgument) -> None:
        """Sets the threshold and writes a new run, which every command takes."""
        run = replace(self._run, path=Path(out))
        if int(state.step) != run.last_step:
            raise UserError("The state is not that of a finished run. Begin and finish each phase.")
        if RunFolder.find(run.path):
            raise UserError(f"{out} holds a run already. Choose another folder.")
        with run.locked():
            self._job.begin(run)
            with run.recorder(began=self._began) as recorder:
                recorder.save(run.last_step, state.items())
            self._job.finish(run, state)


def about_training(data: TrainingSet, sources: Sequence[Source]) -> dict[str, Any]:
    """What a run stores about its making, for `htsnet info`."""
    days = sorted(start.date().isoformat() for s in sources if (start := recording_of(s).start))
    return {
        "finished": datetime.now().astimezone().isoformat(timespec="seconds"),
        "normal_hours": data.hours(held_out=False) if data.spec.is_video else None,
        "recorded": days[:1] + days[-1:],
        "versions": versions(),
    }


def _list_misses(path: Path, model: TrainedModel, data: TrainingSet) -> None:
    """Lists the anomalous training videos that the pattern classifier could not learn from."""
    missed = [
        (video.source.name, video.source.category)
        for video in data.anomalous_videos
        if not in_events(model, score_segments(model, video.segments())).any()
    ]
    write_csv(path, ("video", "class"), missed)
    if missed:
        log.warning(
            f"{len(missed)} of {len(data.anomalous_videos)} anomalous training videos, such as "
            f"{missed[0][0]}, have no event, so the pattern classifier did not learn from them. "
            f"{path} lists them."
        )


def _apply_protocol(
    whole: LabelledDataset, options: DataOptions, seed: int
) -> tuple[LabelledDataset, splits.Split | None, DataOptions]:
    """The fold to train and test on, all folds, and the options with their defaults filled in."""
    protocol = options.protocol or (splits.GIVEN if options.split else None)
    if protocol in (splits.CROSS_VALIDATED, splits.SIX_FOUR) or (
        options.split and protocol == splits.GIVEN
    ):
        videos, fold = whole.videos(), 1 if options.fold is None else int(options.fold)
        if options.split:
            split = splits.read_split(Path(options.split))
        else:
            split = splits.draw_split(protocol, videos, seed)
        return whole.fold(split, fold), split, replace(options, protocol=protocol, fold=fold)
    if protocol not in (None, splits.ONE_CLASS):
        raise UserError(f"--protocol is {protocol}; choose from {', '.join(splits.PROTOCOLS)}.")
    if options.fold is not None or options.split:
        raise UserError("--fold and --split need --protocol weak-cv or weak-6+4.")
    return whole, None, options


def _announce(dataset: Dataset, protocol: str | None) -> str:
    """Says which kind of training this is, and gives the protocol's name to store."""
    if not dataset.train:
        raise UserError(f"{dataset.root} has no training videos. Put normal ones in train/.")
    classes = Counter(source.category for source in dataset.train if source.anomalous)
    normal = len(dataset.train) - classes.total()
    if not classes:
        log.info(f"One-class training. Normal videos: {normal}.")
        return protocol or splits.ONE_CLASS
    if protocol == splits.ONE_CLASS:
        raise UserError(f"{dataset.root} has anomalous training videos, so it is not one-class.")
    each = ", ".join(f"{name} {count}" for name, count in classes.items())
    log.info(f"Weak supervision. Normal videos: {normal}; anomalous: {classes.total()} ({each}).")
    return protocol or "weak"


def _check_scored_videos(labelled: LabelledDataset) -> None:
    """Refuses before training what would spoil the validation or the evaluation."""
    dataset = labelled.dataset
    seen = {source.digest(): source for source in dataset.train}
    for kind, sources, truths in (
        ("test", dataset.test, labelled.truths),
        ("validation", dataset.val, labelled.val_truths),
    ):
        for source in sources:
            if twin := seen.get(source.digest()):
                raise UserError(
                    f"The {kind} video {source.path} is a copy of {twin.path}. Remove one."
                )
            if truths and source.is_features and source.frames_per_row is None:
                row_edges(source, 1, None)
            if truths and not (source.is_features or source.has_timestamps):
                truths[source.name].require_length(source.name, count_frames(source))
    if dataset.val:
        by_class = "their classes" if any(s.anomalous for s in dataset.val) else "no labels"
        known = "labelled frames" if labelled.val_truths else by_class
        log.info(f"Validation videos: {len(dataset.val)}, with {known}.")


def _tested_on(whole: LabelledDataset, options: DataOptions) -> TestedOn:
    data, labels = options.data, options.labels
    root = str(whole.dataset.root.resolve()) if isinstance(data, str | os.PathLike) else IN_MEMORY
    return TestedOn(
        data=None if data is None else root,
        labels=str(Path(labels).resolve()) if isinstance(labels, str | os.PathLike) else None,
        subset=bool(options.subset),
        tests=tuple(source.digest() for source in whole.dataset.test),
        labels_digest=whole.labels_digest,
    )
