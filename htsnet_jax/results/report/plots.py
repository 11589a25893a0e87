"""Lays out the report's charts, in SVG coordinates from 0 to 100 with y down."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

from htsnet_jax.ranges import true_ranges
from htsnet_jax.video.faults import Fault

_POINTS = 300
_BANDS = 500


@dataclass(frozen=True)
class ScoreChart:
    line: str
    truth: list[tuple[float, float]]
    """The left edge and width of each labelled range."""
    threshold: float | None
    faults: list[tuple[float, float]]


def polyline(x: Float[np.ndarray, " n"], y: Float[np.ndarray, " n"]) -> str:
    return " ".join(f"{100 * a:.2f},{100 - 100 * b:.1f}" for a, b in zip(x, y, strict=True))


def timeline(
    clock: Float[np.ndarray, " n"],
    scores: Float[np.ndarray, " n"],
    truth: Bool[np.ndarray, " n"] | None,
    threshold: float | None,
    limits: tuple[float, float],
    faults: Sequence[Fault] = (),
) -> ScoreChart:
    """The score over time. A long video is thinned to local extremes, so no peak is lost."""
    x, (low, high) = (clock - clock[0]) / (np.ptp(clock) or 1), limits
    stretches = np.array_split(np.arange(len(scores)), min(len(scores), _POINTS // 2))
    extremes = [part[pick(scores[part])] for part in stretches for pick in (np.argmin, np.argmax)]
    kept = np.unique([0, *extremes, len(scores) - 1])

    def bands(ranges: Iterable[Sequence[int]]) -> list[tuple[float, float]]:
        covered = np.zeros(_BANDS + 1, bool)
        for start, stop in ranges:
            covered[round(x[start] * _BANDS) : round(x[stop - 1] * _BANDS) + 1] = True
        return [
            (a * 100 / _BANDS, (b - a) * 100 / _BANDS) for a, b in true_ranges(covered).tolist()
        ]

    return ScoreChart(
        polyline(x[kept], (scores[kept] - low) / (high - low)),
        bands([] if truth is None else true_ranges(truth).tolist()),
        None if threshold is None else round(100 - 100 * (threshold - low) / (high - low), 2),
        bands((fault.start_frame - 1, fault.end_frame) for fault in faults),
    )


def curves(truth: Bool[np.ndarray, " n"], scores: Float[np.ndarray, " n"]) -> tuple[str, str]:
    """The ROC curve and the precision-recall curve."""
    from sklearn import metrics

    false, true, _ = metrics.roc_curve(truth, scores)
    precision, recall, _ = metrics.precision_recall_curve(truth, scores)
    return _thinned(false, true), _thinned(recall, precision)


def _thinned(x: Float[np.ndarray, " n"], y: Float[np.ndarray, " n"]) -> str:
    travelled = np.append(0, np.cumsum(abs(np.diff(x)) + abs(np.diff(y))))
    kept = np.unique(np.searchsorted(travelled, np.linspace(0, travelled[-1], _POINTS)))
    return polyline(x[kept], y[kept])
