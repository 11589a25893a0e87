"""Sets up the process for a command. The Python functions leave all of this to their program."""

import atexit
import gc
import inspect
import logging
import os
import re
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from htsnet_jax.config import Machine
from htsnet_jax.messages import console, log
from htsnet_jax.system import cache_folder

_DAMAGED_ENTRY = "Error reading persistent compilation cache entry for '(.+?)'"


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        label, style = {
            logging.WARNING: ("Warning: ", "yellow"),
            logging.ERROR: ("Error: ", "red"),
        }.get(record.levelno, ("", None))
        console.print(label + record.getMessage(), style=style)


def set_up() -> None:
    log.setLevel(logging.INFO)
    log.handlers, log.propagate = [_Handler()], False
    # Importing and tracing make many objects. Collecting them slows the start and the exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    # JAX would take 75% of a GPU at once, and leave no room for a second job.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # A picture that cannot be read gets our own warning, which names the file.
    warnings.filterwarnings("ignore", module="PIL")
    # After one of Orbax's reads or writes has failed, the others report that too, even at exit.
    logging.getLogger("absl").setLevel(logging.CRITICAL)
    logging.getLogger("asyncio").addFilter(lambda record: "orbax" not in str(record.msg))
    sys.unraisablehook = _unless_from_orbax


def _unless_from_orbax(event: Any) -> None:
    orbax = inspect.iscoroutine(event.object) and "orbax" in event.object.cr_code.co_filename
    closed = event.object is None and str(event.exc_value) == "Event loop is closed"
    if not (orbax or closed):
        sys.__unraisablehook__(event)


def cache_compilations(machine: Machine) -> None:
    """Keeps compiled code in the cache folder, unless JAX has been told of another place."""
    import jax

    # Only process 0 writes a cache. With one on each node, the others could wait for it for ever.
    if jax.config.values["jax_compilation_cache_dir"] is None and not machine.several_hosts:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder(machine) / "xla"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    if folder := jax.config.values["jax_compilation_cache_dir"]:
        warnings.filterwarnings("always", _DAMAGED_ENTRY)
        warnings.showwarning = partial(_drop_damaged_entry, Path(folder), warnings.showwarning)


def _drop_damaged_entry(folder: Path, show: Callable[..., None], message: Any, *where: Any) -> None:
    """JAX warns of a truncated entry, and never replaces it. Once it is gone, it is rewritten."""
    if not (damaged := re.match(_DAMAGED_ENTRY, str(message))):
        return show(message, *where)
    for entry in folder.glob(f"{damaged[1]}-*-cache"):
        with suppress(OSError):
            entry.unlink()
