"""Keeps what the appearance cue remembers at the end of a camera's latest files.

The next file continues from there, so an object that stays is not new in each file.
"""

from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from htsnet_jax.files import atomic_folder, hash_json
from htsnet_jax.migrations import upgrade_past
from htsnet_jax.scoring.stream import Past

_FOLDER = "pasts"
_OTHERS = 14
"""The files that are kept of other cameras."""


def load_past(store: Path, camera: str, number: int) -> Past | None:
    with (
        suppress(FileNotFoundError, BadZipFile, EOFError, ValueError),
        np.load(store / _FOLDER / _name(camera, number)) as file,
    ):
        return unflatten_dict(upgrade_past(dict(file)), sep="/")
    return None


def save_past(store: Path, camera: str, number: int, past: Past, continues: int | None) -> None:
    """`continues` is the number of the file before. It stays, since this one may grow."""
    with atomic_folder(store / _FOLDER) as new:
        np.savez(new / _name(camera, number), **flatten_dict(past, sep="/"))
    kept = {_name(camera, n) for n in (number, continues) if n is not None}
    own = set((store / _FOLDER).glob(_name(camera, "*")))
    others = set((store / _FOLDER).glob(_name(None, "*"))) - own
    oldest = sorted(others, key=lambda path: int(path.stem.rpartition("-")[2]))[:-_OTHERS]
    for path in [*oldest, *(path for path in own if path.name not in kept)]:
        path.unlink()


def _name(camera: str | None, number: int | str) -> str:
    return f"{'*' if camera is None else hash_json(camera)[:12]}-{number}.npz"
