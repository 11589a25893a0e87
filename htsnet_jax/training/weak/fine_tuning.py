"""Decides how far video-level labels may move the one-class encoder.

A few labelled videos also teach their own quirks. If the one-class encoder already finds their
anomalies, gentle fine-tuning and weight averaging do better on other videos. But with either, it
could not learn an anomaly that it does not see at all.
"""

from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import expit

from htsnet_jax.model.detector import Variables, with_params
from htsnet_jax.scoring.stream import score_segments
from htsnet_jax.training.phase import Setup
from htsnet_jax.training.schedule import Schedule

_MAX_RECALL_LOST = 0.1


class Strength(NamedTuple):
    schedule: Schedule
    top_share: float
    """The share of a bag's segments, highest-scoring first, that get the video's label."""
    videos: int
    """Bags in a step."""


def fine_tuning_strength(setup: Setup, schedule: Schedule, one_class: Variables) -> Strength:
    """How a classifier phase trains. All three values rise if the labelled anomalies are new."""
    weak, full_rate = setup.config.weak, setup.config.training.learning_rate
    assert weak.bag and full_rate
    if not one_class or recall(setup, one_class) >= weak.novel_below:
        return Strength(schedule, weak.top_share, weak.bag[0])
    return Strength(
        schedule._replace(learning_rate=full_rate),
        min(1.0, 2 * weak.top_share),
        weak.bag[0] * weak.novel_videos,
    )


def averaged_if_as_good(setup: Setup, tuned: Variables, one_class: Variables) -> Variables:
    """The averaged weights, unless they lose the anomalous training videos; or else `tuned`."""
    averaged = average_encoders(tuned, one_class, setup.config.weak.keep)
    lost = recall(setup, tuned) - recall(setup, averaged)
    return averaged if lost <= _MAX_RECALL_LOST else tuned


def average_encoders(tuned: Variables, one_class: Variables, keep: float) -> Variables:
    """`tuned`, with its encoder moved the share `keep` of the way back to the one-class encoder."""

    def mix(new: Any, old: Any) -> Any:
        return jax.tree.map(lambda a, b: a + keep * (b - a), new, old)

    encoder = mix(tuned["params"]["encoder"], one_class["params"]["encoder"])
    statistics = mix(tuned["batch_stats"], one_class["batch_stats"])
    return with_params(tuned, encoder=encoder) | {"batch_stats": statistics}


def recall(setup: Setup, variables: Variables) -> float:
    """The encoder's mean probability on the top segments of the anomalous training videos."""
    model, found = setup.motion_model(variables), []
    for video in setup.data.anomalous_videos:
        logits = np.sort(score_segments(model, video.segments()).encoder)
        count = max(1, round(setup.config.weak.top_share * len(logits)))
        found.append(expit(logits[-count:]).mean())
    return float(np.mean(found))
