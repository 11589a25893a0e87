"""Sums and means over squares of pixels, in the forms that XLA runs fast on a CPU."""

from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Real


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
