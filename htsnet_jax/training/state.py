"""What a checkpoint holds, and how a phase of training updates it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from htsnet_jax.config import Config
from htsnet_jax.model.detector import Detector, Variables

Losses = dict[str, Float[Array, ""]]


class State(NamedTuple):
    variables: Variables
    optimiser: Any
    step: Int[Array, ""]
    """Counted over all phases."""
    labels: dict[str, Any]
    """If weak: the `first` classifier's labels, the `cleaned` ones, and eq. 9's `mean`."""
    one_class: Variables
    """The variables before any video's label was seen, where a recipe has both kinds of phase."""

    def items(self) -> dict[str, Any]:
        """The variables are an item of their own, so that scoring restores nothing else."""
        rest = self._asdict()
        return {"variables": rest.pop("variables"), "training": rest}


@dataclass(frozen=True)
class Phase:
    """Steps under one schedule, and then one closing step that is taken on the host."""

    name: str
    start: int
    steps: int
    learning_rate: float

    @property
    def stop(self) -> int:
        return self.start + self.steps


def optimiser(config: Config, phase: Phase) -> optax.GradientTransformation:
    peak, warm = phase.learning_rate, phase.steps // 10
    schedule = optax.warmup_cosine_decay_schedule(peak / 25, peak, warm, phase.steps, peak / 2500)
    return optax.adamw(
        schedule,
        weight_decay=config.training.weight_decay,
        mask=lambda params: jax.tree.map(lambda p: p.ndim > 1, params),
    )


def initial_state(detector: Detector, phase: Phase, segments: int) -> State:
    variables = detector.init(jax.random.key(detector.config.seed))
    labels = {name: jnp.zeros(segments) for name in ("first", "cleaned", "mean") if segments}
    moments = optimiser(detector.config, phase).init(variables["params"])
    one_class = variables if segments and phase.name == "synthetic" else {}
    return State(variables, moments, jnp.zeros((), jnp.int32), labels, one_class)


def step_keys(config: Config, step: Array, count: int) -> Array:
    return jax.random.split(jax.random.fold_in(jax.random.key(config.seed), step), count)


def descend(
    state: State,
    update: optax.GradientTransformation,
    loss: Callable[[Variables], tuple[Losses, Any]],
    parts: tuple[str, ...],
) -> tuple[State, Losses, Any]:
    """One update of the named parts of the model, on the sum of the losses."""

    def total(params: Any) -> tuple[Array, tuple[Losses, Any]]:
        losses, extra = loss({**state.variables, "params": params})
        return jnp.stack(list(losses.values())).sum(), (losses, extra)

    params = state.variables["params"]
    gradients, (losses, extra) = jax.grad(total, has_aux=True)(params)
    updates, moments = update.update(gradients, state.optimiser, params)
    moved = {part: optax.apply_updates(params[part], updates[part]) for part in parts}
    variables = {**state.variables, "params": params | moved}
    return (
        state._replace(variables=variables, optimiser=moments, step=state.step + 1),
        losses,
        extra,
    )
