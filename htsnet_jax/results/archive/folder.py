"""Opens a result folder of `predict` or `watch`, and brings one of an earlier format up to date."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from htsnet_jax import migrations
from htsnet_jax.files import atomic_folder, lock_or_refuse, read_record, write_json
from htsnet_jax.messages import UserError
from htsnet_jax.results.archive import format_1, format_2
from htsnet_jax.results.archive.entry import Entry
from htsnet_jax.results.archive.store import Store, connect
from htsnet_jax.results.folder import REPORT
from htsnet_jax.results.score_files import EVENTS, FAULTS, SCORES
from htsnet_jax.runs.checkpoints import hash_weights
from htsnet_jax.scoring.stream import TrainedModel
from htsnet_jax.video.tree import RESULTS_RECORD

_FOLDER, _DATABASE, _LOCK = "videos", "results.sqlite", "lock"
_EARLIER_REPORT = "report-earlier.html"
_LISTED_VIDEOS = 1000


@contextmanager
def open_store(out: Path, model: TrainedModel) -> Iterator[Store]:
    """Locks the folder. If it is new and gets no video, it is removed again."""
    folder, method, existed = out / _FOLDER, hash_weights(model.variables), out.exists()
    ours = [_FOLDER] if (folder / _LOCK).exists() or _is_empty(folder) else []
    record = read_record(out, RESULTS_RECORD, "results", ours)
    if record and (record["method"] != method or record["labels"]):
        what = "labelled test videos" if record["labels"] else "another run or method"
        raise UserError(f"{out} holds results for {what}. Choose another --out.")
    if record and "format" in record:
        migrations.format_of(out, record)
    folder.mkdir(parents=True, exist_ok=True)
    path, unused = folder / _DATABASE, not record and not (folder / _DATABASE).exists()
    lock = lock_or_refuse(folder / _LOCK, f"{out} is in use by another job. Wait for it to end.")
    try:
        with lock:
            if not path.exists():
                _create(out, model, record)
            with connect(path) as database:
                store = Store(path, database, model)
                if not record or "store" not in record:
                    _finish_creating(out, store, record)
                try:
                    yield store
                finally:
                    database.rollback()
                    unused = unused and store.is_empty
    finally:
        if unused:
            (out / RESULTS_RECORD).unlink(missing_ok=True)
            shutil.rmtree(folder if existed else out, ignore_errors=True)


def _is_empty(folder: Path) -> bool:
    return folder.is_dir() and not any(folder.iterdir())


def _create(out: Path, model: TrainedModel, record: dict[str, Any] | None) -> None:
    """The database appears whole, and the old files go only then. So a kill loses nothing."""
    if record and "store" in record:
        raise UserError(
            f"{out / _FOLDER / _DATABASE} is missing. Restore it from a backup, or choose another "
            "--out."
        )
    with atomic_folder(out / _FOLDER) as new, connect(new / _DATABASE, create=True) as database:
        store = Store(new / _DATABASE, database, model)
        store.apply_threshold()
        if record and "format" in record:
            format_2.take_over(out / _FOLDER, store)
        elif record:
            format_1.take_over(out, record["videos"], store)
        store.commit()


def _finish_creating(out: Path, store: Store, record: dict[str, Any] | None) -> None:
    if record and "format" not in record and (out / REPORT).exists():
        # Its pictures cannot be made again without the footage.
        (out / REPORT).replace(out / _EARLIER_REPORT)
    format_2.remove_files(out / _FOLDER)
    write_record(out, store)


def write_record(out: Path, store: Store) -> None:
    """Of many videos, it lists only the latest. The store has the hashes of all."""
    rows = store.rows("SELECT entry FROM videos ORDER BY id DESC LIMIT ?", _LISTED_VIDEOS + 1)
    entries = [Entry.from_json(text, store.times) for (text,) in rows]
    record = {
        "format": migrations.FORMAT,
        "store": f"{_FOLDER}/{_DATABASE}",
        "method": hash_weights(store.model.variables),
        "videos": {entry.name: entry.origin.digest for entry in entries[:_LISTED_VIDEOS][::-1]},
        "more_videos": len(entries) > _LISTED_VIDEOS,
        "labels": None,
        "files": [EVENTS, FAULTS, REPORT, SCORES],
    }
    write_json(out / RESULTS_RECORD, record)
