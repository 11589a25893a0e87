"""htsnet eval"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from htsnet_jax.commands import batch
from htsnet_jax.commands.datasets import Labelled, open_dataset, with_labels
from htsnet_jax.config import Config, recipe
from htsnet_jax.console import log
from htsnet_jax.data import scene
from htsnet_jax.data.label_files import read_labels
from htsnet_jax.data.sources import Source, require_distinct_names
from htsnet_jax.data.splits import ANOMALOUS, read_split
from htsnet_jax.errors import UserError
from htsnet_jax.evaluation.metrics import measure
from htsnet_jax.evaluation.outcome import Outcome
from htsnet_jax.evaluation.record import hash_weights, versions
from htsnet_jax.files import hash_files, hash_json
from htsnet_jax.model.detector import Variables
from htsnet_jax.run import SPLIT, Run
from htsnet_jax.scoring.events import find_events
from htsnet_jax.scoring.folder import Provenance, require_free
from htsnet_jax.scoring.results import read_scores
from htsnet_jax.scoring.scorer import Scorer


def evaluate(
    run: str | Path,
    data: str | Path | None = None,
    labels: str | Path | None = None,
    out: str | Path | None = None,
    subset: bool = False,
    fps: float | None = None,
    frames_per_row: int | None = None,
    report: bool = True,
    overlay: bool = False,
    variables: Variables | None = None,
) -> Outcome:
    """Scores the test videos, by default the run's own, and measures against their labels.

    `variables` stand in for those of the run's checkpoint.
    """
    opened = Run.open(run)
    origin, config, threshold = opened.origin, opened.config, opened.threshold()
    labelled, own = _test_data(opened, data, labels, subset, fps, frames_per_row)
    if out is None and not own:
        raise UserError(f"These are other data or labels than those of {run}, so give --out.")
    out, sources = Path(out or opened.path / "eval"), labelled.dataset.test
    batch.refuse_overlay_of_features(sources, overlay)

    scorer = Scorer(opened, variables)
    weights, labels_digest = hash_weights(scorer.variables), labelled.labels_digest
    digests = batch.digests_of(sources)
    seen = {*origin.videos, *opened.calibrated_on()}
    for source in sources:
        if digests.get(source.name) in seen:
            raise UserError(
                f"{source.path} has shaped the weights or threshold of {run}, so it cannot test "
                "them. Remove it, or score it with `htsnet predict`."
            )
    require_free(out, Provenance(weights, digests, labels_digest))
    videos, events, failures = batch.score_all(scorer, sources, threshold)
    demonstration, truths, metrics = (data or origin.data) is None, None, None
    if labelled.truths is None:
        log.info(f"{labelled.dataset.root} has no labels, so there are no metrics.")
    elif failures:
        log.error("No metrics are given, since they would leave out the videos that failed.")
    else:
        truths = {v.video: labelled.truths[v.video].per_frame(v.video, v.times) for v in videos}
        classes = {s.name: s.category for s in sources if s.anomalous and s.category != ANOMALOUS}
        metrics = measure(videos, truths, events, classes) | {
            "threshold": threshold,
            "protocol": origin.protocol,
            "fold": origin.fold,
            "seed": config.seed,
            "versions": versions(),
            "hashes": {
                "weights": weights,
                "config": hash_json(recipe(config)),
                "labels": labels_digest,
            },
            **({"note": scene.NOTICE} if demonstration else {}),
        }
    provenance = Provenance(weights, {v.video: digests[v.video] for v in videos}, labels_digest)
    outcome = Outcome(out, videos, threshold, events, failures, truths, metrics, demonstration)
    return batch.write_outcome(outcome, provenance, report, overlay, scorer, sources)


def _test_data(
    run: Run,
    data: str | Path | None,
    labels: str | Path | None,
    subset: bool,
    fps: float | None,
    frames_per_row: int | None,
) -> tuple[Labelled, bool]:
    """The videos to score, and whether they and their labels are the run's own."""
    origin, config = run.origin, run.config
    if data is None and origin.data and not Path(origin.data).is_dir():
        raise UserError(f"{run.path} was trained on {origin.data}, which is gone. Give --data.")
    dataset = open_dataset(data or origin.data, replace(config, fps=fps or config.fps))
    if not dataset.test:
        raise UserError(f"{dataset.root} has no test videos. `htsnet predict` scores any video.")
    same = not (data or fps) or tuple(s.digest() for s in dataset.test) == origin.tests
    if not same and fps is None:
        # The run's frame rate is a fact about its own data only.
        dataset = open_dataset(data, replace(config, fps=None))
    labelled = with_labels(
        dataset,
        frames_per_row or config.frames_per_row,
        labels or (origin.labels if same else None),
        subset or (same and origin.subset),
    )
    own = same and (not (data or labels) or labelled.labels_digest == origin.labels_digest)
    if same and origin.fold:
        labelled = labelled.fold(read_split(run.path / SPLIT), origin.fold)
    return labelled, own


def evaluate_scores(
    scores: str | Path | Sequence[str | Path],
    labels: str | Path,
    out: str | Path,
    threshold: float | None = None,
    subset: bool = False,
    fps: float | None = None,
    report: bool = True,
) -> Outcome:
    """Measures any method's scores by the same rules. Each frame counts as a segment.

    Several files, such as those of a protocol's folds, are pooled.
    """
    files = [Path(scores)] if isinstance(scores, str | Path) else [Path(f) for f in scores]
    truth, found = read_labels(Path(labels)), [(f, v) for f in files for v in read_scores(f, fps)]
    videos, sources = [v for _, v in found], [Source(v.video, file) for file, v in found]
    matched = truth.match(require_distinct_names(sources), subset)
    truths = {v.video: matched[v.video].per_frame(v.video, v.times) for v in videos}
    least = Config().alarm.min_segments
    events = (
        None if threshold is None else [e for v in videos for e in find_events(v, threshold, least)]
    )
    provenance = Provenance(hash_files(files), {}, truth.digest())
    metrics = measure(videos, truths, events) | {
        "threshold": threshold,
        "protocol": "external scores",
        "seed": None,
        "versions": versions(),
        "hashes": {"scores": provenance.method, "labels": provenance.labels},
    }
    outcome = Outcome(Path(out), videos, threshold, events, truths=truths, metrics=metrics)
    return batch.write_outcome(outcome, provenance, report)
