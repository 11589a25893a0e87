"""Fills the novelty cue's memory, and fits how much its distance says about a video's label."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from htsnet_jax.config import Config
from htsnet_jax.model.cue import Columns
from htsnet_jax.model.features import NoveltyCue, unit_scale
from htsnet_jax.scoring.stages import StreamedStage, call_compiled, concatenate, take
from htsnet_jax.training.data.cache import CachedVideo
from htsnet_jax.training.data.training_set import Part, TrainingSet
from htsnet_jax.training.phase import CueTraining, Setup
from htsnet_jax.video.clock import true_ranges
from htsnet_jax.video.segments import stack_padded

_SAMPLE = 4096
"""Each half of the prototypes comes from about this many normal segments."""
_PIECE = 32
_CLUSTER_ROUNDS = 10
_PRIOR = 0.1
"""The prior variance of the slope, for a distance of unit spread. A few videos prove little."""


Memory = dict[str, Any]


def novelty_training(cue: NoveltyCue, setup: Setup) -> CueTraining:
    return CueTraining(memory=partial(fit_novelty, cue, setup.data, setup.config))


def fit_novelty(cue: NoveltyCue, data: TrainingSet, config: Config) -> Memory:
    """The cue's memory. It takes no gradient step, so it is ready before the first phase.

    Each half of the normal footage gives half of the prototypes. To fit the slope, a video is
    measured against the other half's, since its own would make every normal video look familiar.
    """
    rng, settings = np.random.default_rng(config.seed), cue.settings
    parts = list(data.normal_parts(held_out=False))
    halves = parts[: (len(parts) + 1) // 2], parts[len(parts) // 2 :]
    samples = [np.asarray(unit_scale(_sample(half, rng))) for half in halves]
    mean, spread = np.concatenate(samples).mean(axis=0), np.concatenate(samples).std(axis=0)
    spread += 0.01 * spread.mean() + 1e-6
    directions = rng.standard_normal((len(mean), settings.width), np.float32)
    projection = directions / (spread[:, None] * directions.size**0.5)
    counts = (settings.memory + 1) // 2, settings.memory // 2
    prototypes = [
        _cluster((rows - mean) @ projection, count, rng)
        for rows, count in zip(samples, counts, strict=True)
    ]
    memory = {"mean": mean, "projection": projection}

    halved = [jax.device_put(memory | {"prototypes": own}) for own in prototypes]
    in_first, videos = {part.video.source.name for part in halves[0]}, []
    for number, (video, held_out) in enumerate(zip(data.videos, data.held_out, strict=True)):
        other = number % 2 if video.source.anomalous else int(video.source.name in in_first)
        if pieces := list(_distances(cue, halved[other], video, video.valid & ~held_out)):
            videos.append((np.concatenate(pieces), video.source.anomalous))
    usual = np.mean([distances.mean() for distances, anomalous in videos if not anomalous])
    return memory | {
        "prototypes": np.concatenate(prototypes),
        "usual": np.asarray(usual, np.float32),
        "slope": np.asarray(settings.weight * _slope(videos, config.weak.top_share), np.float32),
    }


def _sample(parts: Sequence[Part], rng: np.random.Generator) -> Float[np.ndarray, "n d"]:
    each = max(1, _SAMPLE // len(parts))
    chosen = (
        (part.video, part.start + int(row))
        for part in parts
        for row in rng.permutation(part.stop - part.start)[:each]
    )
    return np.stack([video.read(row, row + 1)[0, 0] for video, row in chosen])


def _cluster(
    nodes: Float[np.ndarray, "n width"], count: int, rng: np.random.Generator
) -> Float[np.ndarray, "count width"]:
    """K-means, in which an empty cluster keeps its centre. SciPy's own would warn of each."""
    from scipy.cluster.vq import vq

    centres = nodes[rng.choice(len(nodes), count, replace=len(nodes) < count)]
    for _ in range(_CLUSTER_ROUNDS):
        nearest, _ = vq(nodes, centres)
        for cluster in np.unique(nearest):
            centres[cluster] = nodes[nearest == cluster].mean(axis=0)
    return centres


def _distances(
    cue: NoveltyCue, memory: Memory, video: CachedVideo, usable: np.ndarray
) -> Iterator[Float[np.ndarray, " _segments"]]:
    variables = {"memory": {cue.name: memory}}

    def encode(rows: np.ndarray) -> Columns:
        nodes = call_compiled(cue.encode, variables, stack_padded(list(rows), _PIECE), None)
        return take(nodes, slice(len(rows))) | {"valid": np.ones(len(rows), bool)}

    for start, stop in true_ranges(usable).tolist():
        rows = video.read(start, stop)[:, :1]
        chunks = (encode(rows[i : i + _PIECE]) for i in range(0, len(rows), _PIECE))
        done = StreamedStage(cue.stages[0], variables, _PIECE, {}).push(chunks, end=True)
        yield concatenate(done)["distance"]


def _slope(videos: list[tuple[np.ndarray, bool]], top_share: float) -> float:
    """Logits for a unit of distance, by logistic regression of the labels on the top distances.

    It is near 0 for features whose novelty says nothing, so the cue does them no harm.
    """
    from sklearn.linear_model import LogisticRegression

    tops = np.array([np.sort(d)[-max(1, round(top_share * len(d))) :].mean() for d, _ in videos])
    spread = np.concatenate([distances for distances, _ in videos]).std() + 1e-6
    standard = ((tops - tops.mean()) / spread)[:, None]
    # Weighting the videos sets the prior. scikit-learn's versions name its own option differently.
    regression = LogisticRegression(class_weight="balanced").fit(
        standard, [a for _, a in videos], np.full(len(videos), _PRIOR)
    )
    return max(0.0, float(regression.coef_[0, 0] / spread))
