"""The appearance cue: stills, the edges to the memory, and what they find."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax

from htsnet_jax.datasets.demo import render
from htsnet_jax.model import graphs
from htsnet_jax.model.appearance.stills import StillMaker, median
from htsnet_jax.model.detector import join
from htsnet_jax.runs.folder import RunFolder
from htsnet_jax.scoring.stream import score_segments
from htsnet_jax.video.segments import Segment
from tests.helpers import initial_variables, tiny_detector

MAKER = StillMaker(factor=2, span=12, accept_after=20)
SELECT = jax.jit(MAKER.select)


@given(st.integers(0, 999))
def test_the_median_equals_numpys(seed):
    values = np.random.default_rng(seed).integers(0, 9, (3, 5, 2, 2)).astype(np.float32)
    np.testing.assert_array_equal(jax.jit(median)(values), np.median(values, axis=1))


def frames_of(valid, at):
    """The segments' numbers, which must be the same from NumPy and from JAX."""
    index, has_past = MAKER.select(valid, at)
    np.testing.assert_equal((index, has_past), jax.device_get(SELECT(valid, at)))
    return index[:, :5], index[:, 5:], has_past


@given(st.lists(st.booleans(), min_size=40, max_size=40))
def test_a_still_is_made_of_nearby_valid_segments(flags):
    valid, at = np.array(flags), np.arange(40)
    frames = frames_of(valid, at)[0][valid]
    assert valid[frames].all()
    assert (abs(frames - at[valid, None]) <= MAKER.span).all()


def test_a_still_keeps_its_full_span_at_the_ends_of_a_video():
    frames = frames_of(np.ones(40, bool), np.array([0, 20, 39]))[0]
    assert frames.tolist() == [[0, 3, 6, 9, 12], [14, 17, 20, 23, 26], [27, 30, 33, 36, 39]]


@pytest.mark.parametrize("arrival", [0, 3, 35])
def test_the_past_still_shows_a_change_once_it_has_stayed_for_the_stated_time(arrival):
    at = np.arange(80)
    _, frames, exists = frames_of(np.ones(80, bool), at)
    shown = np.array(exists) & (np.median(np.array(frames) >= arrival, axis=1) == 1)
    np.testing.assert_array_equal(shown, at >= arrival + 20)


@given(st.integers(0, 999))
def test_messages_from_the_memory_equal_a_dense_soft_minimum(seed):
    rng = np.random.default_rng(seed)
    nodes, senders = rng.normal(0, 3, (7, 2, 3)), rng.integers(2, 7, (2, 3))
    live = np.column_stack([np.ones((2, 2), bool), rng.random(2) < 0.5])
    found = SOFT_MINIMUM(nodes, senders, live)
    for i in range(2):
        messages = nodes[i] - 2 * nodes[senders[i][live[i]]]
        expected = (softmax(-messages, axis=0) * messages).sum(axis=0)
        np.testing.assert_allclose(found[i], expected, atol=1e-4)


SOFT_MINIMUM = jax.jit(lambda *graph: graphs.soft_minimum(lambda a, b: a - 2 * b, *graph))


@pytest.mark.parametrize("count", [1, 2, 3])
def test_the_cues_join_as_independent_chances(count):
    evidence = np.array([[-3, 0, 2, 5.0], [1, 0, -4, 5.0], [-1, 0, 0, -9]])[:count]
    joined = jax.jit(join)(list(evidence))
    np.testing.assert_allclose(expit(joined), 1 - (1 - expit(evidence)).prod(axis=0), atol=1e-6)


def test_the_floor_rises_with_the_distance_and_stays_below_its_stored_level():
    detector, rng = tiny_detector(), np.random.default_rng(0)
    variables, still = jax.device_get(initial_variables(detector)), rng.uniform(60, 200, (16, 16))
    cue, noise = detector.cue("appearance"), rng.normal(size=(16, 16))
    variables = cue.with_memory(variables, stills=np.float32([still] * 32), floor=np.float32(50))
    thumbnails = np.float32([[still + level * noise] * 5 for level in (0, 5, 15, 200)])
    logits = jax.jit(cue.compare)(variables, {"thumbnail": thumbnails}, None)["change"]
    assert (np.diff(logits) > 0.5).all()
    np.testing.assert_allclose([logits[0], logits[-1]], [40, 50], atol=0.1)


def test_less_light_is_no_change_of_appearance(trained):
    model, clip = RunFolder.open(trained).model(), render(21, 150)[::2]
    segments = [Segment(i, (0.4 * clip[i : i + 5]).astype(np.uint8)) for i in range(0, 70, 2)]
    assert score_segments(model, segments).evidence["appearance"].max() < 0


def test_a_brief_peak_is_removed_and_a_masked_logit_is_ignored():
    logits, valid = np.float32([5, 5, 0, 9, 0, 7, -9, 8, 8]), np.arange(9) != 6
    cue = replace(tiny_detector().cue("appearance"), persist=2)
    index, live = cue.stages[1].select(valid, np.arange(9))
    found = cue.lasting({}, {"change": jnp.asarray(logits[index])}, jnp.asarray(live))["appearance"]
    assert found[valid].tolist() == [5, 5, 0, 0, 0, 0, 8, 8]


def test_the_cue_can_be_turned_off():
    assert tiny_detector().cue("appearance")
    for setting in ({"appearance.enabled": False}, {"training.synthesis": False}):
        assert "memory" not in jax.eval_shape(tiny_detector(setting).init, jax.random.key(0))
