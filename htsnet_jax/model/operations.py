"""Array operations in the forms that XLA runs fast on a CPU, and exactly on an accelerator."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Real

exact_product = partial(jnp.matmul, precision=jax.lax.Precision.HIGHEST)
"""A matrix product in full float32. By default, an accelerator rounds the factors to fewer bits."""


def materialise(stage: Any) -> Any:
    """Makes a CPU store a stage. XLA would compute it again for each neighbour that reads it."""
    return jax.lax.optimization_barrier(stage) if jax.default_backend() == "cpu" else stage


def phases(x: Array, by: int, axis: int) -> list[Array]:
    """The first of each `by` entries, the second, and so on."""
    return [jax.lax.slice_in_dim(x, i, None, by, axis % x.ndim) for i in range(by)]


def total(terms: Any) -> Array:
    """Additions fuse, where a reduction does not."""
    return reduce(jax.lax.add, terms)


def sum_pool(x: Array, by: int, axis: int) -> Array:
    """The sum of each square, whose rows are on `axis` and whose columns are on the next."""
    return total(phases(materialise(total(phases(x, by, axis))), by, axis + 1))


def average_pool(x: Real[Array, "*n height width"], by: int) -> Real[Array, "*n rows columns"]:
    """The mean of each whole square."""
    x = x[..., : x.shape[-2] // by * by, : x.shape[-1] // by * by]
    return sum_pool(x.astype(jnp.float32), by, -2) / by**2


def scoring_batch_size() -> int:
    """Segments to score at once. On a CPU, more would not fit in its cache."""
    return 16 if jax.default_backend() == "cpu" else 64


def map_batches(function: Callable[[Array], Any], inputs: Array, size: int) -> Any:
    """Applies a function to `size` inputs at a time, inside jit, and joins its outputs."""
    count = len(inputs)
    if count <= size:
        return function(inputs)
    padded = jnp.pad(inputs, [(0, -count % size)] + [(0, 0)] * (inputs.ndim - 1))
    outputs = jax.lax.map(function, padded.reshape(-1, size, *inputs.shape[1:]))
    return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2)[:count], outputs)
