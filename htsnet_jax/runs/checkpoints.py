"""Saves and restores training states. This is the only use of Orbax."""

import errno
import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import absl.logging
import jax
import numpy as np

from htsnet_jax.files import hash_arrays
from htsnet_jax.messages import UserError
from htsnet_jax.migrations import upgrade_variables
from htsnet_jax.system import refuse_forked_process

_KEPT = 2
_HASHES = "hashes"
_BYTES_PER_ARRAY = 16_384
"""Room for an array's metadata."""
_NO_ROOM = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]


@contextmanager
def _quietly() -> Iterator[None]:
    """Keeps Orbax from changing the program's logging, and from logging an error that it raises.

    Orbax logs through absl, which gives the root logger a handler if it has none.
    """
    loggers = [absl.logging.get_absl_logger(), logging.getLogger("asyncio")]
    placeholder = logging.NullHandler()
    before = [logger.disabled for logger in loggers]
    logging.root.addHandler(placeholder)
    for logger in loggers:
        logger.disabled = True
    try:
        yield
    finally:
        logging.root.removeHandler(placeholder)
        for logger, disabled in zip(loggers, before, strict=True):
            logger.disabled = disabled


with _quietly():
    import orbax.checkpoint as ocp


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
        refuse_forked_process()
        with _quietly():
            manager = ocp.CheckpointManager(folder.resolve(), options=options)
        try:
            yield Checkpoints(manager, hashed)
        finally:
            with _quietly():
                manager.close()

    @property
    def latest_step(self) -> int | None:
        return self._manager.latest_step()

    def save(self, step: int, items: dict[str, Any]) -> None:
        # A write that fails half-way makes TensorStore print a traceback for each array.
        needed = sum(x.nbytes + _BYTES_PER_ARRAY for x in jax.tree.leaves(items))
        if shutil.disk_usage(self._manager.directory).free < needed:
            raise self._cannot_write(_NO_ROOM[0])
        parts = {name: ocp.args.StandardSave(tree) for name, tree in items.items()}
        hashes = ocp.args.JsonSave({name: hash_weights(tree) for name, tree in items.items()})
        composite = ocp.args.Composite(**parts, hashes=hashes)
        try:
            with _quietly():
                self._manager.save(step, args=composite, force=True)
        except (OSError, ValueError) as error:  # TensorStore raises ValueError for a full disk.
            cause = next((known for known in _NO_ROOM if known in str(error)), str(error)[:200])
            raise self._cannot_write(cause) from error

    def _cannot_write(self, cause: str) -> UserError:
        return UserError(
            f"A checkpoint cannot be written to {self._manager.directory} ({cause}). Make room on "
            "its disk, and the same command resumes."
        )

    def restore(self, *names: str) -> dict[str, Any]:
        """The named items of the latest state, on the host. Any devices may have saved them."""
        folder = self._manager.directory / str(self.latest_step)
        hashed = self._hashed or (folder / _HASHES).exists()
        try:
            with _quietly():
                parts: dict[str, Any] = {_HASHES: ocp.args.JsonRestore()} if hashed else {}
                for name in names:
                    arrays = ocp.StandardCheckpointHandler().metadata(folder / name).tree
                    like = jax.tree.map(lambda x: np.empty(x.shape, x.dtype), arrays)
                    parts[name] = ocp.args.StandardRestore(like)
                restored = self._manager.restore(self.latest_step, args=ocp.args.Composite(**parts))
        except Exception as error:  # Orbax and TensorStore raise plain Exception for a bad file.
            cause = str(error).partition("\n")[0][:200]
            raise UserError(f"{folder} is damaged. Copy the run again. ({cause})") from error
        for name in names:
            finite = all(np.isfinite(x).all() for x in jax.tree.leaves(restored[name]))
            if not finite or (hashed and restored[_HASHES][name] != hash_weights(restored[name])):
                raise UserError(
                    f"{folder} is damaged: {name}/ does not hold what was saved. "
                    "Copy the run again."
                )
        items = {name: restored[name] for name in names}
        return items | {"variables": upgrade_variables(items["variables"])}


def hash_weights(tree: Any) -> str:
    """Orbax checks no hash of its own. Results record this one too, to name their model."""
    return hash_arrays(jax.tree.leaves(jax.device_get(tree)))
