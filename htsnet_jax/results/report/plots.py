"""Lays out the report's charts, in SVG coordinates from 0 to 100 with y down."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float
from sklearn import metrics

from htsnet_jax.ranges import true_ranges

_POINTS = 300
_BANDS = 500


@dataclass(frozen=True)
class Timeline:
    line: str
    truth: list[tuple[float, float]]
    """The left edge and width of each labelled range."""
    threshold: float | None


def polyline(x: Float[np.ndarray, " n"], y: Float[np.ndarray, " n"]) -> str:
    return " ".join(f"{100 * a:.2f},{100 - 100 * b:.1f}" for a, b in zip(x, y, strict=True))


def timeline(
    clock: Float[np.ndarray, " n"],
    scores: Float[np.ndarray, " n"],
    truth: Bool[np.ndarray, " n"] | None,
    threshold: float | None,
    limits: tuple[float, float],
) -> Timeline:
    """The score over time. A long video is thinned to local extremes, so no peak is lost."""
    x, (low, high) = (clock - clock[0]) / (np.ptp(clock) or 1), limits
    stretches = np.array_split(np.arange(len(scores)), min(len(scores), _POINTS // 2))
    extremes = [part[pick(scores[part])] for part in stretches for pick in (np.argmin, np.argmax)]
    kept = np.unique([0, *extremes, len(scores) - 1])
    bands = np.zeros(_BANDS + 1, bool)
    for start, stop in true_ranges(truth) if truth is not None else ():
        bands[round(x[start] * _BANDS) : round(x[stop - 1] * _BANDS) + 1] = True
    return Timeline(
        polyline(x[kept], (scores[kept] - low) / (high - low)),
        [(a * 100 / _BANDS, (b - a) * 100 / _BANDS) for a, b in true_ranges(bands).tolist()],
        None if threshold is None else round(100 - 100 * (threshold - low) / (high - low), 2),
    )


def curves(truth: Bool[np.ndarray, " n"], scores: Float[np.ndarray, " n"]) -> tuple[str, str]:
    """The ROC curve and the precision-recall curve."""
    false, true, _ = metrics.roc_curve(truth, scores)
    precision, recall, _ = metrics.precision_recall_curve(truth, scores)
    return _thinned(false, true), _thinned(recall, precision)


def _thinned(x: Float[np.ndarray, " n"], y: Float[np.ndarray, " n"]) -> str:
    travelled = np.append(0, np.cumsum(abs(np.diff(x)) + abs(np.diff(y))))
    kept = np.unique(np.searchsorted(travelled, np.linspace(0, travelled[-1], _POINTS)))
    return polyline(x[kept], y[kept])
