"""Lists the folders of a recorder's tree, and notices new files there without listing all again."""

import os
import re
import time
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from htsnet_jax.messages import log

RESULTS_RECORD = "provenance.json"
"""It marks a folder of results, whose clips are not footage."""

_CLUTTER = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "lost+found"}
_CLOCK_STEP_S = 2.0
"""A folder that changed less than this long ago may change again and keep its time."""
_RECENT_FILES, _FILES_IN_TURN = 1000, 500


def natural_key(name: str) -> tuple[list[str | int], str]:
    """Sorts clip2 before clip10."""
    parts = re.split(r"([0-9]+)", name.casefold())
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], name


def entries(folder: Path) -> list[Path]:
    """A folder's contents in natural order, without what file managers leave behind."""
    kept = (p for p in folder.iterdir() if not _is_clutter(p.name))
    return sorted(kept, key=lambda path: natural_key(path.name))


def _is_clutter(name: str) -> bool:
    return name[0] == "." or name.lower() in _CLUTTER


def is_alias(path: Path, root: Path) -> bool:
    """True for a link, such as `today`, to something that the tree holds anyway."""
    return path.is_symlink() and path.resolve().is_relative_to(root.resolve())


class _Listing(NamedTuple):
    changed_ns: int | None
    """None if it cannot be trusted to change with the folder."""
    identity: tuple[int, int]
    folders: list[Path]
    files: set[str]


class Tree:
    """The folders and the files below a root. It lists again only the folders that have changed."""

    def __init__(self, root: Path, wanted: Callable[[str], bool] = lambda _name: False) -> None:
        """`wanted` picks the files that `changed_files` looks at, by name."""
        self._root, self._wanted = root, wanted
        self._listings: dict[Path, _Listing] = {}
        self._unreadable: set[Path] = set()
        self._stamps: dict[str, tuple[int, int]] = {}
        self._new: list[str] = []
        self._recent: deque[str] = deque(maxlen=_RECENT_FILES)
        self._in_turn: Iterator[str] = iter(())

    def folders(self, depth: float = float("inf")) -> list[Path]:
        """Each folder once, in natural order. It leaves out results and what cannot be read."""
        earlier, self._listings = self._listings, {}
        waiting, seen = [(self._root, 0)], set()
        while waiting:
            folder, level = waiting.pop()
            listing = self._listing(folder, earlier.get(folder))
            if listing and listing.identity not in seen:
                seen.add(listing.identity)
                self._listings[folder] = listing
                if level < depth:
                    waiting += [(inner, level + 1) for inner in reversed(listing.folders)]
        for folder in earlier.keys() - self._listings.keys():
            self._drop(earlier[folder].files)
        return list(self._listings)

    def changed_files(self) -> list[Path]:
        """The files that are new or have changed since the last call.

        Writing to a file does not change its folder. So the latest files are checked each time, and
        all others in turn.
        """
        self.folders()
        if not (in_turn := list(islice(self._in_turn, _FILES_IN_TURN))):
            self._in_turn = iter(list(self._stamps))
        suspects, self._new, changed = {*self._new, *self._recent, *in_turn}, [], []
        for path in suspects:
            try:
                stat = Path(path).stat()
            except OSError:  # The recorder has deleted it.
                continue
            if self._stamps.get(path) != (stamp := (stat.st_mtime_ns, stat.st_size)):
                self._stamps[path] = stamp
                changed.append(path)
        changed.sort(key=self._stamps.__getitem__)
        recent = set(self._recent)
        self._recent.extend(path for path in changed if path not in recent)
        return [Path(path) for path in changed]

    def _listing(self, folder: Path, earlier: _Listing | None) -> _Listing | None:
        try:
            stat = folder.stat()
            if earlier and earlier.changed_ns == stat.st_mtime_ns:
                return earlier
            with os.scandir(folder) as scan:
                inside = [entry for entry in scan if not _is_clutter(entry.name)]
        except OSError as error:
            if folder == self._root and not self._stamps:
                raise
            if folder not in self._unreadable and not isinstance(error, FileNotFoundError):
                self._unreadable.add(folder)
                log.warning(f"{folder} is skipped, since it cannot be read ({error.strerror}).")
            return None
        if folder != self._root and any(entry.name == RESULTS_RECORD for entry in inside):
            return None
        inside = [e for e in inside if not (e.is_symlink() and is_alias(Path(e), self._root))]
        names = sorted((entry.name for entry in inside if entry.is_dir()), key=natural_key)
        files = {entry.path for entry in inside if self._wanted(entry.name) and entry.is_file()}
        known = earlier.files if earlier else set()
        self._new += files - known
        self._drop(known - files)
        settled = time.time() - stat.st_mtime > _CLOCK_STEP_S
        identity, folders = (stat.st_dev, stat.st_ino), [folder / name for name in names]
        return _Listing(stat.st_mtime_ns if settled else None, identity, folders, files)

    def _drop(self, files: set[str]) -> None:
        for path in files:
            self._stamps.pop(path, None)
