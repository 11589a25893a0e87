"""Eq. 7-9 on cases small enough to work out by hand."""

from math import log

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit, logit

from htsnet_jax.model.detector import Detector
from htsnet_jax.training.data.segment_index import Groups
from htsnet_jax.training.phase import Setup
from htsnet_jax.training.sharding import Devices
from htsnet_jax.training.state import Schedule, State
from htsnet_jax.training.weak import cleaner
from htsnet_jax.training.weak.classifier import bag_loss
from htsnet_jax.training.weak.cleaner import CleanerPhase, direct_loss, indirect_loss
from htsnet_jax.training.weak.pseudo_labels import PseudoLabels, confident_set, crop_statistics
from htsnet_jax.video.input_spec import InputKind, InputSpec
from tests.helpers import initial_variables, tiny, tiny_detector


def for_features(crops):
    return Detector.build(tiny(), InputSpec(InputKind.FEATURES, crops=crops, feature_dim=4))


P = jnp.asarray(logit([[0.5, 0.8, 0.1, 0.3]]))


def test_direct_loss_counts_the_confident_set_only():
    found = direct_loss(P, jnp.array([[1, 0.5, 1, 1]]), jnp.array([[1, 1, 0, 0]], bool))
    assert found == pytest.approx(-(log(0.5) + 0.5 * log(0.8) + 0.5 * log(0.2)) / 2)


def test_indirect_loss_and_its_mean_carry_no_gradient():
    means, mask = jnp.array([[0.4, 1, 0.4, 9]]), jnp.array([[1, 1, 1, 0]], bool)
    value, gradient = jax.value_and_grad(indirect_loss, 1)(P, means, mask)
    assert value == pytest.approx((0.1 + 0.2 + 0.3) / 3)
    assert not gradient.any()


def test_bag_loss_labels_the_top_share_as_the_video_is():
    assert bag_loss(P, jnp.array([True]), 0.5) == pytest.approx(-log(0.8 * 0.5) / 2)
    expected = -log(0.5 * 0.2 * 0.9 * 0.7) / 4
    assert bag_loss(P, jnp.array([False]), 1.0) == pytest.approx(expected)


def test_the_confident_set_has_the_least_variance():
    variance = np.array([5, 1, 9, 0, 7, 2, 8, 6, 4, 3.0])
    assert np.flatnonzero(confident_set(variance, 0.3)).tolist() == [1, 3, 5]


@pytest.mark.usefixtures("unoptimised")
def test_a_cleaner_step_sums_both_losses_and_moves_the_mean_halfway():
    detector, schedule, config = for_features(1), Schedule(0, 0, 10, 0.01), tiny()
    y, sure = np.array([0, 0, 0.9, 0.2, 0.6], np.float32), np.array([1, 1, 1, 0, 0], bool)
    variables = initial_variables(detector)
    moments = schedule.optimiser(config).init(variables["params"])
    state = State(detector, config, schedule, variables, moments, 0, {"mean": y}, {})
    features = np.random.default_rng(0).random((5, 16))
    seen = PseudoLabels(np.array([-2, 1, 3, -1, 0.0]), features, y, sure)
    clips = Groups(*map(np.array, ([0, 2], [2, 3], [0], [1])))
    phase = CleanerPhase("", None, Setup(config, None, Devices.all()), schedule, None, True)
    batch = jax.jit(phase._draw_windows)(state.key, (clips, seen))
    after, parts = jax.jit(cleaner.train_step)(state, batch)

    def scores(part):
        window = (jnp.asarray(x[None, part]) for x in (seen.logit, seen.feature, y >= 0))
        return expit(
            np.asarray(jax.jit(detector.head.on_windows)(state.variables, *window))[0].mean(0)
        )

    p = np.concatenate([scores(slice(0, 2)), scores(slice(2, 5))])
    direct = -np.log(1 - p[:2]).mean(), -(0.9 * log(p[2]) + 0.1 * log(1 - p[2]))
    indirect = abs(p - y)[:2].mean(), abs(p - y)[2:].mean()
    assert parts["direct"] == pytest.approx(np.mean(direct), rel=1e-4)
    assert parts["indirect"] == pytest.approx(np.mean(indirect), rel=1e-4)
    np.testing.assert_allclose(after.labels["mean"], (p + y) / 2, atol=1e-5)
    encoders = (s.variables["params"]["encoder"] for s in (state, after))
    jax.tree.map(np.testing.assert_array_equal, *encoders)


def test_each_of_the_ten_crops_knows_where_its_cells_came_from():
    frame = jnp.asarray(np.stack([*np.mgrid[:40, :64] + 0.5, np.zeros((40, 64))]))
    pixels, places = jax.jit(tiny_detector().encoder.crop)(
        jnp.tile(frame, (10, 1, 1, 1)), jnp.arange(10)
    )
    assert len({crop.tobytes() for crop in np.asarray(pixels)}) == 10
    np.testing.assert_allclose(
        pixels[:, 0, :, 0].reshape(10, -1, 4).mean(2), places.rows * 40, 1e-5
    )
    np.testing.assert_allclose(
        pixels[:, 1, 0].reshape(10, -1, 4).mean(2), places.columns * 64, 1e-5
    )


def test_variance_comes_from_the_crops_or_else_from_dropout():
    detector, key = for_features(3), jax.random.key(0)
    variables, rows = initial_variables(detector), jax.random.normal(key, (2, 3, 4))
    each = expit(
        [jax.jit(detector.encoder.encode)(variables, rows[:, i, None]).logit for i in range(3)]
    )
    found = crop_statistics(detector, 3, variables, rows, np.zeros(len(rows)), key)
    np.testing.assert_allclose(found, [each.mean(0), each.var(0)], atol=1e-6)
    found = crop_statistics(for_features(1), 1, variables, rows[:, :1], np.zeros(len(rows)), key)
    assert (found[1] > 1e-6).all()
