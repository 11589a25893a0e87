"""A phase's steps, with the learning rate and the random keys of each."""

from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from htsnet_jax.config import Config

Keys = TypeVar("Keys", bound=tuple)

_FIRST_RATE, _FINAL_RATE = 1 / 25, 1 / 2500
"""As shares of the peak learning rate."""
_WARM_UP_PARTS = 10
"""The warm-up takes the first of this many parts of a phase."""


class Schedule(NamedTuple):
    """It is an argument of the jitted step, so that seeds and rounds share their compiled code."""

    seed: Any
    start: Any
    steps: Any
    learning_rate: Any
    """The peak."""

    @property
    def stop(self) -> Any:
        return self.start + self.steps

    def key(self, step: Array) -> Array:
        """A step's random key depends only on the seed and its number, so resuming is exact."""
        return jax.random.fold_in(jax.random.key(self.seed), step)

    def rate(self, done: Any) -> Float[Array, ""]:
        """The learning rate after `done` steps of the phase: a warm-up, then a cosine decay."""
        warm_up = self.steps // _WARM_UP_PARTS
        rising = _FIRST_RATE + (1 - _FIRST_RATE) * done / jnp.maximum(warm_up, 1)
        cosine = (
            1 + jnp.cos(jnp.pi * jnp.minimum((done - warm_up) / (self.steps - warm_up), 1))
        ) / 2
        falling = _FINAL_RATE + (1 - _FINAL_RATE) * cosine
        return self.learning_rate * jnp.where(done < warm_up, rising, falling)

    def optimiser(self, config: Config) -> optax.GradientTransformation:
        return optax.adamw(
            self.rate,
            weight_decay=config.training.weight_decay,
            mask=lambda params: jax.tree.map(lambda p: p.ndim > 1, params),
        )


class StepKeys(NamedTuple):
    """The random keys of a step that trains the encoder."""

    sampling: Array
    synthesis: Array
    sequences: Array
    head_dropout: Array
    dropout: Array


def split_into(names: type[Keys], key: Array) -> Keys:
    """Splits a key into a named tuple of keys. Add new names at the end, so the others stay."""
    return names(*jax.random.split(key, len(names.__annotations__)))
