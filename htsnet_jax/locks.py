"""Keeps other jobs out of a folder. A killed job's lock never blocks the next for long."""

import errno
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import filelock

from htsnet_jax.console import log
from htsnet_jax.errors import UserError

PARTIAL, LOCK = ".partial-", ".lock"
"""The prefix of the files that hold no results, and the suffix of a lock."""

_LEASE_S = 30.0
_SILENT_S = 5.0


def lock_or_refuse(path: Path, busy: str) -> AbstractContextManager[Any]:
    """`busy` is the message if another job holds it."""
    try:
        return _acquire(path, 0)
    except filelock.Timeout:
        raise UserError(busy) from None


def lock_or_wait(path: Path) -> AbstractContextManager[Any]:
    try:
        return _acquire(path, _SILENT_S)
    except filelock.Timeout:
        log.info(f"Waiting for another job, which holds {path}.")
        return _acquire(path, -1)


def _acquire(path: Path, timeout_s: float) -> AbstractContextManager[Any]:
    try:
        return filelock.FileLock(path, fallback_to_soft=False).acquire(timeout_s)
    except OSError as error:
        if error.errno != errno.ENOSYS:
            raise
    # Some cluster file systems have no flock. A lease there ends when its holder stops renewing it.
    lease = filelock.SoftFileLease(
        path.with_name(PARTIAL + path.name + LOCK), lease_duration=_LEASE_S
    )
    return lease.acquire(timeout_s if timeout_s < 0 else 1.5 * _LEASE_S)
