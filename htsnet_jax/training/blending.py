"""How far video-level labels may move the one-class encoder.

Labels from a few videos teach those videos' quirks too. Where the one-class encoder already finds
their anomalies, gentle tuning and a mean of the weights do better on other videos. But neither
would let it learn an anomaly that it cannot see at all.
"""

from dataclasses import replace
from typing import Any

import jax
import numpy as np
from scipy.special import expit

from htsnet_jax.model.detector import Variables
from htsnet_jax.run import Run
from htsnet_jax.scoring.scorer import Scorer
from htsnet_jax.training.material import Material
from htsnet_jax.training.step import EncoderStep

_MAX_LOSS = 0.1


def teaching(run: Run, material: Material, step: EncoderStep, one_class: Variables) -> EncoderStep:
    """A classifier phase's step, made to teach harder if the labelled anomalies are new."""
    weak, full_rate = run.config.weak, run.config.training.learning_rate
    if not one_class or recall(run, material, jax.device_get(one_class)) >= weak.novel_below:
        return replace(step, top_share=weak.top_share)
    assert full_rate
    return replace(
        step,
        phase=replace(step.phase, learning_rate=full_rate),
        top_share=min(1.0, 2 * weak.top_share),
    )


def blended(run: Run, material: Material, tuned: Variables, one_class: Variables) -> Variables:
    """The mean, if it finds the anomalous training videos about as well; or else `tuned`."""

    def mix(new: Any, old: Any) -> Any:
        return jax.tree.map(lambda a, b: a + run.config.weak.keep * (b - a), new, old)

    encoder = mix(tuned["params"]["encoder"], one_class["params"]["encoder"])
    stats = mix(tuned["batch_stats"], one_class["batch_stats"])
    mean = tuned | {"params": tuned["params"] | {"encoder": encoder}, "batch_stats": stats}
    lost = recall(run, material, tuned) - recall(run, material, mean)
    return mean if lost <= _MAX_LOSS else tuned


def recall(run: Run, material: Material, variables: Variables) -> float:
    """The mean probability of the highest segments of the anomalous training videos."""
    scorer, found = Scorer(run, variables), []
    for video in material.videos:
        if video.source.anomalous:
            logits = np.sort(scorer.score_segments(video.segments()).encoder)
            count = max(1, round(run.config.weak.top_share * len(logits)))
            found.append(expit(logits[-count:]).mean())
    return float(np.mean(found))
