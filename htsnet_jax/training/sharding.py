"""Data parallelism: the state is copied to every device and a batch is split among them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from htsnet_jax.system import refuse_forked_process


@dataclass(frozen=True)
class Devices:
    mesh: Mesh

    @staticmethod
    def all(devices: Sequence[Any] | None = None) -> "Devices":
        """By default those of every host."""
        refuse_forked_process()
        # jraph's gathers and segment sums need the compiler to choose their shardings.
        return Devices(Mesh(np.array(devices or jax.devices()), ("batch",), (AxisType.Auto,)))

    @property
    def replicated(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec())

    def replicate(self, tree: Any) -> Any:
        """Copies the values to every device. Every host must hold the same ones."""

        def place(leaf: Any) -> jax.Array:
            array = np.asarray(leaf)
            return jax.make_array_from_callback(array.shape, self.replicated, lambda i: array[i])

        return jax.tree.map(place, tree)

    def replicate_state(self, state: Any) -> Any:
        """The same for a state that a step will donate, so no two arrays may share a buffer."""
        return self.replicate(jax.tree.map(np.copy, state))

    def load_split(self, shape: tuple[int, ...], read: Callable[[slice], np.ndarray]) -> jax.Array:
        """An array of (steps, batch, ...), of which each host reads its own part of the batch."""
        even = shape[1] % self.mesh.size == 0
        sharding = NamedSharding(self.mesh, PartitionSpec(None, "batch" if even else None))
        return jax.make_array_from_callback(
            shape, sharding, lambda i: read(i[1] if i else slice(None))
        )

    def jit(self, step: Callable[..., Any], several: bool = False) -> Callable[..., Any]:
        """Compiles `step(state, *data)`, and donates the state's buffers.

        The result takes a count after the state. With `several` it runs that many steps in one
        dispatch, and otherwise one. The count is traced, so a short last dispatch compiles nothing.
        """

        def repeat(state: Any, count: jax.Array, *data: Any) -> Any:
            if not several:
                return step(state, *data)

            def body(_: jax.Array, carry: Any) -> Any:
                state, losses = step(carry[0], *data)
                return state, jax.tree.map(lambda total, new: total + new / count, carry[1], losses)

            zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(step, state, *data)[1])
            return jax.lax.fori_loop(0, count, body, (state, zeros))

        return jax.jit(repeat, donate_argnums=0, out_shardings=self.replicated)

    def split(self, tree: Any) -> Any:
        """Inside a jitted function, splits the leading axis."""
        by_batch = NamedSharding(self.mesh, PartitionSpec("batch"))
        return jax.lax.with_sharding_constraint(tree, by_batch)
