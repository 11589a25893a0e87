"""htsnet train"""

from pathlib import Path

from htsnet_jax.commands.datasets import digest_of, open_dataset
from htsnet_jax.commands.evaluate import evaluate
from htsnet_jax.commands.outcome import Outcome
from htsnet_jax.config import Config, with_steps
from htsnet_jax.console import log
from htsnet_jax.data.label_files import read_labels
from htsnet_jax.data.layout import Dataset
from htsnet_jax.data.ticks import working_size
from htsnet_jax.errors import UserError
from htsnet_jax.run import Origin, claim, require_same_recipe
from htsnet_jax.training.fit import fit, prepare


def train(
    config: Config | None = None,
    data: str | Path | None = None,
    out: str | Path = "runs/default",
    subset: bool = False,
) -> Outcome | None:
    """Trains or resumes the run `out`, then evaluates it if the data has labelled test videos.

    Without `data` it uses the built-in generated scene.
    """
    config, out = config or Config(), Path(out)
    if (out / "run.json").exists():
        require_same_recipe(out, config)
    dataset = open_dataset(data, config)
    if not dataset.train:
        raise UserError(f"{dataset.root} has no training videos. Put normal ones in train/.")
    if any(source.anomalous for source in dataset.train):
        raise UserError(f"{dataset.root} has anomalous training videos. Keep the normal ones only.")
    labels = read_labels(dataset.labels) if dataset.labels and dataset.test else None
    if labels:
        labels.match(dataset.test, subset)
    log.info(f"One-class training on {len(dataset.train)} normal videos.")

    train_digest = _refuse_leak(dataset)
    size = working_size(dataset.train[0], config.footage)
    material = prepare(dataset.train, config, size)
    config = with_steps(config, material.seconds)
    where = None if data is None else str(dataset.root.resolve())
    labels_digest = labels.digest() if labels else None
    origin = Origin(train_digest, size, where, digest_of(dataset.test), labels_digest)
    with claim(out, config, origin) as run:
        if run.finished:
            log.info(f"{out} has finished training already.")
        else:
            fit(run, material)
            log.info(f"Trained {out}. Its alarm threshold is {run.threshold():.3f}.")
        return evaluate(out, subset=subset) if labels else None


def _refuse_leak(dataset: Dataset) -> str:
    seen = {source.digest(): source for source in dataset.train}
    for source in dataset.test:
        if twin := seen.get(source.digest()):
            raise UserError(f"The test video {source.path} is a copy of {twin.path}. Remove one.")
    return digest_of(dataset.train)
