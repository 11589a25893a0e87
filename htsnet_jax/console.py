"""Messages and progress bars, both on standard error."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console

log = logging.getLogger("htsnet")
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_tasks: list[progress.Task] = []


@contextmanager
def without_warnings() -> Iterator[None]:
    """For work that is repeated, and would repeat its warnings."""

    def keep(record: logging.LogRecord) -> bool:
        return record.levelno < logging.WARNING

    log.addFilter(keep)
    try:
        yield
    finally:
        log.removeFilter(keep)


@contextmanager
def progress_bar(title: str, total: float | None, done: int = 0) -> Iterator[Callable[..., None]]:
    """Yields `update(completed=..., note=...)`. The bar is drawn on a terminal only."""
    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.fields[note]}", markup=False),
        progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )
    with bar:
        task = bar.add_task(title, total=total, completed=done, note="")
        _tasks.append(bar.tasks[0])
        try:
            yield lambda **fields: bar.update(task, **fields)
        finally:
            _tasks.remove(bar.tasks[0])


@contextmanager
def progress_lines(every_s: float = 20.0) -> Iterator[None]:
    """Without a terminal, logs the innermost bar's state at this interval."""
    ended, began = threading.Event(), time.monotonic()

    def report() -> None:
        while not console.is_terminal and not ended.wait(every_s):
            state = "".join(map(_in_words, _tasks[-1:])) or "Still working"
            log.info(f"{state}; {time.monotonic() - began:,.0f} s so far.")

    threading.Thread(target=report, daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def _in_words(task: progress.Task) -> str:
    note = f", {task.fields['note']}" * bool(task.fields["note"])
    return f"{task.description}: {task.percentage:.0f}%{note}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
