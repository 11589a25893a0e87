"""`htsnet table`: trains a config's seeds, folds and variants, and writes the AUC table."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import flax.linen as nn

from htsnet_jax.auc_table.folder import TableFolder, Trial
from htsnet_jax.auc_table.formats import notes_for, write_charts, write_tables
from htsnet_jax.auc_table.jobs import ABLATIONS, MAIN, Job, plan_jobs
from htsnet_jax.auc_table.measured import Measured, find_published
from htsnet_jax.auc_table.other_methods import OtherMethod
from htsnet_jax.auc_table.rows import Row, measured_rows, published_rows
from htsnet_jax.checks import PathArgument, checked, refuse_url, require_type
from htsnet_jax.commands.inputs import DataArgument, LabelsArgument, open_dataset, open_labels
from htsnet_jax.commands.train import train_on
from htsnet_jax.commands.trainer import DataOptions
from htsnet_jax.config import Config, deciding_settings
from htsnet_jax.datasets.labelled import LabelledDataset, with_labels
from htsnet_jax.datasets.splits import read_split
from htsnet_jax.files import atomic_folder
from htsnet_jax.messages import UserError, log
from htsnet_jax.migrations import FORMAT, added_since
from htsnet_jax.runs.folder import RunFolder
from htsnet_jax.video.tree import natural_key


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
    data: DataArgument,
    out: PathArgument,
    job: int | None = None,
    collect: bool = False,
    list_jobs: bool = False,
    labels: LabelsArgument | None = None,
    subset: bool = False,
    split: PathArgument | None = None,
    on: str = "test",
    scores: Mapping | None = None,
    encoder: nn.Module | None = None,
) -> Tabulation:
    """Runs the unfinished jobs that `config.table` names, and writes the AUC table.

    `job` runs just that one and writes no table, `collect` runs none, and `list_jobs` does neither.
    With `on="val"`, the table is of the validation videos. `scores` maps the name of each further
    row to another method's score file.
    """
    config, out = config or Config(), Path(out)
    if (job is not None) + collect + list_jobs > 1:
        raise UserError("Give only one of --job, --collect and --list.")
    dataset = open_dataset(data, config, labels)
    labelled = with_labels(dataset, config.frames_per_row, open_labels(labels), subset)
    measured = Measured.of(labelled, on)
    folder = TableFolder.for_data(out, labelled, on == "val")
    folds = read_split(Path(split)) if split else None
    if folds and config.table.protocol:
        raise UserError("Give either --split or table.protocol.")
    videos = labelled.videos() if labelled.truths else {}
    jobs = plan_jobs(config, videos, folds)
    if on == "val" and any(each.fold for each in jobs):
        raise UserError("--on val needs rows that train on the data as laid out, with no folds.")
    others = _other_methods(scores or {}, jobs, measured)
    if job is not None and not 1 <= job <= len(jobs):
        raise UserError(f"--job is {job}, but the jobs run from 1 to {len(jobs)}. See --list.")
    trials = [_finished(folder, each, measured, encoder) for each in jobs]

    chosen = [] if collect or list_jobs else range(len(jobs)) if job is None else [job - 1]
    for i in chosen:
        each, path = jobs[i], folder.run_of(jobs[i])
        if trials[i]:
            log.info(f"Job {i + 1} of {len(jobs)}, {each.name}: done already.")
            continue
        log.info(f"Job {i + 1} of {len(jobs)}, {each.name}.")
        _require_same_model(folder, each)
        folder.create()
        folds_file, main = split if each.split else None, each.method == MAIN
        options = DataOptions(
            data, labels, subset, each.protocol, each.fold, folds_file, folder.on_val, main
        )
        outcome = train_on(dataset, options, each.config, path, encoder)
        if outcome is None or (outcome.metrics or {}).get(measured.metric) is None:
            raise UserError(f"{each.name} has no AUC: its test videos are broken or all alike.")
        run = RunFolder.settings_of(path)
        digest = each.digest + measured.digest
        trial = Trial.of(digest, run.trained_on.protocol, *run.training_time(), outcome)
        trial.save(folder.trial_of(each))
        trials[i] = trial

    done = {each.name: bool(trial) for each, trial in zip(jobs, trials, strict=True)}
    if job is not None or list_jobs:
        return Tabulation(out, done, [], [])
    rows, notes = _collect(folder, labelled, measured, jobs, trials, others)
    return Tabulation(folder.results, done, rows, notes)


def _other_methods(scores: Mapping, jobs: list[Job], measured: Measured) -> list[OtherMethod]:
    """They are read first, so that a mistake in one shows before any training."""
    if scores and measured.metric != "auc":
        raise UserError("--row needs labels for the frames, and the validation videos have none.")
    for name, path in scores.items():
        require_type(f"The score file of {name!r}", path, PathArgument)
        refuse_url("--row", path)
        if name in (*ABLATIONS, *(job.method for job in jobs)):
            raise UserError(f"The table has a row called {name!r} already. Give --row another.")
    return [
        OtherMethod.read(str(name), Path(path), measured.videos) for name, path in scores.items()
    ]


def _collect(
    folder: TableFolder,
    labelled: LabelledDataset,
    measured: Measured,
    jobs: list[Job],
    trials: list[Trial | None],
    others: list[OtherMethod],
) -> tuple[list[Row], list[str]]:
    truths, test = labelled.truths or {}, labelled.dataset.test
    published = None if folder.on_val else find_published(truths, test[0])
    halves = sorted(truths, key=natural_key) if published and published.tuned_on_odd else []
    if not (rows := measured_rows(jobs, trials, halves, others)):
        raise UserError(f"{folder.path} has no scored job yet. Run this without --collect.")
    rows += published_rows(published) if published else []
    notes = notes_for(rows, published, measured.description)
    if published and test[0].has_timestamps:
        notes.append(f"Our rows are from a video copy of {published.name}, not from its release.")
    if missing := [str(i) for i, trial in enumerate(trials, start=1) if trial is None]:
        notes.append(f"Incomplete: these jobs have not finished: {', '.join(missing)}.")
    with atomic_folder(folder.results) as new:
        write_tables(new, rows, notes)
        write_charts(new, rows)
    return rows, notes


def _finished(
    folder: TableFolder, job: Job, measured: Measured, encoder: nn.Module | None
) -> Trial | None:
    path, run = folder.trial_of(job), RunFolder.find(folder.run_of(job))
    trial = Trial.load(path) if path.exists() else None
    changes = run.using(encoder).changes_to(job.config) if run else []
    # An earlier release hashed other settings, so there only the run folder can show a change.
    if not changes and trial and (folder.format < FORMAT or trial.digest.startswith(job.digest)):
        # If the validation videos have changed, they are scored again.
        return trial if trial.digest.endswith(measured.digest) else None
    if changes or trial:
        raise UserError(
            f"{folder.path} holds {job.name} with other settings: "
            f"{'; '.join(changes) or 'its protocol or recipe differs'}. "
            "Restore them, make the new ones a variant with a new name, or choose another --out."
        )
    return None


def _require_same_model(folder: TableFolder, job: Job) -> None:
    """Keeps a new run out of a table whose runs lack parts that the model has gained since."""
    settings = deciding_settings(job.config)
    differs = any(
        settings.get(name, old) != old for name, old in added_since(folder.format).items()
    )
    if differs and not RunFolder.find(folder.run_of(job)):
        raise UserError(
            f"{folder.path} was made by an earlier release, with another model. To add to it, give "
            "the config.yaml of one of its runs as --config. Or choose another --out."
        )
