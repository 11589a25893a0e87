"""Decodes video files and frame folders into streams of timed frames.

Video files go through PyAV: imageio ignores rotation, misreports a variable frame rate and
returns frames that a truncated file does not hold.
"""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import imageio.v3 as iio
import numpy as np
from jaxtyping import UInt8
from PIL import Image

from htsnet_jax.errors import UserError
from htsnet_jax.video.sources import Source, numbered_frames

MAX_SIDE = 8192
MAX_PIXELS = 8192 * 4320
MAX_BROKEN = 0.05
# In an intact file, the stated length and the last frame's end can differ by this much.
_SLACK_S = 0.25

Picture = UInt8[np.ndarray, "height width *colour"]


class LazyPicture(Protocol):
    def __call__(self, colour: bool, max_side: int = MAX_SIDE) -> Picture:
        """The upright pixels, in RGB or grey, scaled down if a side is over `max_side`."""


@dataclass(frozen=True)
class Frame:
    time_s: float
    picture: LazyPicture | None
    """None for a broken frame."""
    fault: str = ""


def read_frames(source: Source) -> Iterator[Frame]:
    """Every frame in order, broken ones too. A truncated file raises once its end is reached."""
    return _folder_frames(source) if source.path.is_dir() else _file_frames(source.path)


def frame_size(source: Source) -> tuple[int, int]:
    """The height and width of the first frame that can be read."""
    for frame in read_frames(source):
        if frame.picture:
            height, width = frame.picture(False).shape
            return height, width
    raise UserError(f"{source.path} has no frame that can be read.")


def stated_duration(source: Source) -> float | None:
    """The length in seconds, if it is known without decoding."""
    if source.path.is_dir():
        return (max(numbered_frames(source.path)) + 1) / _folder_rate(source)
    with _open(source.path) as container:
        return _stated_end(container)


def estimated_duration(source: Source) -> float:
    """The length in seconds, without decoding. A file that states none has its packets counted."""
    if stated := stated_duration(source):
        return stated
    import av

    with _open(source.path) as container, suppress(av.FFmpegError):
        stream = container.streams.video[0]
        return _Clock(stream, False).period * sum(1 for _ in container.demux(stream))
    return 0.0  # Decoding it will name the fault.


def too_broken(path: Path, broken: int, total: int) -> UserError:
    return UserError(
        f"{path}: {broken} of {total} frames are broken or missing, and at most "
        f"{MAX_BROKEN:.0%} may be. Export it again; number frames 1, 2, 3 with none left out."
    )


def _refuse_huge(path: Path, height: int, width: int) -> None:
    if max(height, width) > MAX_SIDE or height * width > MAX_PIXELS:
        raise UserError(f"{path}: frames of {width}x{height} are larger than 8K. Scale them down.")


def _folder_rate(source: Source) -> float:
    if source.fps is None:
        raise UserError(f"{source.path} is a folder of frames, so give its frame rate with --fps.")
    return source.fps


def _folder_frames(source: Source) -> Iterator[Frame]:
    rate, files = _folder_rate(source), numbered_frames(source.path)
    total = max(files) + 1
    if total - len(files) > MAX_BROKEN * total:
        raise too_broken(source.path, total - len(files), total)
    for position in range(total):
        time_s = position / rate
        if position not in files:
            yield Frame(time_s, None, "no file has its number")
        elif (pixels := _read_image(files[position])) is None:
            yield Frame(time_s, None, f"{files[position].name} cannot be read")
        else:
            yield Frame(time_s, partial(_image_picture, pixels))


def _read_image(path: Path) -> np.ndarray | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            with Image.open(path) as header:
                _refuse_huge(path, header.height, header.width)
                mode = None if header.mode.startswith(("L", "I")) else "RGB"
            return iio.imread(path, plugin="pillow", index=0, mode=mode, rotate=True)
    except Image.DecompressionBombError:
        raise UserError(f"{path} is larger than 8K. Scale it down.") from None
    except (OSError, ValueError, SyntaxError):
        return None


def _image_picture(pixels: np.ndarray, colour: bool, max_side: int = MAX_SIDE) -> Picture:
    if pixels.dtype != np.uint8:
        pixels = np.rint(pixels / 257).astype(np.uint8)
    image = Image.fromarray(pixels)
    image.thumbnail((max_side, max_side), Image.Resampling.BOX)
    return np.asarray(image.convert("RGB" if colour else "L"))


def _open(path: Path) -> Any:
    import av

    try:
        # A playlist under a video's name must not make FFmpeg fetch what it lists.
        options = {"protocol_whitelist": "file"}
        # Before version 19, PyAV fails on a title that is not UTF-8 unless told otherwise.
        tags: Any = {"metadata_errors": "replace"} if int(av.__version__[:2]) < 19 else {}
        container = av.open(str(path.resolve()), "r", options=options, **tags)
    except av.FFmpegError as error:
        empty = path.exists() and not path.stat().st_size
        cause = "is empty" if empty else f"is truncated or not a video ({error.strerror})"
        raise UserError(f"{path} {cause}. Copy it again.") from None
    kind = container.format.name
    streams = container.streams.video
    if not streams or not streams[0].codec_context or kind in ("tty", "image2") or "_pipe" in kind:
        container.close()
        raise UserError(f"{path} holds no video. Give a video file or a folder of frames.")
    return container


def _stated_end(container: Any) -> float | None:
    stream = container.streams.video[0]
    if container.format.name == "avi":
        # FFmpeg shortens a truncated AVI's duration to fit, but leaves its frame count.
        return float(stream.frames * stream.time_base)
    if stream.duration:
        return float(stream.duration * stream.time_base)
    start = float((stream.start_time or 0) * stream.time_base)
    if tag := stream.metadata.get("DURATION"):
        hours, minutes, seconds = map(float, tag.split(":"))
        return 3600 * hours + 60 * minutes + seconds - start
    if container.duration and len(container.streams) == 1:
        return float(container.duration / 1e6 - start)
    return None


def _file_frames(path: Path) -> Iterator[Frame]:
    import av

    with _open(path) as container:
        stream = container.streams.video[0]
        _refuse_huge(path, stream.codec_context.height, stream.codec_context.width)
        clock = _Clock(stream, reordered=container.format.name == "avi")
        packets, cut = 0, False
        try:
            for packet in container.demux(stream):
                if packet.size:
                    packets, cut = packets + 1, packet.is_corrupt
                    clock.expect(packet)
                try:
                    decoded = packet.decode()
                except av.InvalidDataError:
                    decoded = []
                    if packet.size:
                        yield Frame(clock.time_of(packet), None, "it cannot be decoded")
                for frame in decoded:
                    if frame.is_corrupt:
                        yield Frame(clock.time_of(frame), None, "it is damaged")
                    else:
                        yield Frame(clock.time_of(frame), partial(_video_picture, frame))
        except av.FFmpegError as error:
            raise UserError(f"{path} cannot be read to its end ({error.strerror}).") from None
        stated = _stated_end(container) or 0
        short = clock.end < stated - (0.001 if stream.frames else _SLACK_S + clock.period)
        if cut or not clock.end or (short and packets < (stream.frames or np.inf)):
            raise UserError(
                f"{path} is truncated: it ends after {clock.end:.1f} s of a stated "
                f"{stated:.1f} s. Copy or export it again."
            )


class _Clock:
    """Gives each frame's time, in seconds since the stream's first frame."""

    def __init__(self, stream: Any, reordered: bool) -> None:
        self.period = 1 / float(stream.guessed_rate or stream.average_rate or 25)
        self.end = 0.0
        self._unit = float(stream.time_base)
        self._origin: int | None = None
        # AVI stores no presentation times: frames are shown in the slots of their packets.
        self._slots: list[int] | None = [] if reordered else None

    def expect(self, packet: Any) -> None:
        if self._slots is not None:
            self._slots.append(packet.dts)

    def time_of(self, item: Any) -> float:
        stamp = self._slots.pop(0) if self._slots else item.pts
        if self._origin is None:
            self._origin = stamp
        time_s = self.end if stamp is None else (stamp - self._origin) * self._unit
        self.end = max(self.end, time_s + self.period)
        return float(time_s)


def _video_picture(frame: Any, colour: bool, max_side: int = MAX_SIDE) -> Picture:
    scale = min(1, max_side / max(frame.width, frame.height))
    width, height = (max(1, round(scale * side)) for side in (frame.width, frame.height))
    pixels = frame.to_ndarray(width=width, height=height, format="rgb24" if colour else "gray")
    return np.rot90(pixels, round(frame.rotation / 90))
