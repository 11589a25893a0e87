"""One job on several hosts, through jax.distributed. With one host these do next to nothing."""

from collections.abc import Sequence
from typing import TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from joblib import cpu_count

from htsnet_jax.config import Machine
from htsnet_jax.console import log

T = TypeVar("T")


def join(machine: Machine) -> None:
    """Must be called before JAX computes anything."""
    if machine.cluster:
        jax.distributed.initialize()
    elif machine.coordinator:
        log.info(f"Process {machine.process} of {machine.processes} waits for the others.")
        jax.distributed.initialize(
            machine.coordinator,
            machine.processes,
            machine.process,
            cluster_detection_method="deactivate",
            # JAX would otherwise listen on every interface.
            coordinator_bind_address=machine.coordinator,
        )


def leave(machine: Machine) -> None:
    if machine.cluster or machine.coordinator:
        jax.distributed.shutdown()


def is_leader() -> bool:
    """The leader alone holds the lock and writes the run's files; all save checkpoints."""
    return jax.process_index() == 0


def alone() -> bool:
    return jax.process_count() == 1


def describe() -> str:
    """The job's devices in a few words."""
    if jax.default_backend() != "cpu":
        return f"{jax.device_count()} x {jax.devices()[0].device_kind}".removeprefix("1 x ")
    cores = jax.process_count() * cpu_count()
    return f"{cores} CPU core{'s' * (cores > 1)}"


def own_share(items: Sequence[T]) -> Sequence[T]:
    return items[jax.process_index() :: jax.process_count()]


def agree(*values: int) -> list[int]:
    """The highest of each value over the hosts, which also makes them wait for each other."""
    if alone():
        return list(values)
    return multihost_utils.process_allgather(np.array(values, np.int32)).max(axis=0).tolist()
