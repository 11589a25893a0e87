"""What the user is told: errors that end a command, log lines and progress bars."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich import progress
from rich.console import Console

log = logging.getLogger("htsnet")
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_tasks: list[progress.Task] = []


class UserError(Exception):
    """A mistake in the input. The message names the file or setting, and the fix.

    The command line prints the message and exits with status 2.
    """


class LostHostError(UserError):
    """A job on several hosts has lost one of them."""


@contextmanager
def collecting(messages: list[str]) -> Iterator[None]:
    """Adds a UserError's lines to the list in place of raising it."""
    try:
        yield
    except UserError as error:
        messages += str(error).splitlines()


def raise_all(messages: list[str]) -> None:
    """Raises one error with a line for each different message, if there is any."""
    if messages:
        raise UserError("\n".join(dict.fromkeys(messages)))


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
            state = next(map(_in_words, reversed(_tasks)), "Still working")
            log.info(f"{state}; {time.monotonic() - began:,.0f} s so far.")

    threading.Thread(target=report, daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def _in_words(task: progress.Task) -> str:
    done, note = f"{task.description}: {task.percentage:.0f}%", task.fields["note"]
    return f"{done}, {note}" if note else done


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def span(first: int, last: int) -> str:
    return f"{first}-{last}" if last > first else str(first)


def some_of(items: Sequence[str], most: int, between: str = ", ") -> str:
    """The first few items, and how many more there are."""
    named = between.join(items[:most])
    return f"{named} and {len(items) - most} more" if len(items) > most else named
