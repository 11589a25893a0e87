"""htsnet eval"""

from pathlib import Path

from htsnet_jax.commands.datasets import digest_of, open_dataset
from htsnet_jax.commands.outcome import Outcome, score_all
from htsnet_jax.config import Config, recipe
from htsnet_jax.console import log
from htsnet_jax.data import scene
from htsnet_jax.data.label_files import read_labels
from htsnet_jax.data.sources import Source
from htsnet_jax.errors import UserError
from htsnet_jax.evaluation.metrics import measure
from htsnet_jax.evaluation.record import hash_weights, versions
from htsnet_jax.files import hash_files, hash_json
from htsnet_jax.run import Run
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
) -> Outcome:
    """Scores the test videos, by default the run's own, and measures against their labels."""
    opened = Run.open(run)
    origin, config, threshold = opened.origin, opened.config, opened.threshold()
    if data is None and origin.data and not Path(origin.data).is_dir():
        raise UserError(f"{run} was trained on {origin.data}, which is gone. Give --data.")
    dataset = open_dataset(data or origin.data, config, fps)
    if not dataset.test:
        raise UserError(
            f"{dataset.root} has no videos in test/. `htsnet predict` scores any video."
        )
    own = data is None or digest_of(dataset.test) == origin.test_digest
    if not own and fps is None and digest_of(dataset.train) != origin.train_digest:
        # The run's frame rate is a fact about its own data only.
        dataset = open_dataset(data, Config(machine=config.machine))
    label_path = Path(labels) if labels else dataset.labels
    truth = read_labels(label_path) if label_path else None
    labels_digest = truth.digest() if truth else None
    if out is None and not (
        own and (not (data or labels) or labels_digest == origin.labels_digest)
    ):
        raise UserError(f"These are other data or labels than those of {run}, so give --out.")
    out = Path(out or opened.path / "eval")
    matched = truth.match(dataset.test, subset) if truth else None

    scorer = Scorer(opened)
    weights = hash_weights(scorer.variables)
    digests = {source.name: source.digest() for source in dataset.test}
    require_free(out, Provenance(weights, digests, labels_digest))
    videos, failures = score_all(scorer, dataset.test)
    events = [e for v in videos for e in find_events(v, threshold, config.alarm.min_segments)]
    demonstration, metrics = (data or origin.data) is None, None
    if matched is None:
        log.info(f"{dataset.root} has no labels.csv, so there are no metrics.")
    elif failures:
        log.error("No metrics are given, since they would leave out the videos that failed.")
    else:
        truths = {v.video: matched[v.video].per_frame(v.video, v.times) for v in videos}
        metrics = measure(videos, truths, events) | {
            "threshold": threshold,
            "protocol": "one-class",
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
    return Outcome(out, videos, events, metrics, failures, demonstration).write(provenance)


def evaluate_scores(
    scores: str | Path,
    labels: str | Path,
    out: str | Path,
    threshold: float | None = None,
    subset: bool = False,
    fps: float | None = None,
) -> Outcome:
    """Measures any method's scores by the same rules. Each frame counts as a segment."""
    truth, videos = read_labels(Path(labels)), read_scores(Path(scores), fps)
    matched = truth.match([Source(video.video, Path(scores)) for video in videos], subset)
    truths = {v.video: matched[v.video].per_frame(v.video, v.times) for v in videos}
    least = Config().alarm.min_segments
    events = (
        None if threshold is None else [e for v in videos for e in find_events(v, threshold, least)]
    )
    provenance = Provenance(hash_files([Path(scores)]), {}, truth.digest())
    metrics = measure(videos, truths, events) | {
        "threshold": threshold,
        "protocol": "external scores",
        "seed": None,
        "versions": versions(),
        "hashes": {"scores": provenance.method, "labels": provenance.labels},
    }
    return Outcome(Path(out), videos, events, metrics).write(provenance)
