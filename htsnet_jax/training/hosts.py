"""Runs one job on several hosts, through jax.distributed. It works with a single host too."""

import ipaddress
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
from htsnet_jax.files import hash_json
from htsnet_jax.messages import LostHostError, UserError, counted, log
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
    if machine.several_hosts:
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
        own = _address_to_bind(str(machine.coordinator)) if machine.process == 0 else None
        log.info(f"Process {machine.process} of {machine.processes} waits for the others.")
        jax.distributed.initialize(
            machine.coordinator,
            machine.processes,
            machine.process,
            cluster_detection_method="deactivate",
            initialization_timeout=_JOIN_S,
            coordinator_bind_address=own,
        )
    # JAX has taken SIGTERM for its preemption service, which would swallow it. Some versions
    # of Orbax need that service, so it cannot be turned off.
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM))
    # The first exchange has a deadline of as little as 30 s, so it comes while all are in step.
    wait_for_all()


def _address_to_bind(coordinator: str) -> str:
    """Where process 0 listens. It tries that first, since JAX would crash if it could not.

    That is the coordinator's address alone. But Debian maps a machine's own name to a loopback
    address, which no other host can reach, so under such a name it listens on every interface.
    """
    try:
        given = urlsplit(f"//{coordinator}")
        family, *_, found = socket.getaddrinfo(given.hostname, given.port)[0]
        address, port = str(found[0]), given.port
        if ipaddress.ip_address(address).is_loopback and given.hostname not in (
            address,
            "localhost",
        ):
            address = "::" if family == socket.AF_INET6 else "0.0.0.0"
        socket.create_server((address, port), family=family).close()
    except (OSError, ValueError) as error:
        raise UserError(
            f"Process 0 cannot listen on {coordinator} ({error}). Give --machine.coordinator its "
            "machine's address and a free port."
        ) from None
    return f"[{address}]:{port}" if family == socket.AF_INET6 else f"{address}:{port}"


def _joined(machine: Machine) -> bool:
    return machine.several_hosts and jax.distributed.is_initialized()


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
    return counted(cores, "CPU core")


def own_share(items: Sequence[T]) -> Sequence[T]:
    return items[jax.process_index() :: jax.process_count()]


def wait_for_all() -> None:
    agree(0)


def require_same(what: str, value: object) -> None:
    """`what` names the value in the message."""
    if alone():
        return
    digests = _gather(bytes.fromhex(hash_json(value))[:_VALUES])
    if len(odd := np.flatnonzero((digests != digests[0]).any(axis=1))):
        raise _SharedError(
            f"Processes 0 and {odd[0]} differ in {what}. Run the same command on each host, "
            "on the same files."
        )


def require_shared(file: Path) -> None:
    """Refuses a job in which this host does not see a file that the leader has written."""
    wait_for_all()
    deadline = time.monotonic() + _VISIBLE_S
    while not file.exists():
        if time.monotonic() > deadline:
            raise UserError(f"{file.parent} is not shared. Put --out on a disk that all hosts see.")
        time.sleep(1)
    wait_for_all()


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
