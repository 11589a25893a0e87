"""Decodes a video file. A frame that the decoder drops keeps its place, as a broken one."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from htsnet_jax.messages import UserError, log
from htsnet_jax.video.decode.containers import PacketIndex, holds_picture, open_container, scan
from htsnet_jax.video.decode.frame import GLANCE_ROWS, Frame, LazyPicture, Picture
from htsnet_jax.video.sources import Source

_LUMA_FIRST = {"gray", "nv12", *(f"yuv{j}4{n}p" for j in ("", "j") for n in (20, 22, 44))}
"""Pixel formats whose first plane is the grey picture, in 8 bits."""
_REORDERING_S = 0.5
_THREADED_PIXELS = 640 * 360
_THREADS = 16
"""Even on two cores: they hold the frames that are decoded while the caller works on one."""
_converters = threading.local()

_Placed = tuple[int, LazyPicture | None, str]
"""A frame's position in the video, its picture, and its fault."""


@dataclass(frozen=True)
class DecodedPicture:
    frame: Any
    stored_aspect: float
    matrix: tuple[int, int, int, int]
    """The signs of the display matrix's a, b, c and d, which show (x, y) at (ax + cy, bx + dy)."""

    @property
    def pixel_aspect(self) -> float:
        return self.stored_aspect if self.matrix[0] else 1 / self.stored_aspect

    def pixels(self, colour: bool) -> Picture:
        kind = "rgb24" if colour else "gray"
        return self._upright(_converted(self.frame, kind, format=kind).to_ndarray())

    @property
    def size(self) -> tuple[int, int]:
        return self._turned(self.frame.width, self.frame.height)

    def scaled(self, size: tuple[int, int]) -> Picture:
        width, height = self._turned(*size)
        # Scaling and converting in one call takes three times as long.
        kind = None if self.frame.format.name in _LUMA_FIRST else "rgb24"
        small = _converted(self.frame, "scale", width=width, height=height, format=kind)
        return self._upright(_converted(small, "rgb24", format="rgb24").to_ndarray())

    def glance(self) -> Picture:
        frame, step = self.frame, max(1, self.frame.height // GLANCE_ROWS)
        if frame.format.name not in _LUMA_FIRST:
            return self.pixels(False)[::step, ::step]
        plane = frame.planes[0]
        rows = np.frombuffer(plane, np.uint8).reshape(-1, plane.line_size)
        return self._upright(rows[: frame.height : step, : frame.width : step])

    def _turned(self, width: int, height: int) -> tuple[int, int]:
        return (width, height) if self.matrix[0] else (height, width)

    def _upright(self, pixels: Picture) -> Picture:
        a, b, c, d = self.matrix
        return pixels[::d, ::a] if a else pixels.swapaxes(0, 1)[::b, ::c]


def _converted(frame: Any, job: str, **wanted: Any) -> Any:
    """A converter takes longer to set up than to run, so each thread keeps one for each job."""
    import av

    if not hasattr(_converters, job):
        setattr(_converters, job, av.video.reformatter.VideoReformatter())
    return getattr(_converters, job).reformat(frame, threads=1, **wanted)


def file_frames(source: Source, quiet: bool, start_s: float = 0.0) -> Iterator[Frame]:
    """Decoding begins at a key frame before `start_s`, and the frames before that seem broken."""
    packets = scan(source)
    for warning in [] if quiet else packets.warnings:
        log.warning(f"{source.path}: {warning}")
    for number, (position, picture, fault) in enumerate(_since(source, packets, start_s)):
        time_s = number / source.fps if source.fps else float(packets.times[position])
        yield Frame(time_s, position / len(packets.times), picture, fault)


def _since(source: Source, packets: PacketIndex, start_s: float) -> Iterator[_Placed]:
    earlier = packets.keys[packets.times[packets.keys] <= start_s - _REORDERING_S]
    if len(earlier) > 1:
        frames, passed = _in_place(source, packets, int(earlier[-1])), []
        for position, picture, fault in frames:
            passed.append((position, picture, fault))
            if packets.times[position] > start_s:
                break
            if picture:
                return chain(passed, frames)
    # With intra refresh, pictures come only a while after a key frame.
    return _in_place(source, packets, int(earlier[:-1].max(initial=0)))


def _in_place(
    source: Source, packets: PacketIndex, first: int, threads: bool = True
) -> Iterator[_Placed]:
    position, count, matrix, failed = 0, len(packets.times), None, False
    with open_container(source.path) as container:
        stream = container.streams.video[0]
        codec, aspect = stream.codec_context, float(stream.sample_aspect_ratio or 1)
        if threads := threads and codec.width * codec.height >= _THREADED_PIXELS:
            # A camera's frame has one slice, so slice threads alone would be idle.
            codec.thread_type, codec.thread_count = "AUTO", _THREADS
        known = packets.positions if codec.has_b_frames else None

        def dropped(stop: int) -> Iterator[tuple[int, None, str]]:
            # A lone packet that gives no frame and no error is a second field, or is never shown.
            if stop != position + 1 or not position or failed or codec.name == "hevc":
                yield from ((i, None, "broken") for i in range(position, stop))

        for frame in _decode(source, container, first):
            if frame is None:
                failed = True
                continue
            packet = position if frame.pts is None else frame.pts
            if known is not None and packet < count:
                own = int(known[packet])
            else:
                own = packet if frame.key_frame or not codec.has_b_frames else position
            yield from dropped(min(own, count))
            failed &= min(own, count) <= position
            if (position := max(position, own) + 1) > count:
                return
            matrix = matrix or display_matrix(frame)
            if frame.is_corrupt:
                yield position - 1, None, "broken"
            else:
                yield position - 1, DecodedPicture(frame, aspect, matrix), ""
        if threads and position < count:
            # An error among the last frames costs all that the threads still held.
            key = int(packets.keys[packets.keys < position - _THREADS].max(initial=0))
            again = _in_place(source, packets, key, threads=False)
            yield from (own for own in again if own[0] >= position)
        else:
            yield from dropped(count)


def _decode(source: Source, container: Any, first: int) -> Iterator[Any]:
    """Frames whose `pts` is their packet's number, and None for each picture that fails."""
    import av

    number = 0
    for packet in container.demux(container.streams.video[0]):
        if counts := holds_picture(packet):
            packet.pts, number = number, number + 1
        if first and number <= first:
            continue
        try:
            yield from packet.decode()
        except av.InvalidDataError:
            if counts:
                yield None
        except av.FFmpegError as error:
            raise UserError(f"{source.path} cannot be decoded ({error.strerror}).") from None


def display_matrix(frame: Any) -> tuple[int, int, int, int]:
    """The nearest quarter turn, with or without a mirror."""
    if (data := frame.side_data.get("DISPLAYMATRIX")) is None:
        return 1, 0, 0, 1
    a, b, _, c, d = np.frombuffer(data, np.int32)[:5].tolist()
    a, b, c, d = np.sign([a, 0, 0, d] if abs(a) >= abs(b) else [0, b, c, 0]).tolist()
    return (a, b, c, d) if a * d - b * c else (1, 0, 0, 1)
