"""Reads text, writes files atomically, locks and hashes them, and recognises our own folders."""

import errno
import hashlib
import json
import os
import re
import shutil
import socket
import time
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import psutil

from htsnet_jax.messages import UserError, log

_HASH = "content.sha256"
PARTIAL, LOCK = ".partial-", ".lock"
"""The prefix of the files that hold no results, and the suffix of a lock."""

_ABANDONED_S = 24 * 3600
"""Another host's partial folder is removed once it has not changed for this long."""
_LEASE_S = 30.0
_SILENT_S = 5.0
_NO_FLOCK = errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, 524
"""How file systems refuse flock. The last is the kernel's own ENOTSUPP, which has no name here."""


def absolute(path: Path) -> Path:
    """Unlike `resolve`, it keeps the names of links, which may be all that holds a date."""
    return Path(os.path.normpath(path.absolute()))


def read_lines(path: Path) -> Iterator[str]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            yield from file
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it again as UTF-8 (CSV UTF-8).") from None


def read_json(path: Path) -> dict[str, Any]:
    """Reads a JSON file that we wrote."""
    try:
        return dict(json.loads(path.read_bytes()))
    except FileNotFoundError:
        raise UserError(f"{path} is missing. Copy its folder again.") from None
    except (ValueError, TypeError):
        raise UserError(f"{path} is damaged. Copy its folder again.") from None


def read_record(
    folder: Path, record: str, kind: str, ignore: Collection[str] = ()
) -> dict[str, Any] | None:
    """Checks that an output folder is ours to write to, and gives the record that marks it so.

    Gives None if the folder is absent or empty, apart from unfinished writes and the names in
    `ignore`. Refuses a folder that has other files but no `record` file.
    """
    if (folder / record).is_file():
        return read_json(folder / record)
    if folder.exists() and not (
        folder.is_dir()
        and all(p.name in ignore or p.name.startswith(PARTIAL) for p in folder.iterdir())
    ):
        raise UserError(f"{folder} exists and is not a {kind} folder. Choose another --out.")
    return None


def write_text(path: Path, text: str) -> None:
    """Writes a file that appears whole or not at all."""
    with _partial_in(path.parent) as folder:
        (folder / path.name).write_text(text, encoding="utf-8", newline="")
        sync(folder / path.name)
        (folder / path.name).replace(path)


def sync(path: Path) -> None:
    """Waits until the file is on the disk, where a power cut cannot lose it."""
    with path.open("ab") as file:
        os.fsync(file.fileno())


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, allow_nan=False) + "\n")


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yields an empty folder whose files move to `path` only once all of them are written."""
    path = path.resolve()
    # An existing folder may be a mount point or someone's working directory, so it stays in place.
    existed = path.is_dir()
    with _partial_in(path if existed else path.parent) as partial:
        yield partial
        for file in filter(Path.is_file, partial.iterdir()):
            sync(file)
        if existed:
            for file in sorted(partial.iterdir()):
                file.replace(path / file.name)
        else:
            partial.rename(path)


def cached_folder(path: Path, write: Callable[[Path], None]) -> Path:
    """A folder that `write` fills the first time, and again whenever its content has changed."""

    def digest(folder: Path) -> bytes:
        files = sorted(p for p in folder.rglob("*") if p.is_file() and p.name != _HASH)
        return hash_files(files).encode()

    with lock_or_wait(path.with_suffix(LOCK)):
        if not ((path / _HASH).is_file() and (path / _HASH).read_bytes() == digest(path)):
            if path.exists():
                log.warning(f"{path} is damaged, so it is made again.")
                shutil.rmtree(path)
            with atomic_folder(path) as new:
                write(new)
                (new / _HASH).write_bytes(digest(new))
    return path


@contextmanager
def _partial_in(parent: Path) -> Iterator[Path]:
    """A hidden folder to write into. Those that killed jobs left behind are removed first.

    Its name says which process owns it. A lock could not, where each host has locks of its own.
    """
    parent.mkdir(parents=True, exist_ok=True)
    for old in parent.glob(f"{PARTIAL}*"):
        with suppress(OSError):  # It may have just gone, or be another user's.
            if old.is_file() and old.suffix != LOCK:
                old.unlink()
            elif old.is_dir() and _is_abandoned(old):
                shutil.rmtree(old)
    partial = parent / f"{PARTIAL}{uuid.uuid4().hex[:12]}-{_host()}-{os.getpid()}"
    partial.mkdir()
    try:
        yield partial
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _is_abandoned(partial: Path) -> bool:
    if not (owner := re.search(r"-([0-9a-f]+)-([0-9]+)$", partial.name)):
        return True
    if owner[1] == _host():
        return not psutil.pid_exists(int(owner[2]))
    changed = max(path.stat().st_mtime for path in (partial, *partial.rglob("*")))
    return time.time() - changed > _ABANDONED_S


def _host() -> str:
    """Containers may share their machine's name, and still each number their own processes."""
    namespace = os.path.realpath("/proc/self/ns/pid").rpartition("/")[2]
    return hash_json([socket.gethostname(), namespace])[:8]


def hash_arrays(arrays: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.asarray(array).tobytes())
    return digest.hexdigest()


def hash_files(paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def hash_json(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def lock_or_refuse(path: Path, busy: str) -> AbstractContextManager[Any]:
    """Keeps other jobs out, or raises the message `busy`. A killed job's lock is soon free."""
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
        if error.errno not in _NO_FLOCK:
            raise
    # Some cluster file systems have no flock. A lease there ends when its holder stops renewing it.
    lease = filelock.SoftFileLease(
        path.with_name(PARTIAL + path.name + LOCK), lease_duration=_LEASE_S
    )
    return lease.acquire(timeout_s if timeout_s < 0 else 1.5 * _LEASE_S)
