"""The training state that a checkpoint holds, a phase's schedule, and one gradient update."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jaxtyping import Array, Float

from htsnet_jax.config import Config
from htsnet_jax.model.cue import Variables, with_params
from htsnet_jax.model.detector import Detector

_FIRST_RATE, _FINAL_RATE = 1 / 25, 1 / 2500
"""As shares of the peak learning rate."""
_WARM_UP_PARTS = 10
"""The warm-up takes the first of this many parts of a phase."""
Losses = dict[str, Float[Array, ""]]


class Schedule(NamedTuple):
    """A phase's steps. Its numbers are traced, so that seeds and rounds share compiled code."""

    seed: Any
    start: Any
    steps: Any
    learning_rate: Any
    """The peak."""

    @property
    def stop(self) -> Any:
        return self.start + self.steps

    def key(self, step: Array, use: int = 0) -> Array:
        """A step's random keys depend only on the seed and its number, so resuming is exact."""
        return jax.random.fold_in(jax.random.fold_in(jax.random.key(self.seed), step), use)

    def rate(self, done: Any) -> Float[Array, ""]:
        """The learning rate after `done` steps of the phase: a warm-up, then a cosine decay."""
        warm_up = self.steps // _WARM_UP_PARTS
        rising = _FIRST_RATE + (1 - _FIRST_RATE) * done / jnp.maximum(warm_up, 1)
        progress = jnp.minimum((done - warm_up) / (self.steps - warm_up), 1)
        cosine = (1 + jnp.cos(jnp.pi * progress)) / 2
        falling = _FINAL_RATE + (1 - _FINAL_RATE) * cosine
        return self.learning_rate * jnp.where(done < warm_up, rising, falling)

    def optimiser(self, config: Config) -> optax.GradientTransformation:
        return optax.adamw(
            self.rate,
            weight_decay=config.training.weight_decay,
            mask=lambda params: jax.tree.map(lambda p: p.ndim > 1, params),
        )


class State(struct.PyTreeNode):
    """All that a train step needs beside its batch. It is a pytree, as Flax's TrainState is."""

    detector: Detector = struct.field(pytree_node=False)
    config: Config = struct.field(pytree_node=False)
    schedule: Schedule
    variables: Variables
    optimiser: Any
    step: Any
    """Counted over all phases."""
    labels: dict[str, Any]
    """In weak training: the `first` classifier's labels, the `cleaned` ones, and eq. 9's `mean`."""
    one_class: Variables
    """The variables before any video label was seen, if the run has both kinds of training."""

    @property
    def key(self) -> Array:
        """For the step's own draws, such as dropout. Its batch is made with other keys."""
        return self.schedule.key(self.step)

    def update(
        self, loss: Callable[[Variables], tuple[Losses, Any]], parts: tuple[str, ...]
    ) -> tuple["State", Losses, Any]:
        """Takes one AdamW step on the named parts of the model, to lower the sum of the losses.

        `loss` gives the losses by name and any other value. Both are returned with the new state.
        """

        def total(params: Any) -> tuple[Array, tuple[Losses, Any]]:
            losses, extra = loss(self.variables | {"params": params})
            return jnp.stack(list(losses.values())).sum(), (losses, extra)

        params, adamw = self.variables["params"], self.schedule.optimiser(self.config)
        gradients, (losses, extra) = jax.grad(total, has_aux=True)(params)
        updates, moments = adamw.update(gradients, self.optimiser, params)
        moved = {part: optax.apply_updates(params[part], updates[part]) for part in parts}
        variables = with_params(self.variables, **moved)
        return (
            self.replace(variables=variables, optimiser=moments, step=self.step + 1),
            losses,
            extra,
        )

    def with_statistics(self, batch_stats: Any) -> "State":
        return self.replace(variables=self.variables | {"batch_stats": batch_stats})

    def items(self) -> dict[str, Any]:
        """The checkpoint's items. The variables are separate, so that scoring reads only them."""
        names = "optimiser", "step", "labels", "one_class"
        return {"variables": self.variables, "training": {name: vars(self)[name] for name in names}}

    def with_items(self, items: dict[str, Any]) -> "State":
        """A checkpoint holds the optimiser's state in plain lists and dicts."""
        moments = jax.tree.leaves(items["training"]["optimiser"])
        optimiser = jax.tree.unflatten(jax.tree.structure(self.optimiser), moments)
        return self.replace(
            variables=items["variables"], **items["training"] | {"optimiser": optimiser}
        )
