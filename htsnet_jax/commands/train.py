"""`htsnet train`: trains or resumes a run, and evaluates it."""

import os
from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import flax.linen as nn

from htsnet_jax.checks import PathArgument, checked
from htsnet_jax.commands.about import about_training
from htsnet_jax.commands.batch import Batch
from htsnet_jax.commands.evaluate import evaluate_batch
from htsnet_jax.commands.inputs import DataArgument, LabelsArgument, open_dataset, open_labels
from htsnet_jax.commands.train_from import train_from
from htsnet_jax.commands.validation import Validation
from htsnet_jax.config import Config, Table, recipe
from htsnet_jax.console import log
from htsnet_jax.datasets import splits
from htsnet_jax.datasets.in_memory import IN_MEMORY
from htsnet_jax.datasets.labelled import LabelledDataset, with_labels
from htsnet_jax.datasets.layout import Dataset
from htsnet_jax.datasets.pretrained import find_backbone
from htsnet_jax.errors import UserError
from htsnet_jax.model.detector import Variables
from htsnet_jax.model.own_encoder import fingerprint
from htsnet_jax.results.outcome import Outcome
from htsnet_jax.runs.folder import RunFolder
from htsnet_jax.runs.origin import TestedOn, TrainedOn
from htsnet_jax.runs.recorder import Callback
from htsnet_jax.training import hosts
from htsnet_jax.training.data.training_set import TrainingSet, prepare, training_digest
from htsnet_jax.training.fit import conclude, fit
from htsnet_jax.training.lengths import resolve_defaults
from htsnet_jax.training.phase import Setup
from htsnet_jax.training.sharding import Devices
from htsnet_jax.video.decode import count_frames
from htsnet_jax.video.features import row_edges
from htsnet_jax.video.input_spec import InputKind
from htsnet_jax.video.sources import Source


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


@checked
def train(
    config: Config | None = None,
    data: DataArgument | None = None,
    out: PathArgument = "runs/default",
    subset: bool = False,
    protocol: str | None = None,
    fold: int | None = None,
    split: PathArgument | None = None,
    labels: LabelsArgument | None = None,
    encoder: nn.Module | None = None,
    callback: Callback | None = None,
    from_run: PathArgument | None = None,
) -> Outcome | None:
    """Trains or resumes the run `out`, then evaluates it if the data has labelled test videos.

    Without `data` it uses the built-in generated scene. Without `protocol`, the data's layout
    decides between one-class training and weak supervision. docs/extending.md describes arrays as
    `data` and `labels`, a Flax module as `encoder`, and `callback(step, scalars)`.

    With `from_run`, `out` becomes that finished run with more normal footage added.
    """
    config = config or Config()
    if from_run is not None:
        if data is None or protocol or fold is not None or split or labels or subset:
            raise UserError("--from needs --data, and takes no labels, protocol, fold or split.")
        train_from(RunFolder.open(from_run, encoder), data, config, Path(out))
        return None
    if data is None:
        log.info("No --data was given, so this trains on the built-in generated scene.")
    options = DataOptions(data, labels, subset, protocol, fold, split)
    with hosts.together(config.machine):
        dataset = open_dataset(data, config, labels)
        return train_on(dataset, options, config, Path(out), encoder, callback)


def train_on(
    dataset: Dataset,
    options: DataOptions,
    config: Config,
    out: Path,
    network: nn.Module | None = None,
    callback: Callback | None = None,
) -> Outcome | None:
    """Everything that can be refused is checked before the run folder changes."""
    if config.appearance.added or config.encoder.exceptions:
        raise UserError("Only --from sets appearance.added and encoder.exceptions. Set both to 0.")
    config, earlier = replace(config, table=Table()), RunFolder.find(out)
    if earlier:
        earlier = earlier.using(network)
        config, options = earlier.config_to_resume(config), _with_stored_labels(options, earlier)
    whole = with_labels(dataset, config.frames_per_row, open_labels(options.labels), options.subset)
    labelled, split, options = _apply_protocol(whole, options, config.seed)
    protocol = _announce(labelled.dataset, options.protocol)
    _check_scored_videos(labelled)
    sources, backbone = labelled.dataset.train, None
    if InputKind.of(sources[0], config) is InputKind.BACKBONE:
        backbone = (earlier and earlier.backbone()) or find_backbone(str(config.encoder.backbone))
    digest, tested_on = training_digest(sources, backbone), _tested_on(whole, options)
    hosts.require_same("their settings", recipe(config))
    hosts.require_same("their training videos", digest)
    hosts.require_same("--out", [str(out.resolve()), earlier is None])
    if earlier:
        earlier.require_trained_on(digest)

    if earlier and earlier.finished:
        run, data = replace(earlier, config=config, tested_on=tested_on), None
    else:
        data = prepare(sources, config, backbone)
        trained_on = TrainedOn(
            **TrainedOn.fields_for(data.spec),
            classes=data.classes,
            train_digest=digest,
            videos=tuple(source.digest() for source in sources),
            protocol=protocol,
            fold=options.fold,
            encoder=fingerprint(network, data.spec, config) if network else None,
        )
        run = RunFolder(out, resolve_defaults(config, data), trained_on, tested_on, network=network)
        run = replace(run, format=earlier.format) if earlier else run
    leader, outcome = hosts.is_leader(), None
    validation = Validation(run, labelled) if labelled.dataset.val else None
    with run.locked() if leader else nullcontext():
        if data is None:
            log.info(f"{out} has finished training already.")
        elif leader:
            run.begin(data.backgrounds(), split, backbone)
        variables = run.variables(_fit(run, data, sources, validation, callback) if data else None)
        # The other hosts need not wait for the evaluation.
        hosts.leave(config.machine)
        if leader and validation:
            outcome = validation.finish(run.model(variables))
            outcome = outcome if options.on_val else None
        if leader and labelled.truths and not options.on_val:
            batch = Batch(run.model(variables), labelled.dataset.test, report=True)
            outcome = evaluate_batch(run, batch, labelled, run.evaluation, options.data is None)
        if leader and data is None:
            if earlier and earlier.tested_on.labels_digest != tested_on.labels_digest:
                log.info(f"These labels are now the ones that {out} is evaluated with.")
            run.store_tested_on()
    return outcome


def _fit(
    run: RunFolder,
    data: TrainingSet,
    sources: list[Source],
    validation: Validation | None,
    callback: Callback | None,
) -> Variables:
    setup = Setup(run.config, data, Devices.all(), run.network)
    hosts.wait_for_all()
    hosts.require_shared(run.record_file)
    hosts.wait_for_all()
    with run.recorder(callback) as recorder:
        hosts.wait_for_all()
        state = fit(setup, recorder, validation.scalars if validation else None)
    if hosts.is_leader():
        trained = conclude(setup, state)
        run.finish(trained, about_training(data, sources))
        if missed := trained.without_event:
            log.warning(
                f"{len(missed)} of {len(data.anomalous_videos)} anomalous training videos, such as "
                f"{missed[0].name}, have no event, so the pattern classifier did not learn from "
                f"them. {run.without_event_file} lists them."
            )
        log.info(f"Trained {run.path}. Its alarm threshold is {trained.threshold.value:.3f}.")
    return state.variables


def _with_stored_labels(options: DataOptions, run: RunFolder) -> DataOptions:
    """A run keeps the --labels and --subset that it was started with."""
    stored = run.tested_on
    if options.labels:
        return options
    if stored.labels and not Path(stored.labels).exists():
        raise UserError(f"The labels of {run.path}, {stored.labels}, are gone. Give --labels.")
    return replace(options, labels=stored.labels, subset=options.subset or stored.subset)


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
