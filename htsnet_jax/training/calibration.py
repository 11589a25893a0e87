"""Calibrates the head, and sets the alarm threshold, on the held-out normal footage."""

from typing import NamedTuple

import numpy as np

from htsnet_jax.model.detector import Variables, with_params
from htsnet_jax.scoring.model import Model
from htsnet_jax.scoring.stream import SegmentScores, score_segments
from htsnet_jax.training.data.training_set import TrainingSet

_NORMAL_QUANTILE = 0.9
"""This quantile of the held-out logits counts as the top of what is normal."""
_MARGIN = 6.0
"""With n held-out segments, their logits are raised by this over the square root of n."""
_MIN_THRESHOLD = 0.5


class Threshold(NamedTuple):
    value: float
    segments: int
    """The number of held-out segments that it is based on."""


def calibrate_head(model: Model, data: TrainingSet) -> Variables:
    """Variables whose head is calibrated to the encoder's logits on unseen normal footage."""
    normal = float(np.quantile(_held_out_scores(model, data).encoder, _NORMAL_QUANTILE))
    head = model.detector.graph_head.calibrated(model.variables["params"]["head"], normal)
    return with_params(model.variables, head=head)


def find_threshold(model: Model, data: TrainingSet) -> Threshold:
    """A high quantile of the held-out scores, with a margin since few segments underestimate it."""
    margin, head = _MARGIN / data.held_out_segments**0.5, model.variables["params"]["head"]
    head = model.detector.graph_head.with_margin(head, margin)
    cautious = model.with_variables(with_params(model.variables, head=head))
    scores = _held_out_scores(cautious, data).scores
    quantile = float(np.quantile(scores, model.config.alarm.quantile))
    return Threshold(max(_MIN_THRESHOLD, quantile), len(scores))


def _held_out_scores(model: Model, data: TrainingSet) -> SegmentScores:
    return SegmentScores.of_valid(score_segments(model, part) for part in data.held_out_parts())
