"""Finds a video file's frames and their times from its packets, without decoding them.

Video files go through PyAV: imageio ignores rotation, misreports a variable frame rate and
returns frames that a truncated file does not hold.
"""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from htsnet_jax.messages import UserError, some_of, span
from htsnet_jax.video import clock
from htsnet_jax.video.decode.frame import refuse_huge
from htsnet_jax.video.sources import Source

_NO_TIMESTAMPS = 0x80
"""FFmpeg's flag for a raw stream. It invents 25 frames a second for one that states no rate."""
_SLACK_S = 0.25
"""In an intact file, the stated length and the last packet's end can differ by this much."""
_UNKNOWN_SIZE = 2**31 - 9
"""A recorder that cannot go back to finish its header leaves a size of 0, or this or more."""
_HEADER_BYTES = 65_536
_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_SMALL_PACKET = 1024
_NAMED_RANGES = 5
_SAME_RATE = 0.05
_UNSET_YEAR = 2000


@dataclass(frozen=True)
class PacketIndex:
    """A file's frames, going by its packets."""

    times: Float[np.ndarray, " frames"]
    """In the order in which they are shown."""
    positions: Int[np.ndarray, " frames"] | None
    """Each packet's index in `times`. None if the timestamps do not tell."""
    warnings: list[str]
    keys: Int[np.ndarray, " keys"]
    """The numbers of the packets at which decoding can start."""


class Header(NamedTuple):
    seconds: float | None = None
    created: datetime | None = None
    cut_from: str = ""
    """For a clip of ours, the digests of the videos that it was cut from."""


CLIP_TAG = "htsnet clip of "


def open_input(file: Any, options: dict[str, str], **more: Any) -> Any:
    import av

    # Before version 19, PyAV fails on a title that is not UTF-8 unless told otherwise.
    tags: Any = {"metadata_errors": "replace"} if int(av.__version__[:2]) < 19 else {}
    return av.open(file, "r", options=options, **tags, **more)


def read_header(source: Source) -> Header:
    """What a video file says of itself. Empty for other sources, and for a damaged file."""
    if not source.has_timestamps:
        return Header()
    with suppress(UserError), open_container(source.path) as container:
        tags, created = {k.lower(): v for k, v in container.metadata.items()}, None
        with suppress(ValueError):
            created = datetime.fromisoformat(tags.get("creation_time", ""))
        comment = tags.get("comment", "")
        return Header(
            container.duration and container.duration / 1e6,
            # A recorder that has no clock writes 1970 or 2000.
            created if created and created.year > _UNSET_YEAR else None,
            comment.removeprefix(CLIP_TAG) if comment.startswith(CLIP_TAG) else "",
        )
    return Header()


def open_container(path: Path) -> Any:
    import av

    try:
        # A playlist under a video's name must not make FFmpeg fetch what it lists.
        container = open_input(str(path.resolve()), {"protocol_whitelist": "file"})
    except av.FFmpegError as error:
        empty = path.exists() and not path.stat().st_size
        cause = "is empty" if empty else f"is truncated or not a video ({error.strerror})"
        raise UserError(
            f"{path} {cause}. Copy it again, unless it is still being recorded."
        ) from None
    kind, streams = container.format.name, container.streams.video
    still = kind in ("tty", "image2") or "_pipe" in kind
    # FFmpeg takes a stream of JPEG pictures for a single one.
    still &= path.suffix.lower() not in (".mjpeg", ".mjpg")
    if not streams or not streams[0].codec_context or still:
        container.close()
        raise UserError(f"{path} holds no video. Give a video file or a folder of frames.")
    return container


def holds_picture(packet: Any) -> bool:
    """False for a packet that is empty, edited out, or holds only a recorder's notes."""
    if not packet.size or packet.is_discard:
        return False
    if packet.size > _SMALL_PACKET or (codec := packet.stream.name) not in ("h264", "hevc"):
        return True
    headers = _nal_headers(bytes(packet))
    return not headers or any(h & 31 <= 5 if codec == "h264" else h >> 1 < 32 for h in headers)


def _nal_headers(data: bytes) -> list[int]:
    """The first byte of each unit. Units follow their length, or a start code."""
    start, headers = 0, []
    while start + 4 < len(data):
        headers.append(data[start + 4])
        start += 4 + int.from_bytes(data[start : start + 4])
    if start == len(data):
        return headers
    return [unit[0] for unit in data.split(b"\0\0\1")[1:] if unit]


def scan(source: Source) -> PacketIndex:
    """Refuses a file that is truncated, or whose clock is absent or beyond repair."""
    stat = source.path.stat() if source.path.exists() else None
    return _scan(source.path, source.fps, stat and (stat.st_ino, stat.st_size, stat.st_ctime_ns))


@lru_cache(maxsize=64)
def _scan(path: Path, fps: float | None, _version: object) -> PacketIndex:
    import av

    shown, decoded, keys, end_s, cut = [], [], [], 0.0, False
    with open_container(path) as container:
        stream = container.streams.video[0]
        refuse_huge(path, stream.codec_context.height, stream.codec_context.width)
        units = {s.index: float(s.time_base or 0) for s in container.streams}
        try:
            for packet in container.demux():
                if not packet.size:
                    continue
                cut, index = packet.is_corrupt, packet.stream_index
                stamp = packet.pts or packet.dts or 0
                end_s = max(end_s, (stamp + (packet.duration or 0)) * units[index])
                if index == stream.index and holds_picture(packet):
                    keys.append(packet.is_keyframe)
                    shown.append(packet.pts)
                    decoded.append(packet.dts)
        except av.FFmpegError as error:
            raise UserError(f"{path} cannot be read to its end ({error.strerror}).") from None
        if cut or not shown or _ends_early(path, container, len(shown), end_s):
            raise UserError(
                f"{path} is truncated: it breaks off after {len(shown)} frames. "
                "Copy or export it again."
            )
        stamps = np.array([shown, decoded], float) * units[stream.index]
        return PacketIndex(*_clock(path, fps, container, *stamps), np.flatnonzero(keys))


def _ends_early(path: Path, container: Any, count: int, end_s: float) -> bool:
    """Whether the header promises more than the file holds. Its frame count alone may be wrong."""
    stream = container.streams.video[0]
    if container.format.name in ("avi", "asf"):
        return path.stat().st_size < _stated_size(path) < _UNKNOWN_SIZE
    if not container.duration or container.format.flags & _NO_TIMESTAMPS or count == stream.frames:
        return False
    # The last frame may be shown for long, and some containers do not say for how long.
    period = 1 / float(stream.average_rate or stream.guessed_rate or 1)
    return bool(end_s < container.duration / 1e6 - _SLACK_S - period)


def _stated_size(path: Path) -> int:
    """From the header of an AVI or a WMV. FFmpeg shortens their stated durations to fit."""
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES)
    if header.startswith(b"RIFF"):
        return int.from_bytes(header[4:8], "little")
    return int.from_bytes(header.partition(_ASF_FILE_PROPERTIES)[2][24:32], "little")


def _clock(
    path: Path,
    fps: float | None,
    container: Any,
    shown: Float[np.ndarray, " n"],
    decoded: Float[np.ndarray, " n"],
) -> tuple[Float[np.ndarray, " n"], Int[np.ndarray, " n"] | None, list[str]]:
    """The times, positions and warnings of a PacketIndex."""
    count, warnings = len(shown), []
    kind = container.format.name
    raw = lacks_timestamps(container)
    # AVI stores only the packets' order, so reordered frames are shown in their packets' slots.
    exact = not raw and kind != "avi" and not np.isnan(shown).any()
    stamps = shown if exact else decoded
    if raw or np.isnan(stamps).all():
        stamps = np.arange(count) / (fps or stated_rate(container, path))
    else:
        stamps = _filled(stamps)
        offsets = clock.jumps_back(stamps if np.isnan(decoded).all() else _filled(decoded))
        stamps = stamps + offsets
        if offsets.any():
            first = np.flatnonzero(offsets)[0] + 1
            warnings.append(f"its clock jumps back at frame {first}, so it is read as running on.")
    order = np.argsort(stamps, kind="stable")
    repair = clock.spread(stamps[order])
    positions = np.argsort(order) if exact and repair and not len(repair.crowded) else None
    if fps:
        times, warnings = np.arange(count) / fps, []
        if repair and not np.isclose(repair.times[-1], times[-1], _SAME_RATE):
            own = count / clock.recorded_seconds(repair.times)
            warnings = [
                f"its clock gives {own:.3g} frames a second over {repair.times[-1]:,.0f} s. --fps "
                "replaces that, and closes any gaps."
            ]
        return times, positions, warnings
    if repair is None:
        raise UserError(
            f"{path} has an impossible clock: its {count} frames lie within "
            f"{np.ptp(stamps):.3g} s. Give the true frame rate with --fps."
        )
    if len(repair.crowded):
        spans = [span(start + 1, stop) for start, stop in repair.crowded.tolist()]
        named = some_of(spans, _NAMED_RANGES)
        warnings.append(
            f"the timestamps of frames {named} are impossibly close, so those frames are "
            "spaced at the video's usual rate. If that is wrong, give --fps."
        )
    return repair.times, positions, warnings


def lacks_timestamps(container: Any) -> bool:
    raw = container.format.flags & _NO_TIMESTAMPS
    return bool(raw) or container.format.name in ("jpeg_pipe", "mpjpeg")


def stated_rate(container: Any, name: object) -> float:
    codec = container.streams.video[0].codec_context
    if codec.name == "mjpeg" or not codec.framerate:
        raise UserError(f"{name} states no frame rate. Give it with --fps.")
    return float(codec.framerate)


def _filled(stamps: Float[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
    """Continues the clock through the packets that have no stamp."""
    known = np.flatnonzero(~np.isnan(stamps))
    period = np.median(np.diff(stamps[known]) / np.diff(known)) if len(known) > 1 else 0.0
    steady = np.arange(len(stamps)) * period
    between = steady + np.interp(np.arange(len(stamps)), known, (stamps - steady)[known])
    return np.where(np.isnan(stamps), between, stamps)
