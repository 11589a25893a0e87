"""`htsnet eval`: measures a run, or any method's scores, against labels."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import flax.linen as nn
import numpy as np

from htsnet_jax.checks import Finite, PathArgument, PathArguments, Positive, as_list, checked
from htsnet_jax.commands.evaluation import Evaluation
from htsnet_jax.commands.inputs import DataArgument, LabelsArgument, open_dataset, open_labels
from htsnet_jax.config import Config, deciding_settings
from htsnet_jax.datasets import demo
from htsnet_jax.datasets.in_memory import IN_MEMORY
from htsnet_jax.datasets.labelled import LabelledDataset, with_labels
from htsnet_jax.datasets.labels.read import read_labels
from htsnet_jax.files import hash_files, hash_json
from htsnet_jax.messages import UserError, log, raise_all
from htsnet_jax.results.folder import (
    REPORT,
    Provenance,
    add_report,
    require_replaceable,
    write_tables,
)
from htsnet_jax.results.localisation import NOT_LOCATED, measure_localisation
from htsnet_jax.results.metrics import classes_of, measure, measure_videos
from htsnet_jax.results.outcome import Outcome
from htsnet_jax.results.score_files import read_scores
from htsnet_jax.runs.folder import RunFolder
from htsnet_jax.scoring.events import find_events
from htsnet_jax.scoring.stream import TrainedModel
from htsnet_jax.system import versions
from htsnet_jax.video.sources import Source, require_distinct_names


@checked
def evaluate(
    run: PathArgument,
    data: DataArgument | None = None,
    labels: LabelsArgument | None = None,
    out: PathArgument | None = None,
    subset: bool = False,
    fps: Positive[float | None] = None,
    frames_per_row: Positive[int | None] = None,
    report: bool = True,
    overlay: bool = False,
    encoder: nn.Module | None = None,
) -> Outcome:
    """Scores the test videos, by default the run's own, and measures against their labels."""
    folder = RunFolder.open(run, encoder)
    model = folder.model()
    labelled, own = _test_data(folder, data, labels, subset, fps, frames_per_row)
    if out is None and not own:
        raise UserError(f"These data or labels are not those of {run}, so give --out.")
    evaluation = Evaluation(model, labelled.dataset.test, report, overlay)
    demonstration = data is None and folder.tested_on.data is None
    return evaluate_videos(
        folder, evaluation, labelled, Path(out or folder.evaluation), demonstration
    )


def evaluate_videos(
    run: RunFolder,
    evaluation: Evaluation,
    labelled: LabelledDataset,
    out: Path,
    demonstration: bool,
) -> Outcome:
    provenance = evaluation.provenance(labelled.labels_digest)
    seen = {*run.trained_on.videos, *run.threshold_file.calibrated_on()}
    for source in evaluation.sources:
        if source.name in provenance.videos and seen & {source.digest(), source.timed_digest()}:
            raise UserError(
                f"{source.path} was used to train or calibrate {run.path}, so it cannot be a test "
                "video. Remove it, or score it with `htsnet predict`."
            )
    elsewhere = f"Run `htsnet eval --run {run.path}` with these data and labels, and a new --out."
    require_replaceable(out, provenance, elsewhere)
    spec, given = run.spec, labelled.truths or {}
    masked = [name for name, truth in given.items() if truth.masks and spec.has_heat_map]
    outcome = replace(evaluation.score(out, masked), demonstration=demonstration, run=run.name)
    if labelled.truths is None:
        log.info(f"{labelled.dataset.root} has no labels, so there are no metrics.")
    elif outcome.failures:
        log.error("No metrics are given, since they would leave out the videos that failed.")
    else:
        videos = outcome.videos
        truths = {v.video: given[v.video].per_frame(v.video, v.times) for v in videos}
        metrics = measure(videos, truths, outcome.events, classes_of(evaluation.sources)) | {
            **measure_localisation(
                [v for v in videos if v.video in masked], given, run.config.footage.crop, spec.size
            ),
            "threshold": outcome.threshold,
            "protocol": run.trained_on.protocol,
            "fold": run.trained_on.fold,
            "seed": run.config.seed,
            "versions": versions(),
            "hashes": {
                "weights": provenance.method,
                "config": hash_json(deciding_settings(run.config)),
                "labels": provenance.labels,
            },
            **({"note": demo.NOTICE} if demonstration else {}),
        }
        outcome = replace(outcome, truths=truths, metrics=metrics)
    return evaluation.write(outcome, provenance)


def _test_data(
    run: RunFolder,
    data: DataArgument | None,
    labels: LabelsArgument | None,
    subset: bool,
    fps: float | None,
    frames_per_row: int | None,
) -> tuple[LabelledDataset, bool]:
    """The videos to score, and whether they and their labels are the run's own."""
    stored, config = run.tested_on, run.config
    other = data is not None
    if not other and stored.data == IN_MEMORY:
        raise UserError(f"{run.path} was trained on arrays, which it does not keep. Give --data.")
    if not other and stored.data and not Path(stored.data).is_dir():
        raise UserError(f"{run.path} was trained on {stored.data}, which is gone. Give --data.")
    # The run's frame rate is taken for arrays, and for its own data below.
    rate = None if isinstance(data, str | os.PathLike | None) else fps or config.fps
    given = labels or (None if other else stored.labels)
    found = open_dataset(data if other else stored.data, replace(config, fps=rate), given)
    if not found.test and found.root == Path(IN_MEMORY):
        raise UserError('Give data as {"test": videos}. Model.predict scores any array.')
    if not found.test:
        raise UserError(f"{found.root} has no test videos. `htsnet predict` scores any video.")
    own_rate = found.at_rate(config.fps) if other or stored.data else found
    own_rate = own_rate.with_own_clocks() if run.trained_on.own_clocks else own_rate
    dataset = own_rate.at_rate(fps)
    same = not (other or fps) or (
        dataset == own_rate and tuple(s.digest() for s in dataset.test) == stored.tests
    )
    labelled = with_labels(
        # The run's frame rate applies to its own data only.
        dataset if same or fps else found,
        frames_per_row or config.frames_per_row,
        open_labels(labels) or (stored.labels if same or not other else None),
        subset or ((same or not other) and stored.subset),
    )
    own = same and (not (other or labels) or labelled.labels_digest == stored.labels_digest)
    if same and run.trained_on.fold:
        labelled = labelled.fold(run.split(), run.trained_on.fold)
    return labelled, own


@checked
def evaluate_scores(
    scores: PathArguments,
    labels: PathArgument,
    out: PathArgument,
    threshold: Finite[float | None] = None,
    subset: bool = False,
    fps: Positive[float | None] = None,
    report: bool = True,
) -> Outcome:
    """Measures any method's scores by the same rules. Each frame counts as a segment.

    Several files, such as those of a protocol's folds, are pooled.
    """
    threshold = None if threshold is None else float(threshold)
    if not (files := [Path(file) for file in as_list(scores)]):
        raise UserError("There is no score file. Name one.")
    truth, found = read_labels(Path(labels)), [(f, v) for f in files for v in read_scores(f, fps)]
    videos = [video for _, video in found]
    sources = [Source(v.video, f, frames=len(v.scores)) for f, v in found]
    matched = truth.match(require_distinct_names(sources), subset)
    truths = {v.video: matched[v.video].per_frame(v.video, v.times) for v in videos}
    events = None
    if threshold is not None:
        events = [e for v in videos for e in find_events(v, threshold, Config().alarm.min_segments)]
    provenance = Provenance(hash_files(files), {}, truth.digest())
    metrics = measure(videos, truths, events) | {
        **NOT_LOCATED,
        "threshold": threshold,
        "protocol": "external scores",
        "seed": None,
        "versions": versions(),
        "hashes": {"scores": provenance.method, "labels": provenance.labels},
    }
    outcome = Outcome(Path(out), videos, threshold, events, truths=truths, metrics=metrics)
    write_tables(outcome, provenance, [REPORT] if report else [])
    return replace(outcome, unwritten=add_report(outcome, None) if report else {})


def validate(model: TrainedModel, labelled: LabelledDataset) -> Outcome:
    """Measures a model on the videos of DATA/val/, which never affect its weights or threshold."""
    given, sources = labelled.val_truths, labelled.dataset.val
    if not given:
        # With no labels for the frames, it does not matter which of them a row of features covers.
        sources = [replace(source, frames_per_row=source.frames_per_row or 1) for source in sources]
    outcome = Evaluation(model, sources).score()
    raise_all(list(outcome.failures.values()))
    videos, classes = outcome.videos, classes_of(sources)
    found: dict[str, Any]
    if given:
        truths = {v.video: given[v.video].per_frame(v.video, v.times) for v in videos}
        found = measure(videos, truths, outcome.events, classes)
    else:
        truths = {source.name: np.array([source.anomalous]) for source in sources}
        found = measure_videos(videos, truths, classes)
    found["mean_score"] = float(np.concatenate([video.scores for video in videos]).mean())
    return replace(outcome, truths=truths, metrics=found)
