"""Records a training session: its checkpoints, its time, and its TensorBoard log."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from htsnet_jax.runs.checkpoints import Checkpoints
from htsnet_jax.training import hosts

Callback = Callable[[int, dict[str, float]], object]
"""A user's function of the step and the values that are logged at it."""


class Board:
    """Writes at once. SummaryWriter's thread would die with a traceback on a full disk.

    tensorboardX is imported late, since it takes a second where PyTorch is installed.
    """

    def __init__(self, folder: Path) -> None:
        from tensorboardX.event_file_writer import EventsWriter

        folder.mkdir(exist_ok=True)
        self._writer = EventsWriter(str(folder / "events"))

    def write(self, step: int, **content: Any) -> None:
        from tensorboardX.proto.event_pb2 import Event

        self._writer.write_event(Event(wall_time=time.time(), step=step, **content))
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()


class RunRecorder:
    """The `Recorder` that training writes to."""

    def __init__(
        self,
        checkpoints: Checkpoints,
        board: Board | None,
        on_save: Callable[[float], None],
        callback: Callback | None = None,
    ) -> None:
        """`on_save` gets the seconds since this recorder was made. Only one host has a `board`."""
        self._checkpoints, self._board, self._on_save = checkpoints, board, on_save
        self._began, self._callback = time.monotonic(), callback
        # TensorBoard then drops what a killed job logged after its last checkpoint.
        if board:
            board.write((self.latest_step or 0) + 1, session_log={"status": "START"})

    @property
    def latest_step(self) -> int | None:
        return self._checkpoints.latest_step

    def save(self, step: int, items: dict[str, Any]) -> None:
        if step != self.latest_step:
            # A host that has failed tells the others at these points.
            hosts.wait_for_all()
            self._checkpoints.save(step, items)
            self._on_save(time.monotonic() - self._began)
            hosts.wait_for_all()

    def restore(self) -> dict[str, Any]:
        return self._checkpoints.restore("variables", "training")

    def log(self, step: int, scalars: dict[str, float]) -> None:
        if self._board:
            values = [{"tag": name, "simple_value": value} for name, value in scalars.items()]
            self._board.write(step, summary={"value": values})
        if self._callback:
            self._callback(step, scalars)
