"""jraph's sparse messages against a dense float64 NumPy reading of eq. 1-6."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from htsnet_jax.config import Graph
from htsnet_jax.model import graphs
from htsnet_jax.model.head import GraphHead, cross_fade


def dense_adjacencies(x, reach):
    distance = abs(np.subtract.outer(np.arange(len(x)), np.arange(len(x))))
    joined = distance <= (len(x) if reach is None else reach)
    products = np.where(joined, x @ x.T, -np.inf)
    for a in (np.exp(products - products.max(1, keepdims=True)), np.exp(-distance) * joined):
        looped = a + np.eye(len(x))
        root = np.diag(looped.sum(1) ** -0.5)
        yield root @ looped @ root


def dense_head(params, x, reach):
    nodes = np.maximum(x @ params["Dense_0"]["kernel"] + params["Dense_0"]["bias"], 0)
    return np.stack(
        [
            a @ np.maximum(a @ nodes @ params[f"{b}_1"]["kernel"], 0) @ params[f"{b}_2"]["kernel"]
            for b, a in zip(("similarity", "temporal"), dense_adjacencies(x, reach), strict=True)
        ]
    )[..., 0]


@jax.jit(static_argnums=1)
def sparse_adjacencies(x, reach):
    edges = graphs.band(jnp.ones(len(x), bool), reach)
    return [
        graphs.propagate(graphs.normalise(weights, edges), edges, jnp.eye(len(x)))
        for weights in (graphs.similarity(x, edges), graphs.temporal(edges))
    ]


@settings(max_examples=25)
@given(st.sampled_from([1, 2, 9]), st.sampled_from([None, 2]), st.floats(0, 3), st.integers(0, 999))
def test_adjacencies_equal_the_dense_ones(nodes, reach, spread, seed):
    x = np.random.default_rng(seed).normal(0, spread, (nodes, 4)).astype(np.float32)
    expected = list(dense_adjacencies(x.astype(float), reach))
    np.testing.assert_allclose(sparse_adjacencies(x, reach), expected, atol=2e-5)


@pytest.mark.parametrize("reach", [None, 2])
def test_head_and_its_gradients_equal_the_dense_reading(reach):
    rng = np.random.default_rng(0)
    head = GraphHead(Graph(reach=reach, embedding=(5,), hidden=4, anchored=False))
    x, mask = jnp.asarray(rng.normal(size=(7, 3)), jnp.float32), jnp.ones(7, bool)
    params = jax.jit(head.init)(jax.random.key(1), x[:, 0], x, mask)["params"]
    mixer = rng.normal(size=(2, 7))

    @jax.jit
    def sparse(params, x):
        return head.apply({"params": params}, jnp.zeros(7), x, mask)

    exact = jax.tree.map(lambda leaf: np.array(leaf, float), (params, x))
    np.testing.assert_allclose(sparse(params, x), dense_head(*exact, reach), atol=1e-5)

    gradients = jax.jit(jax.grad(lambda p: (sparse(*p) * mixer).sum()))((params, x))
    for leaf, gradient in zip(jax.tree.leaves(exact), jax.tree.leaves(gradients), strict=True):
        differences = np.zeros_like(leaf)
        for index in np.ndindex(leaf.shape):
            for sign in (1, -1):
                leaf[index] += sign * 1e-6
                differences[index] += sign * (dense_head(*exact, reach) * mixer).sum() / 2e-6
                leaf[index] -= sign * 1e-6
        assert abs(differences).max() > 1e-3
        np.testing.assert_allclose(gradient, differences, atol=1e-4)


def test_an_untrained_anchored_head_is_plain_propagation():
    rng = np.random.default_rng(0)
    logit, x = rng.normal(0, 4, 12), rng.normal(size=(12, 3))
    inputs = jnp.asarray(logit), jnp.asarray(x), jnp.ones(12, bool)
    output, _ = jax.jit(GraphHead(Graph(reach=3)).init_with_output)(jax.random.key(0), *inputs)
    unit = x / np.linalg.norm(x, axis=1, keepdims=True)
    evidence, distance = (
        np.sin(np.arctan(logit / 1.75)),
        abs(np.arange(12)[:, None] - np.arange(12)),
    )
    alike = np.exp(5 * (unit @ unit.T - 1) - (logit[:, None] - logit) ** 2 / 12.5)
    expected = []
    for weights in (alike, np.exp(-0.8 * distance)):
        looped = weights * (distance <= 3) + np.eye(12)
        a = looped / np.sqrt(np.outer(looped.sum(1), looped.sum(1)))
        expected.append(5 * a @ a @ evidence / (a @ a).sum(1))
    np.testing.assert_allclose(output, expected, atol=1e-4)


@jax.jit(static_argnums=0)
def fade_own_numbers(size, count):
    def head(index, inside):
        return jnp.where(inside, index + 1.0, -1e6)[:, None]

    return cross_fade(head, size, 400, count)[:, 0]


@given(st.integers(1, 400), st.sampled_from([9, 64]))
def test_windows_cover_every_segment_once_in_sum_and_padding_never(count, size):
    number = np.arange(1, 401)
    found = fade_own_numbers(size, count)
    np.testing.assert_allclose(found, number * (number <= count), 1e-6)
