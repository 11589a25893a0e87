"""`htsnet table`: trains a config's seeds, folds and variants, and writes the AUC table."""

from dataclasses import dataclass
from pathlib import Path

from htsnet_jax.auc_table.folder import TableFolder
from htsnet_jax.auc_table.formats import notes_for
from htsnet_jax.auc_table.jobs import Job, plan_jobs
from htsnet_jax.auc_table.published import find_published
from htsnet_jax.auc_table.rows import Row, measured_rows, published_rows
from htsnet_jax.auc_table.trials import Trial
from htsnet_jax.checks import PathArgument, checked
from htsnet_jax.commands.inputs import open_dataset
from htsnet_jax.commands.train import DataOptions, train_on
from htsnet_jax.config import Config
from htsnet_jax.console import log
from htsnet_jax.datasets.labelled import LabelledDataset, with_labels
from htsnet_jax.errors import UserError
from htsnet_jax.runs.folder import RunFolder
from htsnet_jax.runs.migrations import as_in_format


@dataclass(frozen=True)
class Tabulation:
    out: Path
    jobs: dict[str, bool]
    """Whether each job has finished, by name, in the order of their numbers."""
    rows: list[Row]
    """Empty if no table was written."""
    notes: list[str]


@checked
def table(
    config: Config | None,
    data: PathArgument,
    out: PathArgument,
    job: int | None = None,
    collect: bool = False,
    list_jobs: bool = False,
    labels: PathArgument | None = None,
    subset: bool = False,
) -> Tabulation:
    """Runs the unfinished jobs that `config.table` names, and writes the AUC table.

    `job` runs just that one and writes no table, `collect` runs none, and `list_jobs` does neither.
    """
    config, out = config or Config(), Path(out)
    if (job is not None) + collect + list_jobs > 1:
        raise UserError("Give only one of --job, --collect and --list.")
    dataset = open_dataset(data, config)
    labelled = with_labels(dataset, config.frames_per_row, labels, subset)
    if not any(truth.ranges for truth in (labelled.truths or {}).values()):
        raise UserError(f"{data} has no test video with a labelled anomaly; an AUC needs some.")
    folder = TableFolder.for_data(out, labelled)
    jobs = plan_jobs(as_in_format(config, folder.format), labelled.videos())
    if job is not None and not 1 <= job <= len(jobs):
        raise UserError(f"--job is {job}, but the jobs run from 1 to {len(jobs)}. See --list.")
    trials = [_finished(folder, each) for each in jobs]

    chosen = [] if collect or list_jobs else range(len(jobs)) if job is None else [job - 1]
    for i in chosen:
        each, path = jobs[i], folder.run_of(jobs[i])
        log.info(f"Job {i + 1} of {len(jobs)}, {each.name}{': done already' * bool(trials[i])}.")
        if trials[i]:
            continue
        folder.create()
        options = DataOptions(data, labels, subset, each.protocol, each.fold)
        outcome = train_on(dataset, options, each.config, path)
        if outcome is None or not outcome.metrics or outcome.metrics["auc"] is None:
            raise UserError(f"{each.name} has no AUC: its test videos are broken or all alike.")
        run = RunFolder.open(path)
        trial = Trial.of(each.digest, run.trained_on.protocol, *run.training_time(), outcome)
        trial.save(folder.trial_of(each))
        trials[i] = trial

    done = {each.name: bool(trial) for each, trial in zip(jobs, trials, strict=True)}
    if job is not None or list_jobs:
        return Tabulation(out, done, [], [])
    return Tabulation(out, done, *_collect(folder, labelled, jobs, trials))


def _collect(
    folder: TableFolder, labelled: LabelledDataset, jobs: list[Job], trials: list[Trial | None]
) -> tuple[list[Row], list[str]]:
    published = find_published(labelled.truths or {})
    if not (rows := measured_rows(jobs, trials, bool(published and published.tuned_on_odd))):
        raise UserError(f"{folder.path} has no finished row yet. Run the jobs first; see --list.")
    rows += published_rows(published) if published else []
    notes = notes_for(rows, published)
    if published and not labelled.dataset.test[0].path.is_dir():
        notes.append(f"Our rows are from a video copy of {published.name}, not from its release.")
    if missing := [str(i) for i, trial in enumerate(trials, start=1) if trial is None]:
        notes.append(f"Incomplete: these jobs have not finished: {', '.join(missing)}.")
    folder.write(rows, notes)
    return rows, notes


def _finished(folder: TableFolder, job: Job) -> Trial | None:
    path, run = folder.trial_of(job), RunFolder.find(folder.run_of(job))
    trial = Trial.load(path) if path.exists() else None
    changes = run.changes_to(job.config) if run else []
    if changes or (trial and trial.digest != job.digest):
        raise UserError(
            f"{folder.path} holds {job.name} with other settings: "
            f"{'; '.join(changes) or 'its protocol or recipe differs'}. "
            "Restore them, make the new ones a variant with a new name, or choose another --out."
        )
    return trial
