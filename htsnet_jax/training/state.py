"""The training state that a checkpoint holds, and one gradient update."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from htsnet_jax.model.detector import Variables, with_params

Losses = dict[str, Float[Array, ""]]


class State(NamedTuple):
    variables: Variables
    optimiser: Any
    step: Any
    """Counted over all phases."""
    labels: dict[str, Any]
    """In weak training: the `first` classifier's labels, the `cleaned` ones, and eq. 9's `mean`."""
    one_class: Variables
    """The variables before any video label was seen, if the run has both kinds of training."""

    def items(self) -> dict[str, Any]:
        """The checkpoint's items. The variables are separate, so that scoring reads only them."""
        rest = self._asdict()
        return {"variables": rest.pop("variables"), "training": rest}

    @staticmethod
    def from_items(items: dict[str, Any]) -> "State":
        return State(variables=items["variables"], **items["training"])


def apply_gradients(
    state: State,
    optimiser: optax.GradientTransformation,
    loss: Callable[[Variables], tuple[Losses, Any]],
    parts: tuple[str, ...],
) -> tuple[State, Losses, Any]:
    """Updates the named parts of the model once, to lower the sum of the losses."""

    def total(params: Any) -> tuple[Array, tuple[Losses, Any]]:
        losses, extra = loss({**state.variables, "params": params})
        return jnp.stack(list(losses.values())).sum(), (losses, extra)

    params = state.variables["params"]
    gradients, (losses, extra) = jax.grad(total, has_aux=True)(params)
    updates, moments = optimiser.update(gradients, state.optimiser, params)
    moved = {part: optax.apply_updates(params[part], updates[part]) for part in parts}
    variables = with_params(state.variables, **moved)
    state = state._replace(variables=variables, optimiser=moments, step=state.step + 1)
    return state, losses, extra
