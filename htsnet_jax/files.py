"""Reads text, writes files atomically, hashes content, and recognises our own output folders."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from htsnet_jax.console import log
from htsnet_jax.errors import UserError
from htsnet_jax.locks import LOCK, PARTIAL, lock_or_wait

_HASH = "content.sha256"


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
        with (folder / path.name).open("w", encoding="utf-8", newline="") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        (folder / path.name).replace(path)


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
    """A hidden folder to write into. Its lock tells it from those that killed jobs left behind."""
    parent.mkdir(parents=True, exist_ok=True)
    for old in [path for path in parent.glob(f"{PARTIAL}*") if path.suffix != LOCK]:
        # This fails if it is in use, or another user's.
        with suppress(OSError), _claimed(old):
            if old.is_file():
                old.unlink()
    with _claimed(parent / (PARTIAL + uuid.uuid4().hex[:12])) as partial:
        partial.mkdir()
        yield partial


@contextmanager
def _claimed(partial: Path) -> Iterator[Path]:
    """Locks a partial folder, and removes it at the end."""
    with filelock.FileLock(partial.with_suffix(LOCK), blocking=False):
        try:
            yield partial
        finally:
            shutil.rmtree(partial, ignore_errors=True)
            partial.with_suffix(LOCK).unlink(missing_ok=True)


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
