"""The pattern classifier of eq. 13."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from htsnet_jax.scoring.patterns import _regress, summarise


def test_the_pattern_classifier_sees_time_order():
    rising = np.array([[0.0], [1], [5]])
    np.testing.assert_allclose(summarise(rising, 0 * rising[:, 0])[:2], [[2], [5 / 3]])
    np.testing.assert_allclose(summarise(rising[::-1], 0 * rising[:, 0])[:2], [[2], [-5 / 3]])
    weighted = summarise(np.array([[0.0], [4.0]]), np.log([1, 3]))
    np.testing.assert_allclose(weighted[::2], [[3], [3**0.5]], rtol=1e-6)


@pytest.mark.parametrize("taught", [[0, 1, 2], [0, 2], [1]])
def test_the_weights_minimise_the_balanced_and_penalised_cross_entropy(taught):
    rng, targets = np.random.default_rng(0), np.repeat(taught, [3, 8, 5][: len(taught)])
    inputs = rng.normal(size=(len(targets), 4)) + targets[:, None]
    weights = 1 / np.bincount(targets)[targets]

    def logits(flat):
        return (
            inputs @ flat[3:].reshape(4, 3) + flat[:3] + np.where(np.isin(range(3), taught), 0, -99)
        )

    def loss(flat):
        errors = -log_softmax(logits(flat), axis=1)[np.arange(len(targets)), targets]
        return np.average(errors, weights=weights) + 2.0 * (flat[3:] ** 2).sum() / len(targets)

    layer = _regress(inputs, targets, 3, penalty=2.0)
    found, best = np.append(layer["bias"], layer["kernel"]), minimize(loss, np.zeros(15)).x
    np.testing.assert_allclose(*(softmax(logits(x), axis=1) for x in (found, best)), atol=2e-3)
