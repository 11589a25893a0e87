"""Writes frames at their own times, as H.264 that a browser plays."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

from htsnet_jax.video.decode.frame import Picture

_CLOCK = Fraction(1, 90_000)
_LONGEST_FRAME_S = 10.0
"""A gap in the recording is shortened to this."""


@contextmanager
def h264_writer(
    path: Path, crf: int, tags: dict[str, str] | None = None
) -> Iterator[Callable[[Picture, float], None]]:
    """Yields `write(rgb, time_s)`. The first picture sets the size, and the time 0."""
    import av

    with av.open(str(path), "w", options={"movflags": "+faststart"}) as file:
        file.metadata.update(tags or {})
        options = {"preset": "superfast", "crf": str(crf), "bf": "0"}
        stream = file.add_stream("libx264", options=options)
        codec, stamp, last_s = stream.codec_context, -1, None
        codec.pix_fmt, codec.time_base = "yuv420p", _CLOCK

        def write(picture: Picture, time_s: float) -> None:
            nonlocal stamp, last_s
            if last_s is None:
                codec.height, codec.width = (max(2, side // 2 * 2) for side in picture.shape[:2])
            step = 0 if last_s is None else min(time_s - last_s, _LONGEST_FRAME_S)
            stamp, last_s = stamp + max(1, round(step / _CLOCK)), time_s
            frame = av.VideoFrame.from_ndarray(picture.copy(), "rgb24")
            frame.pts, frame.time_base = stamp, _CLOCK
            file.mux(stream.encode(frame))

        yield write
        file.mux(stream.encode())
