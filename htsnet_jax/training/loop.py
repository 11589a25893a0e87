"""Runs a phase's steps. Between log lines it reports progress, saves, and handles signals."""

import signal
import time
from collections.abc import Callable
from typing import Any, Protocol

import jax
import numpy as np

from htsnet_jax.messages import UserError, log, progress_bar
from htsnet_jax.model.cue import Variables
from htsnet_jax.system import handling_signals
from htsnet_jax.training import hosts
from htsnet_jax.training.phase import Phase
from htsnet_jax.training.state import State


class Recorder(Protocol):
    """Where training keeps its checkpoints and its logged values."""

    @property
    def latest_step(self) -> int | None: ...

    def save(self, step: int, items: dict[str, Any]) -> None: ...

    def restore(self) -> dict[str, Any]: ...

    def log(self, step: int, scalars: dict[str, float]) -> None: ...


def run_steps(
    phase: Phase, state: State, recorder: Recorder, validate: Callable[[int, Variables], None]
) -> State:
    """Advances to the phase's end and saves. On SIGINT or SIGTERM it saves and stops."""
    machine, schedule = phase.setup.config.machine, phase.schedule
    done, stop, received = int(state.step), schedule.stop, 0
    signals: list[int] = []
    state, feed = phase.begin(state)
    advance = feed.driver(phase.train_step)
    with (
        handling_signals(lambda number, _: signals.append(number)),
        progress_bar(f"Training ({phase.name})", schedule.steps, done - schedule.start) as update,
    ):
        saved = time.monotonic()
        while done < stop and not received:
            began, line = time.monotonic(), min(stop, done + machine.log_every)
            history, counts = [], []
            while done < line:
                state, losses, count = advance(state, done, line - done)
                history.append(losses)
                counts.append(count)
                done += count
                # Several hosts must all stop at the same step, so they go on to the log line.
                if signals and hosts.alone():
                    break
            history, variables = jax.device_get((history, state.variables))
            now = time.monotonic()
            means = {name: np.average([h[name] for h in history], None, counts) for name in losses}
            _require_finite((means, variables), done, recorder)
            rate = sum(counts) / (now - began)
            scalars = {f"loss/{name}": float(value) for name, value in means.items()}
            recorder.log(done, scalars | {"steps_per_second": rate})
            if done < stop and done % machine.validate_every < sum(counts):
                validate(done, variables)
            note = f"loss {sum(means.values()):.3f}, {rate:.1f} steps/s"
            update(completed=done - schedule.start, note=note)
            overdue = now - saved >= machine.save_every_s
            received, due = hosts.agree(max(signals, default=0), overdue)
            if due:
                recorder.save(done, state.items())
                saved = time.monotonic()
        recorder.save(done, state.items())
        (received,) = hosts.agree(max(signals, default=0))
    if received:
        log.info(f"Stopped and saved at step {done}. The same command resumes.")
        raise KeyboardInterrupt if received == signal.SIGINT else SystemExit(128 + received)
    return state


def _require_finite(values: Any, step: int, recorder: Recorder) -> None:
    if not all(np.isfinite(x).all() for x in jax.tree.leaves(values)):
        kept = f"step {recorder.latest_step}" if recorder.latest_step else "the start"
        raise UserError(
            f"The loss is not finite by step {step}; the run keeps its state from {kept}. "
            "Train a new run with a lower --training.learning_rate."
        )
