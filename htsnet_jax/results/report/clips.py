"""Cuts a short clip and a picture of each event. They stay when the footage is deleted.

A clip has nothing drawn on it, so that it can be trained on. The picture has the event's box.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from math import ceil
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from htsnet_jax.files import atomic_folder, hash_json
from htsnet_jax.messages import progress_bar
from htsnet_jax.results.report.h264 import copy_h264, h264_writer
from htsnet_jax.scoring.events import Event
from htsnet_jax.video.decode import read_frames
from htsnet_jax.video.decode.containers import CLIP_TAG
from htsnet_jax.video.decode.frame import Frame, LazyPicture, size_within
from htsnet_jax.video.sources import Source

CLIPS = "clips"

_MARGIN_S, _SHORTEST_S, _LONGEST_S = 3.0, 10.0, 30.0
_CLIP_SIDE, _PICTURE_SIDE = 640, 360
_MIN_STEP_S = 0.06
"""Frames that come sooner are left out."""
_NAME_BYTES = 180
_BOX_COLOUR = (255, 40, 20)


class FootagePart(NamedTuple):
    """A video, and when it begins and ends on the clock of an event's first video."""

    source: Source
    start_s: float
    end_s: float
    digest: str


FootageOf = Callable[[str, float], Sequence[FootagePart]]
"""Gives a video and those that follow it, up to a time. Deleted ones are left out."""


@dataclass(frozen=True)
class Clip:
    picture: Path
    start_s: float
    end_s: float

    @property
    def video(self) -> Path:
        return self.picture.with_suffix(".mp4")


def file_name(video: str) -> str:
    """A video's name as that of a file. It differs for each."""
    plain = re.sub(r'[\x00-\x1f<>:"/\\|?*]|^\.', "_", video)
    plain = plain.encode()[-_NAME_BYTES:].decode(errors="ignore")
    return video if plain == video else f"{plain}-{hash_json(video)[:6]}"


def stored_clips(out: Path) -> dict[str, list[Clip]]:
    """By their videos' file names."""
    found = defaultdict(list)
    for path in sorted((out / CLIPS).glob("*.jpg")):
        if match := re.fullmatch(r"(.+)_([0-9]+)-([0-9]+)s", path.stem):
            found[match[1]].append(Clip(path, int(match[2]), int(match[3])))
    return found


def remove_clips(clips: Sequence[Clip]) -> None:
    for clip in clips:
        clip.video.unlink(missing_ok=True)
        clip.picture.unlink(missing_ok=True)


def clips_of(events: Sequence[Event], out: Path, footage_of: FootageOf) -> dict[Event, Clip]:
    """Cuts the clips that are missing, as far as their footage is still there."""
    stored, clips = stored_clips(out), {}
    with progress_bar("Cutting clips", len(events)) as update:
        for event in events:
            moment, start, end = _period(event)
            own = [c for c in stored[file_name(event.video)] if c.start_s <= moment <= c.end_s]
            if footage := footage_of(event.video, end):
                start, end = max(start, int(footage[0].start_s)), min(end, ceil(footage[-1].end_s))
                name = f"{file_name(event.video)}_{start}-{end}s.jpg"
                wanted = Clip(out / CLIPS / name, start, end)
                if start <= moment <= end and wanted not in own:
                    own = _cut(wanted, footage, moment, event) + own
            own.sort(key=lambda clip: (clip.start_s, clip.end_s) != (start, end))
            if own:
                clips[event] = own[0]
            update(advance=1)
    # An event that has grown since it was first cut leaves a clip that its new one includes.
    used = set(clips.values())
    for event, clip in clips.items():
        unused = (old for old in stored[file_name(event.video)] if old not in used)
        remove_clips([c for c in unused if clip.start_s <= c.start_s and c.end_s <= clip.end_s])
    return clips


def _period(event: Event) -> tuple[float, int, int]:
    """The event's strongest moment, and the start and end of its clip."""
    frames = event.start_frame, event.end_frame
    peak_s = float(np.interp(event.peak_frame, frames, (event.start_s, event.end_s)))
    moment = peak_s if event.box_s is None else event.box_s
    margin = max(_MARGIN_S, (_SHORTEST_S - event.end_s + event.start_s) / 2)
    first, last = max(0.0, event.start_s - margin), event.end_s + margin
    start = max(first, min(moment - _LONGEST_S / 2, last - _LONGEST_S))
    return moment, int(start), ceil(min(last, start + _LONGEST_S))


def _cut(clip: Clip, footage: Sequence[FootagePart], moment_s: float, event: Event) -> list[Clip]:
    tags = {"comment": CLIP_TAG + " ".join(part.digest for part in footage)}
    period, rest = (clip.start_s, clip.end_s), (moment_s - 1e-6, clip.end_s)
    if not (shown := next(_frames(footage, *rest), None) or next(_frames(footage, *period), None)):
        return []
    assert shown.picture
    with atomic_folder(clip.picture.parent) as folder:
        (source, offset, *_), path = footage[0], folder / clip.video.name
        own = clip.start_s - offset, clip.end_s - offset
        copied = len(footage) == 1 and copy_h264(source, *own, path, tags)
        if not copied and find_spec("av"):
            _encode(_frames(footage, *period), path, tags)
        _boxed(shown.picture, event.box).save(folder / clip.picture.name, quality=80)
    return [clip]


def _encode(frames: Iterator[Frame], path: Path, tags: dict[str, str]) -> None:
    last_s = -np.inf
    with h264_writer(path, 18, tags) as write:
        for frame in frames:
            if frame.picture and frame.time_s - last_s >= _MIN_STEP_S:
                write(frame.picture.scaled(size_within(frame.picture, _CLIP_SIDE)), frame.time_s)
                last_s = frame.time_s


def _frames(footage: Sequence[FootagePart], start_s: float, end_s: float) -> Iterator[Frame]:
    for source, offset, *_ in footage:
        for frame in read_frames(source, quiet=True, start_s=max(0.0, start_s - offset)):
            if offset + frame.time_s > end_s:
                return
            if frame.picture:
                yield replace(frame, time_s=offset + frame.time_s)


def _boxed(picture: LazyPicture, box: tuple[int, int, int, int] | None) -> Image.Image:
    shown = np.array(size_within(picture, _CLIP_SIDE))
    size = np.maximum(1, shown * _PICTURE_SIDE // shown.max())
    image = Image.fromarray(picture.scaled((int(size[0]), int(size[1]))))
    if box:
        corners = np.reshape(box, (2, 2)) * size / picture.size
        for grow, colour, width in ((7, "white", 5), (6, _BOX_COLOUR, 3)):
            inset = 7 - grow
            around = (corners + np.array([[-grow], [grow]])).clip(inset, size - 1 - inset)
            ImageDraw.Draw(image).rectangle(around.ravel().tolist(), None, colour, width)
    return image
