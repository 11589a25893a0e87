"""Writes that appear whole or not at all, and content hashes."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

PARTIAL = ".partial-"


def _beside(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(PARTIAL + uuid.uuid4().hex[:12])


def is_vacant(path: Path) -> bool:
    """Absent, or a folder that holds nothing but unfinished writes."""
    return not path.exists() or (
        path.is_dir() and all(p.name.startswith(PARTIAL) for p in path.iterdir())
    )


def write_text(path: Path, text: str) -> None:
    partial = _beside(path)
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
def whole_folder(path: Path) -> Iterator[Path]:
    """Yields an empty folder whose files move to `path` only once all of them are written."""
    path = path.resolve()
    # An existing folder may be a mount point or someone's working directory, so it stays in place.
    existed = path.is_dir()
    partial = _beside(path / "inside" if existed else path)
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


def hash_files(paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def hash_json(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
