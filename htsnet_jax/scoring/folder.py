"""A folder of results, which remembers whose they are so that it never takes another's."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from htsnet_jax.errors import UserError
from htsnet_jax.files import is_vacant, whole_folder, write_json

_RECORD = "provenance.json"


@dataclass(frozen=True)
class Provenance:
    """Hashes of content."""

    method: str
    """Of the weights, or of the file of scores."""
    videos: dict[str, str]
    labels: str | None = None


def require_free(out: Path, new: Provenance) -> list[str]:
    """Results may only give way to ones that cover them: same method and labels, no video lost.

    Returns the names of the files that would give way.
    """
    if is_vacant(out):
        return []
    try:
        old = json.loads((out / _RECORD).read_bytes())
    except (OSError, ValueError):
        raise UserError(
            f"{out} exists, and holds no results of ours. Choose another --out."
        ) from None
    for same, what in (
        (old["method"] == new.method, "another run or method"),
        (old["videos"].items() <= new.videos.items(), "other videos"),
        (old["labels"] in (None, new.labels), "other labels"),
    ):
        if not same:
            raise UserError(f"{out} holds results for {what}. Choose another --out, or remove it.")
    return list(old["files"])


@contextmanager
def results_folder(out: Path, provenance: Provenance) -> Iterator[Path]:
    with whole_folder(out) as folder:
        yield folder
        earlier = require_free(out, provenance)
        files = sorted(path.name for path in folder.iterdir())
        write_json(folder / _RECORD, asdict(provenance) | {"files": files})
    for path in out.iterdir():
        if path.name in earlier and path.name not in files:
            path.unlink()
