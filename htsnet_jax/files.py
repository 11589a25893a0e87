"""Reads text, writes files atomically, hashes content, and recognises our own output folders."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from htsnet_jax.errors import UserError

_PARTIAL = ".partial-"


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
        and all(p.name in ignore or p.name.startswith(_PARTIAL) for p in folder.iterdir())
    ):
        raise UserError(f"{folder} exists and is not a {kind} folder. Choose another --out.")
    return None


def write_text(path: Path, text: str) -> None:
    """Writes a file that appears whole or not at all."""
    partial = _partial_beside(path)
    try:
        with partial.open("w", encoding="utf-8", newline="") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, allow_nan=False) + "\n")


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yields an empty folder whose files move to `path` only once all of them are written."""
    path = path.resolve()
    # An existing folder may be a mount point or someone's working directory, so it stays in place.
    existed = path.is_dir()
    partial = _partial_beside(path / "inside" if existed else path)
    partial.mkdir()
    try:
        yield partial
        if existed:
            for file in sorted(partial.iterdir()):
                file.replace(path / file.name)
        else:
            partial.rename(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _partial_beside(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(_PARTIAL + uuid.uuid4().hex[:12])


def hash_files(paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def hash_json(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
