"""Messages and progress bars, both on standard error."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console

log = logging.getLogger("htsnet")
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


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
        yield lambda **fields: bar.update(task, **fields)
