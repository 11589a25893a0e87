"""Data parallelism: the state is copied to every device and a batch is split among them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec


@dataclass(frozen=True)
class Devices:
    mesh: Mesh

    @staticmethod
    def all() -> "Devices":
        # jraph's gathers and segment sums need the compiler to choose their shardings.
        return Devices(jax.make_mesh((jax.device_count(),), ("batch",), (AxisType.Auto,)))

    @property
    def replicated(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec())

    def replicate(self, tree: Any) -> Any:
        return jax.device_put(tree, self.replicated)

    def jit(self, step: Callable[..., Any]) -> Callable[..., Any]:
        """Compiles a step, which gives up the state that it is passed."""
        return jax.jit(step, donate_argnums=0, out_shardings=self.replicated)

    def split(self, tree: Any) -> Any:
        """Inside a jitted function, splits the leading axis."""
        by_batch = NamedSharding(self.mesh, PartitionSpec("batch"))
        return jax.lax.with_sharding_constraint(tree, by_batch)
