"""Runs one job on several hosts, through jax.distributed. It works with a single host too."""

from collections.abc import Sequence
from typing import TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from htsnet_jax.config import Machine
from htsnet_jax.console import log
from htsnet_jax.system import usable_cores

T = TypeVar("T")


def join(machine: Machine) -> None:
    """Connects to the other hosts. It must be called before JAX computes anything."""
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
    """True on the host that holds the lock and writes the run's files. All save checkpoints."""
    return jax.process_index() == 0


def alone() -> bool:
    return jax.process_count() == 1


def describe() -> str:
    """The job's devices in a few words."""
    if jax.default_backend() != "cpu":
        return f"{jax.device_count()} x {jax.devices()[0].device_kind}".removeprefix("1 x ")
    cores = jax.process_count() * usable_cores()
    return f"{cores} CPU core{'s' * (cores > 1)}"


def own_share(items: Sequence[T]) -> Sequence[T]:
    return items[jax.process_index() :: jax.process_count()]


def wait_for_all() -> None:
    agree(0)


def agree(*values: int) -> list[int]:
    """The highest of each value over the hosts, which also makes them wait for each other."""
    if alone():
        return list(values)
    return multihost_utils.process_allgather(np.array(values, np.int32)).max(axis=0).tolist()
