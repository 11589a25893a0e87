"""Runs one job on several hosts, through jax.distributed. It works with a single host too."""

import signal
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

import jax
import numpy as np
from jax.experimental import multihost_utils
from jaxtyping import UInt8

from htsnet_jax.config import Machine
from htsnet_jax.console import log
from htsnet_jax.errors import LostHostError, UserError
from htsnet_jax.files import hash_json
from htsnet_jax.system import usable_cores

T = TypeVar("T")

_JOIN_S = 1800
_VISIBLE_S = 90
"""NFS can take a minute to show a host what another has written."""
_VALUES, _ERROR_BYTES = 8, 1016


class _SharedError(UserError):
    """An error that all hosts know of."""


@contextmanager
def together(machine: Machine) -> Iterator[None]:
    """Connects the hosts, before JAX computes anything. An error on one ends all of them."""
    if machine.cluster or machine.coordinator:
        _join(machine)
    try:
        yield
    except Exception as error:
        # After an error within JAX itself, the others may be gone.
        if _joined(machine) and not isinstance(error, jax.errors.JaxRuntimeError | LostHostError):
            if not isinstance(error, _SharedError):
                _exchange((), str(error) or repr(error))
            jax.distributed.shutdown()
        raise


def _join(machine: Machine) -> None:
    if machine.cluster:
        jax.distributed.initialize(initialization_timeout=_JOIN_S)
    else:
        if machine.process == 0:
            _require_free(str(machine.coordinator))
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


def _require_free(coordinator: str) -> None:
    """JAX would crash if it could not listen there."""
    try:
        address = urlsplit(f"//{coordinator}")
        family, *_, where = socket.getaddrinfo(address.hostname, address.port)[0]
        socket.create_server(where, family=family).close()
    except (OSError, ValueError) as error:
        raise UserError(
            f"Process 0 cannot listen on {coordinator} ({error}). Give --machine.coordinator its "
            "machine's address and a free port."
        ) from None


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


def require_same(what: str, value: object) -> None:
    """`what` names the value in the message."""
    digest = bytes.fromhex(hash_json(value))[:_VALUES]
    if not alone() and len(odd := np.flatnonzero(np.diff(_gather(digest), axis=0).any(axis=1))):
        raise _SharedError(
            f"Processes 0 and {odd[0] + 1} differ in {what}. Run the same command on each host, "
            "on the same files."
        )


def require_shared(file: Path) -> None:
    """Refuses a job in which this host does not see a file that the leader has written."""
    deadline = time.monotonic() + _VISIBLE_S
    while not file.exists():
        if time.monotonic() > deadline:
            raise UserError(f"{file.parent} is not shared. Put --out on a disk that all hosts see.")
        time.sleep(1)


def agree(*values: int) -> list[int]:
    """The highest of a few bytes over the hosts, which also makes them wait for each other."""
    return list(values) if alone() else _gather(values).max(axis=0).tolist()


def _gather(values: Sequence[int]) -> UInt8[np.ndarray, "hosts values"]:
    rows = _exchange(values, "")
    for number, row in enumerate(rows):
        if text := row[_VALUES:].tobytes().rstrip(b"\0").decode(errors="ignore"):
            raise _SharedError(f"Process {number} has failed: {text}")
    return rows[:, : len(values)]


def _exchange(values: Sequence[int], error: str) -> UInt8[np.ndarray, "hosts n"]:
    """Every exchange has one shape, so a host that has failed can answer whichever comes next."""
    row = bytes(values).ljust(_VALUES, b"\0") + error.encode(errors="replace")[:_ERROR_BYTES]
    row = row.ljust(_VALUES + _ERROR_BYTES, b"\0")
    try:
        return np.asarray(multihost_utils.process_allgather(np.frombuffer(row, np.uint8)))
    except (ValueError, jax.errors.JaxRuntimeError) as cause:
        raise LostHostError(
            "Another process of this job has ended or cannot be reached. The same command resumes."
        ) from cause
