"""Facts about this machine and process: its cache folder, cores, memory, signals and versions."""

import os
import platform
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import platformdirs
import psutil

import htsnet_jax
from htsnet_jax.config import Machine
from htsnet_jax.messages import UserError, log


def cache_folder(machine: Machine) -> Path:
    """Creates the cache folder if need be. It holds copies of footage, so it is private."""
    folder = Path(machine.cache or platformdirs.user_cache_dir("htsnet")).expanduser()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        if machine.cache:
            raise UserError(
                f"machine.cache, {folder}, cannot be written ({error.strerror})."
            ) from None
        return Path(_temporary_cache(folder).name)
    return folder


@cache
def _temporary_cache(usual: Path) -> tempfile.TemporaryDirectory[str]:
    """It is removed when the process ends."""
    log.info(f"{usual} cannot be written, so nothing is cached. --machine.cache names another.")
    return tempfile.TemporaryDirectory(prefix="htsnet-")


def refuse_forked_process() -> None:
    """JAX's threads do not survive a fork, so in such a process it would wait for ever."""
    if htsnet_jax._forked_after_jax:
        raise UserError(
            "This process was forked from one that had started JAX, which cannot run after a fork. "
            'Start the workers with multiprocessing.get_context("spawn").'
        )


@contextmanager
def handling_signals(handler: Callable[[int, Any], object]) -> Iterator[None]:
    """Gives SIGINT and SIGTERM to a handler for a while. Only the main thread can do that."""
    main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if main else ()
    before = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


def peak_memory() -> int:
    """The most bytes of memory that this process has held."""
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else 1024 * peak


def usable_cores() -> int:
    """The cores that this process may run on, which a scheduler may have limited."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("jax", "flax", "jraph", "optax", "numpy")}
    return {"htsnet-jax": htsnet_jax.__version__, "python": platform.python_version(), **libraries}
