"""Saves and restores training states. This is the only use of Orbax."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import orbax.checkpoint as ocp

from htsnet_jax.errors import UserError

_KEPT = 2


class Checkpoints:
    """A state is a dict of items, each a tree of arrays. All hosts must make the same calls."""

    def __init__(self, manager: ocp.CheckpointManager) -> None:
        self._manager = manager

    @staticmethod
    @contextmanager
    def open(folder: Path, read_only: bool = False) -> Iterator["Checkpoints"]:
        options = ocp.CheckpointManagerOptions(
            max_to_keep=None if read_only else _KEPT,
            create=not read_only,
            cleanup_tmp_directories=not read_only,
            enable_async_checkpointing=False,
        )
        with ocp.CheckpointManager(folder.resolve(), options=options) as manager:
            yield Checkpoints(manager)

    @property
    def latest_step(self) -> int | None:
        return self._manager.latest_step()

    def save(self, step: int, items: dict[str, Any]) -> None:
        parts = {name: ocp.args.StandardSave(tree) for name, tree in items.items()}
        self._manager.save(step, args=ocp.args.Composite(**parts), force=True)

    def restore(self, like: dict[str, Any], sharding: jax.sharding.Sharding) -> dict[str, Any]:
        """The latest state. It may have been saved from other devices."""
        like = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), like
        )
        parts = {name: ocp.args.StandardRestore(tree) for name, tree in like.items()}
        try:
            restored = self._manager.restore(self.latest_step, args=ocp.args.Composite(**parts))
        except Exception as error:  # Orbax and TensorStore raise plain Exception for a bad file.
            raise UserError(
                f"{self._manager.directory / str(self.latest_step)} is damaged, or config.yaml "
                f"was edited. Copy the run again. ({str(error).splitlines()[0][:200]})"
            ) from error
        return {name: restored[name] for name in like}
