"""htsnet table"""

import json
from dataclasses import dataclass
from pathlib import Path

from htsnet_jax.commands.datasets import Labelled, digest_of, open_dataset, with_labels
from htsnet_jax.commands.train import train
from htsnet_jax.config import Config
from htsnet_jax.console import log
from htsnet_jax.errors import UserError
from htsnet_jax.evaluation.jobs import Job, plan_jobs
from htsnet_jax.evaluation.published import find_published
from htsnet_jax.evaluation.rows import Row, measured_rows, published_rows
from htsnet_jax.evaluation.trials import Trial
from htsnet_jax.files import is_vacant, whole_folder, write_json
from htsnet_jax.report.charts import write_charts
from htsnet_jax.report.table import notes_for, write_tables
from htsnet_jax.run import Run

_RECORD, _FORMAT = "table.json", 1


@dataclass(frozen=True)
class Tabulation:
    out: Path
    jobs: dict[str, bool]
    """Each job's name, in the order of their numbers from 1, and whether it has finished."""
    rows: list[Row]
    """Empty where no table was written."""
    notes: list[str]


def table(
    config: Config | None,
    data: str | Path,
    out: str | Path,
    job: int | None = None,
    collect: bool = False,
    list_jobs: bool = False,
    labels: str | Path | None = None,
    subset: bool = False,
) -> Tabulation:
    """Runs the unfinished jobs that `config.table` names, and writes the AUC table.

    `job` runs just that one and writes no table, `collect` runs none, and `list_jobs` does neither.
    """
    config, out = config or Config(), Path(out)
    if (job is not None) + collect + list_jobs > 1:
        raise UserError("Give only one of --job, --collect and --list.")
    labelled = with_labels(open_dataset(data, config), config.frames_per_row, labels, subset)
    if not any(truth.ranges for truth in (labelled.truths or {}).values()):
        raise UserError(f"{data} has no test video with a labelled anomaly; an AUC needs some.")
    jobs = plan_jobs(config, labelled.clips())
    if job is not None and not 1 <= job <= len(jobs):
        raise UserError(f"--job is {job}, but the jobs run from 1 to {len(jobs)}. See --list.")
    record = _require_free(out, labelled)
    trials = [_finished(out, each) for each in jobs]

    chosen = [] if collect or list_jobs else range(len(jobs)) if job is None else [job - 1]
    for i in chosen:
        each, path = jobs[i], out / "runs" / jobs[i].name
        log.info(f"Job {i + 1} of {len(jobs)}, {each.name}{': done already' * bool(trials[i])}.")
        if trials[i]:
            continue
        write_json(out / _RECORD, record)
        outcome = train(each.config, data, path, subset, each.protocol, each.fold, labels=labels)
        if outcome is None or not outcome.metrics or outcome.metrics["auc"] is None:
            raise UserError(f"{each.name} has no AUC: its test videos are broken or all alike.")
        trials[i] = trial = Trial.of(each.digest, Run.open(path), outcome)
        trial.save(_trial_file(out, each))

    done = {each.name: bool(trial) for each, trial in zip(jobs, trials, strict=True)}
    if job is not None or list_jobs:
        return Tabulation(out, done, [], [])
    return Tabulation(out, done, *_gather(out, labelled, jobs, trials))


def _gather(
    out: Path, labelled: Labelled, jobs: list[Job], trials: list[Trial | None]
) -> tuple[list[Row], list[str]]:
    published = find_published(labelled.truths or {})
    if not (rows := measured_rows(jobs, trials, bool(published and published.tuned_on_odd))):
        raise UserError(f"{out} has no finished row to collect. Run the jobs first; see --list.")
    rows += published_rows(published) if published else []
    notes = notes_for(rows, published)
    if published and not labelled.dataset.test[0].path.is_dir():
        notes.append(f"Ours are on a copy of {published.name} as video files, not on its release.")
    if missing := [str(i) for i, trial in enumerate(trials, start=1) if trial is None]:
        notes.append(f"Incomplete: these jobs have not finished: {', '.join(missing)}.")
    with whole_folder(out) as folder:
        write_tables(folder, rows, notes)
        write_charts(folder, rows)
    return rows, notes


def _require_free(out: Path, labelled: Labelled) -> dict[str, object]:
    """Refuses a folder that holds anything but a table of this data, and gives its record."""
    record = {
        "format": _FORMAT,
        "train": digest_of(labelled.dataset.train),
        "test": digest_of(labelled.dataset.test),
        "labels": labelled.labels_digest,
    }
    if is_vacant(out):
        return record
    try:
        stored = json.loads((out / _RECORD).read_bytes())
    except (OSError, ValueError):
        raise UserError(f"{out} exists and holds no table. Choose another --out.") from None
    if stored.get("format") != _FORMAT:
        raise UserError(f"{out} has format {stored.get('format')}. Upgrade htsnet-jax.")
    if stored != record:
        raise UserError(f"{out} holds a table of other data or labels. Choose another --out.")
    return record


def _trial_file(out: Path, job: Job) -> Path:
    return out / "runs" / f"{job.name}.npz"


def _finished(out: Path, job: Job) -> Trial | None:
    path, run = _trial_file(out, job), out / "runs" / job.name
    trial = Trial.load(path) if path.exists() else None
    changes = Run.open(run).changes_to(job.config) if (run / "run.json").exists() else []
    if changes or (trial and trial.digest != job.digest):
        raise UserError(
            f"{out} holds {job.name} with other settings: "
            f"{'; '.join(changes) or 'its protocol or recipe differs'}. "
            "Restore them, make the new ones a variant with a new name, or choose another --out."
        )
    return trial
