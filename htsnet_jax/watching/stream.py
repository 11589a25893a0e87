"""Follows a stream through its connections, and reports the time between them as a fault."""

import threading
import time
from collections.abc import Generator, Iterable, Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import chain
from pathlib import Path

import numpy as np

from htsnet_jax.messages import UserError, log
from htsnet_jax.scoring.events import Event, with_clock
from htsnet_jax.scoring.live import FAULT, FAULT_EVERY_S, LiveEvents, Notice
from htsnet_jax.scoring.stream import Past, StreamScorer, TrainedModel
from htsnet_jax.video.decode.frame import Frame
from htsnet_jax.video.decode.streams import (
    StreamLost,
    is_url,
    open_stream,
    stream_frames,
    stream_name,
)
from htsnet_jax.video.faults import NOT_EXAMINED, Fault
from htsnet_jax.video.readers import VideoReader
from htsnet_jax.video.segments import Segment
from htsnet_jax.video.sources import Source

_RETRY_S = (0.5, 10.0)
"""The wait before connecting again doubles from the first to the second."""
_WARN_BEHIND_S, _SKIP_BEHIND_S = 5.0, 30.0
_AT_THE_END_S = 2.0
_BUFFERED_S = 2.0
"""This much of a stream may have arrived while it was being opened."""
_URL_ADVICE = "Check the address, the user and the password."
_PIPE_ADVICE = "A pipe needs a format that can be streamed, such as MPEG-TS or Matroska."


class StreamWatch:
    """Iterates over a stream's notices. Frames and seconds count on through all connections."""

    def __init__(
        self, model: TrainedModel, source: str, fps: float | None, stop: threading.Event
    ) -> None:
        self._model, self._source, self._fps, self._stop = model, source, fps, stop
        self._name = stream_name(source)
        self._past: Past | None = None
        self._frames, self._seconds = 0, 0.0
        """How much lies before the current connection."""
        self._start = datetime.now().astimezone()
        """The clock time of the current connection's first frame."""
        self._lost: float | None = None
        """The monotonic time up to which the stream is accounted for, while it is lost."""
        self._read = 0, 0.0
        """The frames of the current connection, and the time of its last."""

    def __iter__(self) -> Iterator[Notice]:
        _compile(self._model)
        wait = _RETRY_S[0]
        while not self._stop.is_set():
            try:
                if (yield from self._connect()):
                    return
                wait = _RETRY_S[0] if self._read[0] else wait
            except StreamLost as lost:
                if self._lost is None and not self._stop.is_set():
                    advice = _URL_ADVICE if is_url(self._source) else _PIPE_ADVICE
                    raise UserError(f"{self._name} cannot be opened: {lost}. {advice}") from None
            if self._lost is not None and time.monotonic() - self._lost >= FAULT_EVERY_S:
                yield self._gap(resumed=False)
            self._stop.wait(wait)
            wait = min(2 * wait, _RETRY_S[1])
        if self._lost is not None:
            yield self._gap(resumed=False)

    def _connect(self) -> Generator[Notice, None, bool]:
        """Reads one connection to its end. Says whether the stream is over."""
        model, self._read = self._model, (0, 0.0)
        with open_stream(self._source, self._stop) as container:
            frames = stream_frames(container, self._name, self._fps, self._stop)
            if (first := next(frames, None)) is None:
                raise StreamLost("it gives no picture")
            if self._lost is not None:
                yield self._gap(resumed=True)
            log.info(f"Watching {self._name}.")
            self._start, source = datetime.now().astimezone(), Source(self._name, Path(self._name))
            paced = self._paced(chain([first], frames))
            footage, spec = model.config.footage, model.detector.spec
            reader = VideoReader(source, spec, footage, model.backgrounds, paced)
            events = LiveEvents(model, self._name, reader, self._past)
            yield from ((kind, self._placed(item)) for kind, item in events)
            length = container.duration and container.duration / 1e6
        count, last_s = self._read
        # A file that a web server gives is over at its end, and would only come again.
        complete = length and last_s > length - _AT_THE_END_S
        if self._stop.is_set() or complete or not is_url(self._source):
            self._lost = None
            return True
        log.warning(f"{self._name} is lost. Connecting again.")
        self._past, self._frames = events.scorer.past, self._frames + count
        self._seconds += last_s
        return False

    def _paced(self, frames: Iterable[Frame]) -> Iterator[Frame]:
        """Counts the frames, and how far the work on them falls behind the camera."""
        behind, warned, decoded = 0.0, _WARN_BEHIND_S, time.thread_time()
        for count, frame in enumerate(frames, start=1):
            step, self._read = frame.time_s - self._read[1], (count, frame.time_s)
            # Decoding counts by its processor time, which leaves out waiting for the camera.
            began = time.monotonic() - (time.thread_time() - decoded)
            yield frame
            now, decoded = time.monotonic(), time.thread_time()
            behind = max(0.0, behind + now - began - step)
            # A decoder gives its last frames only once the silence has been noticed.
            self._lost = min(now - behind, (self._lost or now) + 2 * step if count > 1 else now)
            if frame.time_s < _BUFFERED_S:
                began_at = datetime.now().astimezone() - timedelta(seconds=frame.time_s)
                self._start = min(self._start, began_at)
            if behind > warned:
                log.warning(f"Scoring is {behind:.0f} s behind {self._name}. Use a smaller stream.")
                warned *= 2
            warned = warned if behind else _WARN_BEHIND_S
            if behind > _SKIP_BEHIND_S and is_url(self._source):
                return

    def _placed(self, item: Event | Fault) -> Event | Fault:
        timed, frames, seconds = with_clock(item, self._start), self._frames, self._seconds
        return replace(
            timed,
            start_frame=item.start_frame + frames,
            end_frame=item.end_frame + frames,
            start_s=item.start_s + seconds,
            end_s=item.end_s + seconds,
        )

    def _gap(self, resumed: bool) -> Notice:
        """The time since the stream was lost, with the frames on either side of it."""
        assert self._lost is not None
        seconds, self._lost = time.monotonic() - self._lost, time.monotonic()
        frames = self._frames, self._frames + 1 if resumed else self._frames
        start_s = self._seconds
        self._seconds += seconds
        fault = Fault(self._name, *frames, start_s, self._seconds, NOT_EXAMINED)
        origin = datetime.now().astimezone() - timedelta(seconds=self._seconds)
        return FAULT, with_clock(fault, origin)


def _compile(model: TrainedModel) -> None:
    """Scores blank segments first, so that the stream does not wait for the compiler."""
    scorer = StreamScorer(model, live=True)
    blank = np.zeros(model.detector.spec.segment_shape, np.uint8)
    while not scorer.peek():
        scorer.push(Segment(0.0, blank))
    scorer.flush()
