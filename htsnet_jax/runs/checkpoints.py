"""Saves and restores training states. This is the only use of Orbax."""

import errno
import inspect
import logging
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from htsnet_jax.errors import UserError
from htsnet_jax.files import hash_arrays

_KEPT = 2
_HASHES = "hashes"
_BYTES_PER_ARRAY = 16_384
"""Room for an array's metadata."""
_NO_ROOM = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]


class Checkpoints:
    """A state is a dict of items, each a tree of arrays. All hosts must make the same calls."""

    def __init__(self, manager: ocp.CheckpointManager, hashed: bool) -> None:
        self._manager, self._hashed = manager, hashed

    @staticmethod
    @contextmanager
    def open(folder: Path, hashed: bool, read_only: bool = False) -> Iterator["Checkpoints"]:
        """With `hashed`, a checkpoint that lacks its hashes counts as damaged."""
        options = ocp.CheckpointManagerOptions(
            max_to_keep=None if read_only else _KEPT,
            create=not read_only,
            cleanup_tmp_directories=not read_only,
            enable_async_checkpointing=False,
        )
        with ocp.CheckpointManager(folder.resolve(), options=options) as manager:
            yield Checkpoints(manager, hashed)

    @property
    def latest_step(self) -> int | None:
        return self._manager.latest_step()

    def save(self, step: int, items: dict[str, Any]) -> None:
        # A write that fails half-way makes TensorStore print a traceback for each array.
        needed = sum(x.nbytes + _BYTES_PER_ARRAY for x in jax.tree.leaves(items))
        if shutil.disk_usage(self._manager.directory).free < needed:
            raise self._cannot_write(_NO_ROOM[0])
        parts = {name: ocp.args.StandardSave(tree) for name, tree in items.items()}
        hashes = ocp.args.JsonSave({name: _hash(tree) for name, tree in items.items()})
        try:
            with _without_tracebacks():
                self._manager.save(
                    step, args=ocp.args.Composite(**parts, hashes=hashes), force=True
                )
        except (OSError, ValueError) as error:  # TensorStore raises ValueError for a full disk.
            text = str(error)
            raise self._cannot_write(
                next((c for c in _NO_ROOM if c in text), text[:200])
            ) from error

    def _cannot_write(self, cause: str) -> UserError:
        return UserError(
            f"A checkpoint cannot be written to {self._manager.directory} ({cause}). Make room on "
            "its disk, and the same command resumes."
        )

    def restore(self, like: dict[str, Any], sharding: jax.sharding.Sharding) -> dict[str, Any]:
        """The latest state. It may have been saved from other devices."""
        like = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), like
        )
        parts: dict[str, Any] = {name: ocp.args.StandardRestore(x) for name, x in like.items()}
        folder = self._manager.directory / str(self.latest_step)
        if self._hashed or (folder / _HASHES).exists():
            parts[_HASHES] = ocp.args.JsonRestore()
        try:
            with _without_tracebacks():
                restored = self._manager.restore(self.latest_step, args=ocp.args.Composite(**parts))
        except Exception as error:  # Orbax and TensorStore raise plain Exception for a bad file.
            raise UserError(
                f"{folder} is damaged, or config.yaml was edited. Copy the run again. "
                f"({str(error).splitlines()[0][:200]})"
            ) from error
        for name in like:
            finite = all(
                np.isfinite(x).all() for x in jax.tree.leaves(jax.device_get(restored[name]))
            )
            if not finite or (
                _HASHES in parts and restored[_HASHES][name] != _hash(restored[name])
            ):
                raise UserError(
                    f"{folder} is damaged: {name}/ does not hold what was saved. "
                    "Copy the run again."
                )
        return {name: restored[name] for name in like}


def _hash(tree: Any) -> str:
    """Orbax checks no hash of its own."""
    return hash_arrays(jax.tree.leaves(jax.device_get(tree)))


@cache
def _ignore_late_callbacks() -> None:
    """Drops what the other reads and writes report after one has failed, even at exit."""
    report = sys.unraisablehook
    logging.getLogger("absl").addFilter(lambda r: "_SignalingThread.run()" not in str(r.msg))
    logging.getLogger("asyncio").addFilter(lambda r: "orbax" not in str(r.msg))

    def hook(event: Any) -> None:
        ours = inspect.iscoroutine(event.object) and "orbax" in event.object.cr_code.co_filename
        closed = event.object is None and str(event.exc_value) == "Event loop is closed"
        if not (ours or closed):
            report(event)

    sys.unraisablehook = hook


@contextmanager
def _without_tracebacks() -> Iterator[None]:
    """Orbax's threads and tasks each log the error that the caller is about to get."""
    _ignore_late_callbacks()
    loggers = [logging.getLogger(name) for name in ("absl", "asyncio")]
    before = [logger.disabled for logger in loggers]
    for logger in loggers:
        logger.disabled = True
    try:
        yield
    finally:
        for logger, disabled in zip(loggers, before, strict=True):
            logger.disabled = disabled
