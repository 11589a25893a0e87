import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve

from htsnet_jax.results.metrics import measure
from htsnet_jax.scoring.events import find_events
from htsnet_jax.scoring.frames import FrameScores


def video(name, scores, **more):
    return FrameScores(name, np.arange(len(scores)) / 10, np.array(scores, float), **more)


@given(st.integers(0, 10_000))
def test_metrics_equal_scikit_learns_and_the_count_of_pairs(seed):
    rng = np.random.default_rng(seed)
    truths = {"a": np.arange(30) > 11, "b": np.arange(20) < 4, "calm": np.zeros(25, bool)}
    scores = {name: (rng.random(len(t)) + 0.3 * t).round(1) for name, t in truths.items()}
    found = measure([video(n, s, encoder=-s) for n, s in scores.items()], truths, None)

    y, s = np.concatenate(list(truths.values())), np.concatenate(list(scores.values()))
    false, true, _ = roc_curve(y, s)
    pairs = (np.sign(np.subtract.outer(s[y], s[~y])).mean() + 1) / 2
    assert found["auc"] == pytest.approx(pairs) == roc_auc_score(y, s)
    assert found["auc_encoder_only"] == pytest.approx(1 - pairs)
    assert found["ap"] == pytest.approx(average_precision_score(y, s))
    crossing = brentq(lambda x: 1 - x - np.interp(x, false, true), 0, 1)
    assert found["eer"] == pytest.approx(crossing)
    each = [roc_auc_score(truths[name], scores[name]) for name in "ab"]
    assert found["auc_macro"] == pytest.approx(np.mean(each))
    assert found["auc_anomalous_videos"] == pytest.approx(roc_auc_score(y[:50], s[:50]))
    assert found["auc_video_oracle"] == pytest.approx((25 + 28 / 2) / 53)
    assert (found["frames"], found["anomalous_frames"]) == (75, 22)


def test_undefined_metrics_are_null():
    found = measure([video("a", [0.1, 0.2])], {"a": np.zeros(2, bool)}, None)
    assert {name for name, value in found.items() if value is not None} == {
        "frames",
        "anomalous_frames",
    }


@pytest.mark.parametrize(
    ("least", "expected"), [(1, [(1, 1), (3, 4), (6, 8)]), (2, [(3, 4), (6, 8)]), (4, [])]
)
def test_events_are_the_runs_of_k_segments_that_reach_the_threshold(least, expected):
    events = find_events(video("a", [0.9, 0.1, 0.5, 0.6, 0.49, 0.7, 0.8, 0.7]), 0.5, least)
    assert [(event.start_frame, event.end_frame) for event in events] == expected


def test_k_counts_segments_and_not_frames():
    scores = video("a", [1, 1, 1, 0, 0, 1, 1, 1, 1, 0], centres=np.array([2, 5, 8]))
    (event,) = find_events(scores, 0.5, 2)
    assert (event.start_frame, event.end_frame, event.start_s, event.end_s) == (6, 9, 0.5, 0.8)


def test_alarm_rates():
    scores = video("a", [1, 1, 1, 0, 0, 0, 0, 0])
    truths = {"a": np.array([0, 0, 1, 1, 0, 0, 0, 1], bool)}
    found = measure([scores], truths, find_events(scores, 0.5, 2))
    assert (found["false_alarm_rate"], found["ranges_hit"]) == (2 / 5, 1 / 2)
