"""Writes H.264 that a browser plays: from frames at their own times, or from a file's packets."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from itertools import islice
from pathlib import Path

import numpy as np

from htsnet_jax.video.decode.containers import holds_picture, open_container, scan
from htsnet_jax.video.decode.files import display_matrix
from htsnet_jax.video.decode.frame import Picture
from htsnet_jax.video.sources import Source

_CLOCK = Fraction(1, 90_000)
_LONGEST_FRAME_S = 10.0
"""A gap in the recording is shortened to this."""
_MAX_LEAD_S = 10.0
_MP4 = {"movflags": "+faststart"}


@contextmanager
def h264_writer(
    path: Path, crf: int, tags: dict[str, str] | None = None
) -> Iterator[Callable[[Picture, float], None]]:
    """Yields `write(rgb, time_s)`. The first picture sets the size, and the time 0."""
    import av

    with av.open(str(path), "w", options=_MP4) as file:
        file.metadata.update(tags or {})
        options = {"preset": "superfast", "crf": str(crf), "bf": "0"}
        stream = file.add_stream("libx264", options=options)
        codec, stamp, last_s = stream.codec_context, -1, None
        codec.pix_fmt, codec.time_base, codec.thread_type = "yuv420p", _CLOCK, "FRAME"

        converter = av.video.reformatter.VideoReformatter()

        def write(picture: Picture, time_s: float) -> None:
            nonlocal stamp, last_s
            if last_s is None:
                codec.height, codec.width = (max(2, side // 2 * 2) for side in picture.shape[:2])
            step = 0 if last_s is None else min(time_s - last_s, _LONGEST_FRAME_S)
            stamp, last_s = stamp + max(1, round(step / _CLOCK)), time_s
            frame = av.VideoFrame.from_ndarray(picture.copy(), "rgb24")
            frame = converter.reformat(frame, codec.width, codec.height, "yuv420p", threads=1)
            frame.pts, frame.time_base = stamp, _CLOCK
            file.mux(stream.encode(frame))

        yield write
        file.mux(stream.encode())


def copy_h264(
    source: Source, start_s: float, end_s: float, path: Path, tags: dict[str, str]
) -> bool:
    """Copies a period without decoding it, if it is fit to play as it is. Says whether it was.

    The copy begins at a key frame, and tells players to skip what comes before `start_s`.
    """
    if not source.has_timestamps or source.fps:
        return False
    import av

    timeline = scan(source)
    if timeline.warnings or timeline.positions is None:
        return False
    times = timeline.times[timeline.positions]
    keys, inside = timeline.keys[times[timeline.keys] <= start_s], np.flatnonzero(times <= end_s)
    if not len(keys) or start_s - times[keys[-1]] > _MAX_LEAD_S:
        return False
    first, stop = int(keys[-1]), int(inside[-1]) + 1
    with open_container(source.path) as container:
        stream = container.streams.video[0]
        codec = stream.codec_context
        if codec.name != "h264" or codec.pix_fmt not in ("yuv420p", "yuvj420p"):
            return False
        packets = list(islice(filter(holds_picture, container.demux(stream)), first, stop))
        try:
            if not packets or any(packet.dts is None for packet in packets):
                return False
            frames = [*packets[0].decode(), *stream.decode(None)]
            if not frames or display_matrix(frames[0]) != (1, 0, 0, 1):
                return False
            zero = packets[0].pts + round((start_s - times[first]) / stream.time_base)
            with av.open(str(path), "w", options=_MP4) as file:
                file.metadata.update(tags)
                copy = file.add_stream_from_template(stream)
                for packet in packets:
                    packet.pts, packet.dts = packet.pts - zero, packet.dts - zero
                    packet.stream = copy
                    file.mux(packet)
        except (av.InvalidDataError, ValueError):
            return False
    return True
