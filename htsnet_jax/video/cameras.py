"""Picks one camera's files from a recorder's tree."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import combinations
from pathlib import Path

from htsnet_jax.files import absolute
from htsnet_jax.messages import UserError, some_of
from htsnet_jax.video.recorder import (
    Recording,
    dated_depth,
    is_numbered,
    recording_at,
    timestamp,
    without_extension,
)
from htsnet_jax.video.sources import Source

_SEPARATORS = "-_ .,"
_AT_ONCE_S, _DAY_S = 5.0, 86_400
_NAMED = 32


def camera_names(cameras: Iterable[str]) -> dict[str, str]:
    """A short name for each camera: the parts of its path that not all of them have."""
    parts = {camera: _parts(camera) for camera in cameras}
    shared = set.intersection(*map(set, parts.values())) if parts else set()
    return {camera: "/".join(p for p in own if p not in shared) for camera, own in parts.items()}


def of_camera(sources: Sequence[Source], name: str, required: bool = True) -> list[Source]:
    """The named camera's videos. If they are `required`, there must be some."""
    cameras = [_recording(source).camera for source in sources]
    found = [
        source
        for source, camera in zip(sources, cameras, strict=True)
        if _is_called(camera or source.path.with_suffix("").as_posix(), name)
    ]
    if required and not found:
        names = camera_names(filter(None, cameras))
        known = sorted(short or _parts(camera)[-1] for camera, short in names.items())
        advice = f" Its cameras are: {some_of(known, _NAMED)}." if known else ""
        raise UserError(f"The footage has no camera called {name}.{advice}")
    return found


def refuse_several_cameras(sources: Sequence[Source], root: Path) -> None:
    if several := _recording_together(sources, [_recording(source) for source in sources]):
        names = some_of(several, _NAMED)
        raise UserError(f"{root} holds several cameras: {names}. Choose one with --camera.")


def _recording(source: Source) -> Recording:
    """The order of day and month does not matter here, so a date is read in either."""
    path, numbered = without_extension(source.path, source.name), source.is_numbered
    found = recording_at(path, numbered=numbered)
    return recording_at(path, "dmy") if found.ambiguous else found


def _parts(camera: str) -> list[str]:
    return [part.strip(_SEPARATORS) for part in camera.split("/") if part.strip(_SEPARATORS)]


def _is_called(camera: str, name: str) -> bool:
    parts = iter(_parts(camera.casefold()))
    return all(wanted in parts for wanted in _parts(name.casefold()))


def _recording_together(sources: Sequence[Source], recordings: Sequence[Recording]) -> list[str]:
    """The names of the cameras, if the times show that they are not one under several names."""
    starts, folders = defaultdict(list), defaultdict(set)
    for source, recording in zip(sources, recordings, strict=True):
        if recording.start:
            folders[recording.camera].add(_folders_under_date(source.path))
            starts[recording.camera].append(timestamp(recording.start))
    periods = {camera: (min(own), max(own)) for camera, own in starts.items()}
    together = set()
    # Files that each have an id in their names would each count as a camera.
    for first, second in combinations(sorted(periods, key=lambda c: -len(starts[c]))[:_NAMED], 2):
        other_folder = not folders[first] & folders[second]
        apart_s = max(
            periods[first][0] - periods[second][1], periods[second][0] - periods[first][1]
        )
        if apart_s <= (_DAY_S / 2 if other_folder else _AT_ONCE_S):
            together |= {first, second}
    return sorted(camera_names(together).values())


def _folders_under_date(path: Path) -> tuple[str, ...]:
    """Those name a camera. A folder above the date may as well name a week, or an export."""
    whole = absolute(path)
    inner = whole.parts[-max(1, dated_depth(whole)) : -1]
    return tuple(name for name in inner[1:] if not is_numbered(name))
