"""Runs one job on several hosts, through jax.distributed. It works with a single host too."""

import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from jaxtyping import UInt8

from htsnet_jax.config import Machine
from htsnet_jax.console import log
from htsnet_jax.errors import UserError
from htsnet_jax.system import usable_cores

T = TypeVar("T")

_JOIN_S = 1800
_VALUES, _ERROR_BYTES = 2, 1022


class _ElsewhereError(UserError):
    """Another host has failed."""


@contextmanager
def together(machine: Machine) -> Iterator[None]:
    """Connects the hosts, before JAX computes anything. An error on one ends all of them."""
    if machine.cluster or machine.coordinator:
        _join(machine)
    try:
        yield
    except Exception as error:
        # After an error within JAX itself, the others may be gone.
        if _joined(machine) and not isinstance(error, jax.errors.JaxRuntimeError):
            if not isinstance(error, _ElsewhereError):
                _exchange((), str(error) or repr(error))
            jax.distributed.shutdown()
        raise


def _join(machine: Machine) -> None:
    if machine.cluster:
        jax.distributed.initialize(initialization_timeout=_JOIN_S)
    else:
        log.info(f"Process {machine.process} of {machine.processes} waits for the others.")
        jax.distributed.initialize(
            machine.coordinator,
            machine.processes,
            machine.process,
            cluster_detection_method="deactivate",
            initialization_timeout=_JOIN_S,
            # JAX would otherwise listen on every interface.
            coordinator_bind_address=machine.coordinator,
        )
    # JAX has taken SIGTERM for its preemption service, which would swallow it. Some versions
    # of Orbax need that service, so it cannot be turned off.
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM))
    # The first exchange has a deadline of as little as 30 s, so it comes while all are in step.
    wait_for_all()


def _joined(machine: Machine) -> bool:
    return bool(machine.cluster or machine.coordinator) and jax.distributed.is_initialized()


def leave(machine: Machine) -> None:
    if _joined(machine):
        wait_for_all()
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
    """The highest of one or two bytes over the hosts, which also makes them wait for each other."""
    if alone():
        return list(values)
    rows = _exchange(values, "")
    for number, row in enumerate(rows):
        if text := row[_VALUES:].tobytes().rstrip(b"\0").decode(errors="ignore"):
            raise _ElsewhereError(f"Process {number} has failed: {text}")
    return rows.max(axis=0)[: len(values)].tolist()


def _exchange(values: Sequence[int], error: str) -> UInt8[np.ndarray, "hosts n"]:
    """Every exchange has one shape, so a host that has failed can answer whichever comes next."""
    row = bytes(values).ljust(_VALUES, b"\0") + error.encode(errors="replace")[:_ERROR_BYTES]
    row = row.ljust(_VALUES + _ERROR_BYTES, b"\0")
    return np.asarray(multihost_utils.process_allgather(np.frombuffer(row, np.uint8)))
