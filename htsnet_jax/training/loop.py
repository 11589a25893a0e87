"""Runs steps, and between log lines reports, saves and heeds signals."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import jax
import numpy as np
from tensorboardX import SummaryWriter

from htsnet_jax import hosts
from htsnet_jax.console import console, log, progress_bar
from htsnet_jax.errors import UserError
from htsnet_jax.run import Checkpoints, Run
from htsnet_jax.training.state import Losses, Phase, State

_PLAIN_LINE_EVERY_S = 20

Advance = Callable[[State, int, int], tuple[State, Losses, int]]
"""Given the steps done and a limit, takes one or more steps, and says how many."""


def run_steps(
    run: Run,
    checkpoints: Checkpoints,
    state: State,
    advance: Advance,
    phase: Phase,
) -> State:
    """Advances to the phase's end and saves. On SIGINT or SIGTERM it saves and exits."""
    machine, done, stop = run.config.machine, int(state.step), phase.stop
    saved = printed = time.monotonic()
    board_folder, received = str(run.path.resolve() / "tensorboard"), 0
    with (
        _deferred_signals() as signals,
        SummaryWriter(board_folder, purge_step=done + 1, write_to_disk=hosts.is_leader()) as board,
        progress_bar(f"Training ({phase.name})", phase.steps, done - phase.start) as update,
    ):
        while done < stop and not received:
            began, line = time.monotonic(), min(stop, done + machine.log_every)
            history, counts = [], []
            while done < line:
                state, parts, count = advance(state, done, line - done)
                history.append(parts)
                counts.append(count)
                done += count
                # Several hosts must all stop at the same step, so they go on to the log line.
                if signals and hosts.alone():
                    break
            history, variables = jax.device_get((history, state.variables))
            now = time.monotonic()
            means = {name: np.average([h[name] for h in history], weights=counts) for name in parts}
            if not all(np.isfinite(x).all() for x in jax.tree.leaves((means, variables))):
                kept = f"step {checkpoints.latest}" if checkpoints.latest else "the start"
                raise UserError(
                    f"The loss is not finite by step {done}; {run.path} keeps its state from "
                    f"{kept}. Train a new run with a lower --training.learning_rate."
                )
            rate = sum(counts) / (now - began)
            for name, value in means.items():
                board.add_scalar(f"loss/{name}", value, done)
            board.add_scalar("steps_per_second", rate, done)
            note = f"loss {sum(means.values()):.3f}, {rate:.1f} steps/s"
            update(completed=done - phase.start, note=note)
            if not console.is_terminal and now - printed > _PLAIN_LINE_EVERY_S:
                log.info(f"Step {done} ({phase.name}): {note}, {(stop - done) / rate:.0f} s left.")
                printed = now
            received, due = hosts.agree(
                max(signals, default=0), now - saved >= machine.save_every_s
            )
            if due:
                checkpoints.save(done, state.items())
                saved = time.monotonic()
        checkpoints.save(done, state.items())
        (received,) = hosts.agree(max(signals, default=0))
    if received:
        log.info(f"Stopped and saved at step {done}. The same command resumes.")
        raise SystemExit(128 + received)
    return state


@contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    received: list[int] = []
    # Python lets only the main thread handle signals.
    main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if main else ()
    before = {n: signal.signal(n, lambda number, _: received.append(number)) for n in numbers}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
