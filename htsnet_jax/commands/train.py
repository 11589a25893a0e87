"""`htsnet train`: trains or resumes a run, and evaluates it."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import flax.linen as nn

from htsnet_jax.checks import PathArgument, checked
from htsnet_jax.commands.evaluate import evaluate_videos, validate
from htsnet_jax.commands.evaluation import Evaluation
from htsnet_jax.commands.inputs import DataArgument, LabelsArgument, open_dataset
from htsnet_jax.commands.train_from import train_from
from htsnet_jax.commands.trainer import DataOptions, TrainingJob
from htsnet_jax.config import Config, deciding_settings
from htsnet_jax.datasets.layout import Dataset
from htsnet_jax.messages import UserError, log, without_warnings
from htsnet_jax.migrations import RUN_RECORD
from htsnet_jax.model.cue import Variables
from htsnet_jax.results.outcome import Outcome
from htsnet_jax.runs.folder import RunFolder
from htsnet_jax.runs.recorder import Callback
from htsnet_jax.scoring.stream import TrainedModel
from htsnet_jax.training import hosts
from htsnet_jax.training.fit import fit

_LOGGED = ("auc", "auc_encoder_only", "auc_anomalous_videos", "auc_video", "ap", "mean_score")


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
    camera: str | None = None,
) -> Outcome | None:
    """Trains or resumes the run `out`, then evaluates it if the data has labelled test videos.

    Without `data` it uses the built-in generated scene. Without `protocol`, the data's layout
    decides between one-class training and weak supervision. docs/extending.md describes arrays as
    `data` and `labels`, a Flax module as `encoder`, and `callback(step, scalars)`.

    With `from_run`, `out` becomes that finished run with more normal footage added. `camera` takes
    one camera's files from a recorder's tree.
    """
    config = config or Config()
    if from_run is not None:
        if data is None or protocol or fold is not None or split or labels or subset:
            raise UserError("--from needs --data, and takes no labels, protocol, fold or split.")
        train_from(RunFolder.open(from_run, encoder), data, config, Path(out), camera)
        return None
    if data is None:
        log.info("No --data was given, so this trains on the built-in generated scene.")
    options = DataOptions(data, labels, subset, protocol, fold, split)
    with hosts.together(config.machine):
        dataset = open_dataset(data, config, labels)
        # A run that is resumed has its videos already, and a backbone takes any number of cameras.
        if camera or not (config.encoder.backbone or RunFolder.find(Path(out))):
            dataset = dataset.of_one_camera(camera)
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
    if earlier := RunFolder.find(out):
        earlier = earlier.using(network)
        config, options = earlier.config_to_resume(config), _with_stored_labels(options, earlier)
        dataset = dataset.with_own_clocks() if earlier.trained_on.own_clocks else dataset
    job = TrainingJob(dataset, options, config, network, earlier)
    hosts.require_same("their settings", deciding_settings(config))
    hosts.require_same("their training videos", job.digest)
    hosts.require_same("--out", [str(out.resolve()), earlier is None])
    if earlier:
        earlier.require_trained_on(job.digest)

    finished = earlier and earlier.finished
    run = (
        replace(earlier, config=config, tested_on=job.tested_on)
        if earlier and finished
        else job.run_at(out)
    )
    leader, labelled, outcome = hosts.is_leader(), job.labelled, None
    with run.locked() if leader else nullcontext():
        if finished:
            log.info(f"{out} has finished training already.")
        variables = run.variables(None if finished else _fit(job, run, callback))
        # The other hosts need not wait for the evaluation.
        hosts.leave(config.machine)
        if not leader:
            return None
        model = replace(run.model(variables), ablations=options.ablations)
        if labelled.dataset.val:
            validated = validate(model, labelled)
            run.store_validation(validated.metrics or {})
            outcome = validated if options.on_val else None
        if labelled.truths and not options.on_val:
            videos = Evaluation(model, labelled.dataset.test, report=True)
            outcome = evaluate_videos(run, videos, labelled, run.evaluation, options.data is None)
        if earlier and finished:
            if earlier.tested_on.labels_digest != job.tested_on.labels_digest:
                log.info(f"These labels are now the ones that {out} is evaluated with.")
            run.store_tested_on()
    return outcome


def _fit(job: TrainingJob, run: RunFolder, callback: Callback | None) -> Variables:
    def measure(model: TrainedModel) -> dict[str, float]:
        """The metrics that need no threshold, since that is set only when training ends."""
        detector = run.detector.with_cues([cue.name for cue in model.detector.cues])
        # Training's own model lacks any backbone, since it works on cached features.
        whole = TrainedModel(run.config, detector, run.variables(model.variables))
        with without_warnings():
            found = validate(whole, job.labelled).metrics or {}
        scalars = {f"val/{name}": found[name] for name in _LOGGED if found.get(name) is not None}
        log.info(", ".join(f"{name} {value:.4f}" for name, value in scalars.items()))
        return scalars

    if hosts.is_leader():
        job.begin(run)
    hosts.require_shared(run.path / RUN_RECORD)
    with run.recorder(callback) as recorder:
        hosts.wait_for_all()
        state = fit(job.plan, recorder, measure if job.labelled.dataset.val else None)
    if hosts.is_leader():
        job.finish(run, state)
    return state.variables


def _with_stored_labels(options: DataOptions, run: RunFolder) -> DataOptions:
    """A run keeps the --labels and --subset that it was started with."""
    stored = run.tested_on
    if options.labels:
        return options
    if stored.labels and not Path(stored.labels).exists():
        raise UserError(f"The labels of {run.path}, {stored.labels}, are gone. Give --labels.")
    return replace(options, labels=stored.labels, subset=options.subset or stored.subset)
