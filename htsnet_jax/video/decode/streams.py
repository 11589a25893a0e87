"""Decodes a live stream: a URL, a named pipe or standard input.

FFmpeg opens nothing that a stream names, and no message holds more of a URL than its host.
"""

import os
import re
import select
import sys
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from http.client import HTTPException
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from urllib.error import HTTPError
from urllib.parse import unquote, urlsplit

from htsnet_jax.messages import log
from htsnet_jax.video.clock import LiveClock
from htsnet_jax.video.decode.containers import lacks_timestamps, open_input, stated_rate
from htsnet_jax.video.decode.files import DecodedPicture, display_matrix
from htsnet_jax.video.decode.frame import Frame, refuse_huge

SCHEMES = ("rtsp", "rtsps", "http", "https")

_SILENCE_S = 10.0
"""A camera that sends nothing for this long is lost."""
_POLL_S = 0.2
_FORMATS = (
    "mpegts,mpeg,flv,matroska,mov,avi,asf,nut,dhav,mpjpeg,mjpeg,jpeg_pipe,h264,hevc,yuv4mpegpipe"
)
"""They hold video themselves. Playlists, which name other files, are left out."""


class StreamLost(Exception):
    """The stream could not be opened. Its message is safe to show."""


def is_url(source: str) -> bool:
    return bool(re.match(r"[a-z][a-z0-9+.-]+:/", source, re.IGNORECASE))


def stream_name(source: str) -> str:
    """Of a URL, only the host and port: cameras take passwords in the path and the query too."""
    if not is_url(source):
        return "stdin" if source == "-" else Path(source).stem
    plain = re.fullmatch(r"[^/]+//(?:[^/?#]*@)?([\w.-]+(?::[0-9]{1,5})?)(?:[/?#][^@]*)?", source)
    return plain[1] if plain else "stream"


@contextmanager
def open_stream(source: str, stop: threading.Event) -> Iterator[Any]:
    import av

    with ExitStack() as stack:
        try:
            container = stack.enter_context(_open(source, stop, stack))
        except HTTPError as error:
            raise StreamLost(f"it answers with HTTP status {error.code}") from None
        except (av.FFmpegError, OSError, HTTPException, ValueError) as error:
            cause = getattr(getattr(error, "reason", error), "strerror", None)
            raise StreamLost(cause or f"no valid answer ({type(error).__name__})") from None
        if not container.streams.video or not container.streams.video[0].codec_context:
            raise StreamLost("it holds no video")
        yield container


def _open(source: str, stop: threading.Event, stack: ExitStack) -> Any:
    options = {"analyzeduration": "1000000"}
    if is_url(source) and source.lower().startswith("rtsp"):
        options |= {"rtsp_transport": "tcp", "allowed_media_types": "video"}
        options |= {"protocol_whitelist": "tcp,tls,rtp"}
        return open_input(source, options, format="rtsp", timeout=(_SILENCE_S, _SILENCE_S))
    read = _http_reader(source, stack) if is_url(source) else _pipe_reader(source, stop, stack)
    options |= {"protocol_whitelist": "none", "format_whitelist": _FORMATS}
    return open_input(SimpleNamespace(read=read, name=""), options)


def _http_reader(url: str, stack: ExitStack) -> Callable[[int], bytes]:
    """It follows no redirect, and uses no proxy."""
    parts, opener = urlsplit(url), urllib.request.OpenerDirector()
    address = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    passwords = urllib.request.HTTPPasswordMgrWithDefaultRealm()
    if parts.username:
        passwords.add_password(
            None, address, unquote(parts.username), unquote(parts.password or "")
        )
    for handler in (
        urllib.request.HTTPHandler(),
        urllib.request.HTTPSHandler(),
        urllib.request.HTTPDigestAuthHandler(passwords),
        urllib.request.HTTPBasicAuthHandler(passwords),
        urllib.request.HTTPErrorProcessor(),
        urllib.request.HTTPDefaultErrorHandler(),
    ):
        opener.add_handler(handler)
    response = stack.enter_context(opener.open(address, timeout=_SILENCE_S))

    def read(size: int) -> bytes:
        try:
            return response.read1(size)
        except (OSError, HTTPException):
            response.close()
            return b""

    return read


def _pipe_reader(path: str, stop: threading.Event, stack: ExitStack) -> Callable[[int], bytes]:
    """It waits for a writer and for data, until it is told to stop."""
    pipe = sys.stdin.fileno() if path == "-" else os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    if path != "-":
        stack.callback(os.close, pipe)

    def read(size: int) -> bytes:
        began, waits = time.monotonic(), _SILENCE_S
        while not stop.is_set():
            if os.name == "nt" or select.select([pipe], [], [], _POLL_S)[0]:
                return os.read(pipe, size)
            if time.monotonic() - began > waits:
                log.warning(f"{stream_name(path)} has sent nothing for {waits:.0f} s.")
                waits *= 6
        return b""

    return read


def stream_frames(
    container: Any, name: str, fps: float | None, stop: threading.Event
) -> Iterator[Frame]:
    """The frames from the first key frame on, until the stream ends or breaks."""
    import av

    stream = container.streams.video[0]
    clock, number = LiveClock(float(stream.guessed_rate or 0)), 0
    rate = fps or (lacks_timestamps(container) and stated_rate(container, name))
    aspect, started = float(stream.sample_aspect_ratio or 1), False
    try:
        for packet in container.demux(stream):
            if not (started := started or packet.is_keyframe):
                continue
            try:
                frames = packet.decode()
            except av.InvalidDataError:
                continue
            for frame in frames:
                refuse_huge(name, frame.height, frame.width)
                time_s, number = number / rate if rate else clock.push(frame.time), number + 1
                if frame.is_corrupt:
                    yield Frame(time_s, 0.0, None, "broken")
                else:
                    yield Frame(time_s, 0.0, DecodedPicture(frame, aspect, display_matrix(frame)))
            if stop.is_set():
                return
    except av.FFmpegError:
        return
