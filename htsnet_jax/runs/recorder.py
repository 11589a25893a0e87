"""Records a training session: its checkpoints, its time, and its TensorBoard log."""

import time
from collections.abc import Callable
from typing import Any

import jax
from tensorboardX import summary
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog

from htsnet_jax.runs.checkpoints import Checkpoints

Callback = Callable[[int, dict[str, float]], object]
"""A user's function of the step and the values that are logged at it."""


class RunRecorder:
    """The `Recorder` that training writes to."""

    def __init__(
        self,
        checkpoints: Checkpoints,
        board: EventsWriter | None,
        on_save: Callable[[float], None],
        callback: Callback | None = None,
    ) -> None:
        """`on_save` gets the seconds since this recorder was made. Only one host has a `board`."""
        self._checkpoints, self._board, self._on_save = checkpoints, board, on_save
        self._began, self._callback = time.monotonic(), callback
        # TensorBoard then drops what a killed job logged after its last checkpoint.
        self._write((self.latest_step or 0) + 1, session_log=SessionLog(status=SessionLog.START))

    @property
    def latest_step(self) -> int | None:
        return self._checkpoints.latest_step

    def save(self, step: int, items: dict[str, Any]) -> None:
        if step != self.latest_step:
            self._checkpoints.save(step, items)
            self._on_save(time.monotonic() - self._began)

    def restore(self, like: dict[str, Any], sharding: jax.sharding.Sharding) -> dict[str, Any]:
        return self._checkpoints.restore(like, sharding)

    def log(self, step: int, scalars: dict[str, float]) -> None:
        for name, value in scalars.items():
            self._write(step, summary=summary.scalar(name, value))
        if self._callback:
            self._callback(step, scalars)

    def _write(self, step: int, **content: Any) -> None:
        """Writes at once. SummaryWriter's thread would die with a traceback on a full disk."""
        if self._board:
            self._board.write_event(Event(wall_time=time.time(), step=step, **content))
            self._board.flush()
