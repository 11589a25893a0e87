"""`htsnet watch`: scores a live source, and gives its events and faults as they happen."""

import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import flax.linen as nn

from htsnet_jax.checks import PathArgument, Positive, PositiveShare, checked
from htsnet_jax.commands.inputs import model_at, name_inputs
from htsnet_jax.files import read_record, write_json
from htsnet_jax.messages import UserError, log
from htsnet_jax.migrations import FORMAT
from htsnet_jax.results.archive.archive import Archive
from htsnet_jax.results.archive.folder import open_store
from htsnet_jax.results.score_files import EVENTS, FAULTS, fields_of, write_events, write_faults
from htsnet_jax.runs.folder import RunFolder
from htsnet_jax.scoring.events import Event
from htsnet_jax.scoring.live import START, Notice
from htsnet_jax.scoring.stream import TrainedModel
from htsnet_jax.video.cameras import of_camera, refuse_several_cameras
from htsnet_jax.video.decode.streams import SCHEMES, is_url
from htsnet_jax.video.faults import Fault
from htsnet_jax.video.recorder import TimeOptions
from htsnet_jax.video.sources import Source, has_video_suffix, source_at
from htsnet_jax.video.tree import Tree
from htsnet_jax.watching.folder import FolderWatch
from htsnet_jax.watching.stream import StreamWatch

_RECORD = "stream.json"


@checked
def watch(
    run: PathArgument,
    source: Any,
    out: PathArgument | None = None,
    fps: Positive[float | None] = None,
    threshold: PositiveShare[float | None] = None,
    date_order: str | None = None,
    stop: threading.Event | None = None,
    encoder: nn.Module | None = None,
    timezone: str | None = None,
    names_in: str | None = None,
    camera: str | None = None,
    keep_days: Positive[float | None] = None,
    certificate: PathArgument | None = None,
) -> Iterator[dict[str, Any]]:
    """Watches a stream's URL, a named pipe, "-" for standard input, or a recorder's folder.

    Each item has `type`, which is start, end or fault, and the fields of events.csv or faults.csv.
    It goes on until a pipe closes or `stop` is set.
    """
    folder, stop = RunFolder.open(run, encoder), stop or threading.Event()
    if not folder.spec.is_video:
        raise UserError(f"{run} takes features, so it cannot watch a camera.")
    model, source = model_at(folder, threshold), _checked_source(source)
    times = TimeOptions(date_order, timezone, names_in)
    if not is_url(source) and source != "-" and Path(source).is_dir():
        options = _FolderOptions(fps, times, camera, keep_days)
        notices = _watch_folder(folder, model, Path(source), out, options, stop)
    elif camera or keep_days or names_in:
        raise UserError("--camera, --keep-days and --names-in are for a recorder's folder.")
    else:
        trusted = Path(certificate) if certificate else None
        notices = iter(StreamWatch(model, source, stop, fps, trusted, times))
        notices = _recorded(notices, Path(out)) if out else notices
    return ({"type": kind} | fields_of(item) for kind, item in notices)


def _checked_source(source: Any) -> str:
    """No message repeats it unless it is a file, since it may hold a password."""
    if not isinstance(source, str | os.PathLike):
        raise UserError("The source must be a URL, a path or '-'.")
    if is_url(source := os.fspath(source)):
        if not source.lower().startswith(tuple(f"{scheme}://" for scheme in SCHEMES)):
            raise UserError(f"A stream's URL must begin with {'://, '.join(SCHEMES)}://.")
    elif source != "-" and not Path(source).exists():
        raise UserError("The source does not exist. Give a URL, a named pipe, - or a folder.")
    elif Path(source).is_file() and source != "-":
        raise UserError(f"{source} is a file. `htsnet predict` scores those.")
    return source


class _FolderOptions(NamedTuple):
    fps: float | None
    times: TimeOptions
    camera: str | None
    keep_days: float | None


def _watch_folder(
    run: RunFolder,
    model: TrainedModel,
    root: Path,
    out: PathArgument | None,
    options: _FolderOptions,
    stop: threading.Event,
) -> Iterator[Notice]:
    tree, first_look = Tree(root, has_video_suffix), True

    def find() -> list[Source]:
        nonlocal first_look
        found = [(source_at(path), root) for path in tree.changed_files()]
        sources = name_inputs(run, found, options.fps, None)[root]
        if options.camera:
            sources = of_camera(sources, options.camera, required=first_look and bool(sources))
        elif first_look:
            refuse_several_cameras(sources, root)
        first_look = first_look and not sources
        return archive.changed(sources)

    place = nullcontext(os.fspath(out)) if out else tempfile.TemporaryDirectory()
    with place as path, open_store(Path(path), model) as store:
        archive = Archive(Path(path), store, options.times, options.keep_days)
        write = partial(archive.write, True, run=run.name) if out else lambda: None
        log.info(f"Watching {root}.")
        yield from FolderWatch(archive, find, write, stop)


def _recorded(notices: Iterator[Notice], out: Path) -> Iterator[Notice]:
    """Appends each ended event and each fault to the folder's CSV files."""
    if read_record(out, _RECORD, "live stream's") is None:
        write_json(out / _RECORD, {"format": FORMAT})
    write_events(out / EVENTS, [], append=True)
    write_faults(out / FAULTS, [], append=True)
    for kind, item in notices:
        if isinstance(item, Event) and kind != START:
            write_events(out / EVENTS, [item], append=True)
        if isinstance(item, Fault):
            write_faults(out / FAULTS, [item], append=True)
        yield kind, item
