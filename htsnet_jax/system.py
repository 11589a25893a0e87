"""Facts about this machine: its cache folder and its cores."""

import os
from pathlib import Path

import platformdirs

from htsnet_jax.config import Machine


def cache_folder(machine: Machine) -> Path:
    """Creates the cache folder if need be. It holds copies of footage, so it is private."""
    folder = Path(machine.cache or platformdirs.user_cache_dir("htsnet")).expanduser()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def usable_cores() -> int:
    """The cores that this process may run on, which a scheduler may have limited."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
