"""Decodes a live stream: a URL, a named pipe or standard input.

FFmpeg opens nothing that a stream names, and no message holds more of a URL than its host.
"""

import os
import re
import select
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from http.client import HTTPException
from pathlib import Path
from queue import Empty, Full, Queue
from types import SimpleNamespace
from typing import Any, NamedTuple
from urllib.error import HTTPError

from htsnet_jax.messages import UserError
from htsnet_jax.video.clock import LiveClock
from htsnet_jax.video.decode import tls
from htsnet_jax.video.decode.containers import lacks_timestamps, open_input, stated_rate
from htsnet_jax.video.decode.files import DecodedPicture, display_matrix
from htsnet_jax.video.decode.frame import Frame, refuse_huge
from htsnet_jax.video.decode.http import open_url

SCHEMES = ("rtsp", "rtsps", "http", "https")

SILENCE_S = 10.0
"""A camera that sends nothing for this long is lost."""
_POLL_S = 0.2
_PACKETS_AHEAD = 1024
_AT_THE_END_S = 2.0
_FORMATS = (
    "mpegts,mpeg,flv,matroska,mov,avi,asf,nut,dhav,mpjpeg,mjpeg,jpeg_pipe,h264,hevc,yuv4mpegpipe"
)
"""They hold video themselves. Playlists, which name other files, are left out."""


def is_url(source: str) -> bool:
    return bool(re.match(r"[a-z][a-z0-9+.-]+:/", source, re.IGNORECASE))


def stream_name(source: str) -> str:
    """Of a URL, only the host and port: cameras take passwords in the path and the query too."""
    if not is_url(source):
        return "stdin" if source == "-" else Path(source).stem
    plain = re.fullmatch(r"[^/]+//(?:[^/?#]*@)?([\w.-]+(?::[0-9]{1,5})?)(?:[/?#][^@]*)?", source)
    return plain[1] if plain else "stream"


class Arrival(NamedTuple):
    """A packet of video, and when it came."""

    packet: Any
    decoder: "StreamDecoder"
    time: float
    """By `time.time`."""


class Closed(NamedTuple):
    """A connection has ended, or could not be made."""

    cause: str = ""
    """Why it could not be made. It is safe to show."""
    for_good: bool = False


class Connection:
    """Receives a stream in a thread, so that the caller is never stuck on a camera that hangs."""

    def __init__(self, source: str, fps: float | None, certificate: Path | None) -> None:
        self._source, self._fps, self._certificate = source, fps, certificate
        self._arrivals: Queue[Arrival | Closed | UserError] = Queue(_PACKETS_AHEAD)
        self._closing = threading.Event()
        self.connected = False
        """True while the other side has answered, whatever it sends."""
        self._finite = False
        self._thread = threading.Thread(target=self._receive, daemon=True)
        self._thread.start()

    def next(self) -> Arrival | Closed | None:
        """None if nothing comes within a moment."""
        try:
            item = self._arrivals.get(timeout=_POLL_S)
        except Empty:
            return None
        if isinstance(item, UserError):
            raise item
        return item

    def close(self) -> None:
        self._closing.set()
        self._thread.join(5 * _POLL_S)

    def _put(self, item: Arrival | Closed | UserError) -> None:
        while not self._closing.is_set():
            with suppress(Full):
                return self._arrivals.put(item, timeout=_POLL_S)

    def _receive(self) -> None:
        import av

        try:
            with ExitStack() as stack:
                self._put(self._demux(stack.enter_context(self._open(stack))))
        except UserError as error:
            self._put(error)
        except (av.FFmpegError, OSError, HTTPException, ValueError) as error:
            self._put(Closed(self._cause(error), for_good=not is_url(self._source)))
        finally:
            self.connected = False

    def _demux(self, container: Any) -> Closed:
        import av

        over, self.connected = not is_url(self._source), True
        if not container.streams.video or not container.streams.video[0].codec_context:
            return Closed("it holds no video", over)
        decoder, last_s = StreamDecoder(container, stream_name(self._source), self._fps), 0.0
        with suppress(av.FFmpegError):
            for packet in container.demux(video=0):
                if self._closing.is_set():
                    break
                if packet.size:
                    self._put(Arrival(packet, decoder, time.time()))
                    last_s = float((packet.pts or 0) * packet.time_base)
        # A recording is over at its end, and would only come again.
        if container.format.name == "rtsp" and container.duration:
            self._finite = last_s > container.duration / 1e6 - _AT_THE_END_S
        return Closed(for_good=over or self._finite)

    def _open(self, stack: ExitStack) -> Any:
        source, options = self._source, {"analyzeduration": "1000000"}
        if is_url(source) and source.lower().startswith("rtsp"):
            options |= {"rtsp_transport": "tcp", "allowed_media_types": "video"}
            options |= {"protocol_whitelist": "tcp,tls,rtp"}
            options |= tls.ffmpeg_options(source, self._certificate, SILENCE_S)
            return open_input(source, options, format="rtsp", timeout=(SILENCE_S, SILENCE_S))
        read = self._http_reader(stack) if is_url(source) else self._pipe_reader(stack)
        options |= {"protocol_whitelist": "none", "format_whitelist": _FORMATS}
        return open_input(SimpleNamespace(read=read, name=""), options)

    def _http_reader(self, stack: ExitStack) -> Callable[[int], bytes]:
        context = tls.context(self._certificate)
        response = stack.enter_context(open_url(self._source, context, SILENCE_S))
        self.connected = True

        def read(size: int) -> bytes:
            with suppress(OSError, HTTPException):
                if not self._closing.is_set():
                    data = response.read1(size)
                    # Only a stated length tells a file from a live stream that is cut.
                    self._finite = response.length == 0
                    return data
            response.close()
            return b""

        return read

    def _pipe_reader(self, stack: ExitStack) -> Callable[[int], bytes]:
        """It waits for a writer and for data, until it is closed."""
        path = self._source
        pipe = sys.stdin.fileno() if path == "-" else os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        if path != "-":
            stack.callback(os.close, pipe)

        def read(size: int) -> bytes:
            while not self._closing.is_set():
                if os.name == "nt" or select.select([pipe], [], [], _POLL_S)[0]:
                    self.connected = True
                    return os.read(pipe, size)
            return b""

        return read

    def _cause(self, error: Exception) -> str:
        if isinstance(error, HTTPError):
            return f"it answers with HTTP status {error.code}"
        if problem := tls.problem_with(self._source, self._certificate, SILENCE_S):
            return problem
        cause = getattr(getattr(error, "reason", error), "strerror", None)
        return cause or f"no valid answer ({type(error).__name__})"


class StreamDecoder:
    """Decodes one connection's packets, from the first key frame on."""

    def __init__(self, container: Any, name: str, fps: float | None) -> None:
        stream = container.streams.video[0]
        self._name, self._codec = name, stream.codec_context
        self._unit = float(stream.time_base or 0)
        self._aspect = float(stream.sample_aspect_ratio or 1)
        self._rate = fps or (lacks_timestamps(container) and stated_rate(container, name))
        self._clock = LiveClock(float(stream.guessed_rate or 0))
        self._count, self._started = 0, False

    def frames(self, packet: Any | None) -> list[Frame]:
        """With None, the frames that the decoder still holds."""
        import av

        self._started = self._started or (packet is not None and packet.is_keyframe)
        try:
            decoded = self._codec.decode(packet) if self._started else []
        except av.FFmpegError:
            return []
        return [self._timed(frame) for frame in decoded]

    def _timed(self, frame: Any) -> Frame:
        refuse_huge(self._name, frame.height, frame.width)
        stamp = None if frame.pts is None else frame.pts * self._unit
        time_s = self._count / self._rate if self._rate else self._clock.push(stamp)
        self._count += 1
        if frame.is_corrupt:
            return Frame(time_s, 0.0, None, "broken")
        return Frame(time_s, 0.0, DecodedPicture(frame, self._aspect, display_matrix(frame)))
