"""Follows a stream through its outages, and reports each as a fault.

A stretch is the frames between two outages. Frames and seconds count on through all stretches, and
the clock time of each frame is when it reached this machine.
"""

import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from htsnet_jax.messages import UserError, log
from htsnet_jax.scoring.events import Event
from htsnet_jax.scoring.live import FAULT, FAULT_EVERY_S, LiveEvents, Notice
from htsnet_jax.scoring.stream import Past, StreamScorer, TrainedModel
from htsnet_jax.video.clock import MAX_SLOW_STEP_S, MIN_GAP_S
from htsnet_jax.video.decode import tls
from htsnet_jax.video.decode.frame import Frame
from htsnet_jax.video.decode.streams import (
    SILENCE_S,
    Arrival,
    Closed,
    Connection,
    StreamDecoder,
    is_url,
    stream_name,
)
from htsnet_jax.video.faults import NO_PICTURE, NOT_EXAMINED, Fault
from htsnet_jax.video.recorder import TimeOptions, clock_text
from htsnet_jax.video.segments import Segment

_RETRY_S = (0.5, 10.0)
"""The wait before connecting again doubles from the first to the second."""
_STALL_S, _STALL_STEPS = 4.0, 3
"""A stream has stalled after this long without a picture, or this many steps of a slow camera."""
_WARN_BEHIND_S, _SKIP_BEHIND_S = 5.0, 30.0
_DRIFT_S = 0.25
"""The clock is noted again whenever it has drifted this far from the stream's."""
_NOTED_TIMES = 20_000
_HELD_FRAMES = 6
_URL_ADVICE = "Check the address, the user and the password."
_PIPE_ADVICE = "A pipe needs a format that can be streamed, such as MPEG-TS or Matroska."


class StreamWatch:
    """Iterates over a stream's notices."""

    def __init__(
        self,
        model: TrainedModel,
        source: str,
        stop: threading.Event,
        fps: float | None,
        certificate: Path | None,
        times: TimeOptions,
    ) -> None:
        self._model, self._source, self._stop = model, source, stop
        self._fps, self._certificate, self._times = fps, certificate, times
        self._name = stream_name(source)
        tls.context(certificate)  # A file that is no certificate is refused at once.
        self._past: Past | None = None
        self._frames, self._seconds = 0, 0.0
        """How much lies before the current stretch."""
        self._accounted = time.time()
        """The clock time of the last picture, or up to which an outage has been told."""
        self._read = 0, 0.0
        """The frames of the current stretch, and the time of its last."""
        self._stalled = self._skipping = False
        self._outage = NOT_EXAMINED
        """The kind of fault that the time without a picture is."""
        self._closed: Closed | None = None
        self._decoder: StreamDecoder | None = None
        self._decoded: deque[tuple[Frame, float]] = deque()
        self._offsets: deque[tuple[float, float]] = deque(maxlen=_NOTED_TIMES)
        """From each of these times in the stretch on, what to add to get the clock time."""

    def __iter__(self) -> Iterator[Notice]:
        _compile(self._model)
        wait, self._accounted = _RETRY_S[0], time.time()
        while not self._stop.is_set():
            frames_before, self._closed, self._decoder = self._frames, None, None
            with closing(Connection(self._source, self._fps, self._certificate)) as connection:
                yield from self._follow(connection)
            if self._closed and not self._frames:
                advice = _URL_ADVICE if is_url(self._source) else _PIPE_ADVICE
                cause = self._closed.cause or "it gives no picture"
                advice = "" if "--certificate" in cause else f" {advice}"
                raise UserError(f"{self._name} cannot be opened: {cause}.{advice}")
            if self._stop.is_set() or (self._closed and self._closed.for_good):
                break
            if self._frames > frames_before:
                log.warning(f"{self._name} is lost. Connecting again.")
                wait = _RETRY_S[0]
            self._stop.wait(wait)
            wait = min(2 * wait, _RETRY_S[1])
        if (self._stalled or not self._frames) and time.time() - self._accounted > _STALL_S:
            yield self._fault(time.time(), resumed=False)

    def _follow(self, connection: Connection) -> Iterator[Notice]:
        """Reads one connection, until it ends or a new one is worth trying."""
        waiting_since = time.monotonic()
        while not self._stop.is_set():
            if self._receive(connection):
                yield from self._stretch(connection)
                waiting_since = time.monotonic()
            elif self._closed:
                self._outage = NOT_EXAMINED if self._closed.cause else self._outage
            elif connection.connected and time.monotonic() - waiting_since > _STALL_S:
                self._outage = NO_PICTURE
            if time.time() - self._accounted >= FAULT_EVERY_S and not self._decoded:
                yield self._fault(time.time(), resumed=False)
            hangs = is_url(self._source) and time.monotonic() - waiting_since > 2 * SILENCE_S
            if self._closed or hangs or self._skipping:
                self._skipping = False
                return

    def _receive(self, connection: Connection) -> bool:
        """Takes the next packet, if one comes soon. Says whether there is a frame in hand."""
        if not self._decoded:
            self._decode_next(connection)
        return bool(self._decoded)

    def _decode_next(self, connection: Connection) -> None:
        item = None if self._closed else connection.next()
        if isinstance(item, Arrival):
            self._decoder = item.decoder
            self._decoded += [(frame, item.time) for frame in item.decoder.frames(item.packet)]
        elif item is not None:
            self._closed = item
            held = self._decoder.frames(None) if self._decoder else []
            self._decoded += [(frame, self._accounted) for frame in held]

    def _drop_held_frames(self, connection: Connection) -> None:
        """A decoder gives the last frames before a stall only after it. The fault covers them."""
        for _ in range(_HELD_FRAMES):
            self._decode_next(connection)
        times = [frame.time_s for frame, _ in self._decoded]
        for _ in range(np.flatnonzero(np.diff(times) > MIN_GAP_S).max(initial=-1) + 1):
            self._decoded.popleft()

    def _stretch(self, connection: Connection) -> Iterator[Notice]:
        if self._stalled:
            self._drop_held_frames(connection)
        first, arrived = self._decoded[0]
        if self._frames or arrived - self._accounted > FAULT_EVERY_S:
            yield self._fault(arrived, resumed=True)
        log.info(f"Watching {self._name}.")
        self._offsets.clear()
        self._read, self._outage, self._stalled = (0, 0.0), NOT_EXAMINED, False
        events = LiveEvents(self._model, self._name, self._paced(connection, first), self._past)
        yield from ((kind, self._placed(item)) for kind, item in events)
        self._past = events.tracker.scorer.past
        self._frames, self._seconds = self._frames + self._read[0], self._seconds + self._read[1]

    def _paced(self, connection: Connection, first: Frame) -> Iterator[Frame]:
        """The frames until the stream stalls. It counts how far the work on them falls behind."""
        behind, warned, step = 0.0, _WARN_BEHIND_S, 0.0
        waiting_since, decoded = time.monotonic(), time.thread_time()
        while not self._stop.is_set():
            limit = np.clip(_STALL_STEPS * step, _STALL_S, MAX_SLOW_STEP_S + _STALL_S)
            limit = limit if self._read[0] > 1 else MAX_SLOW_STEP_S
            if not self._receive(connection):
                if self._closed or time.monotonic() - waiting_since > limit:
                    self._stalled = not (self._closed and self._closed.for_good)
                    self._outage = NOT_EXAMINED if self._closed else NO_PICTURE
                    return
                continue
            frame, arrived = self._decoded.popleft()
            frame = replace(frame, time_s=frame.time_s - first.time_s)
            step, self._read = frame.time_s - self._read[1], (self._read[0] + 1, frame.time_s)
            self._note(frame.time_s, arrived)
            # Decoding counts by its processor time, which leaves out waiting for the camera.
            began = time.monotonic() - (time.thread_time() - decoded)
            yield frame
            waiting_since, decoded = time.monotonic(), time.thread_time()
            behind = max(0.0, behind + waiting_since - began - step)
            if behind > warned:
                log.warning(f"Scoring is {behind:.0f} s behind {self._name}. Use a smaller stream.")
                warned *= 2
            warned = warned if behind else _WARN_BEHIND_S
            if behind > _SKIP_BEHIND_S and is_url(self._source):
                self._skipping = self._stalled = True
                self._decoded.clear()
                return

    def _note(self, time_s: float, arrived: float) -> None:
        self._accounted = arrived
        if not self._offsets or abs(arrived - time_s - self._offsets[-1][1]) > _DRIFT_S:
            self._offsets.append((time_s, arrived - time_s))

    def _placed(self, item: Event | Fault) -> Event | Fault:
        def clock(time_s: float) -> str:
            earlier = (
                offset for since, offset in reversed(self._offsets) if since <= time_s + 1e-6
            )
            return self._clock_text(time_s + next(earlier, self._offsets[0][1]))

        timed = replace(item, start_time=clock(item.start_s), end_time=clock(item.end_s))
        return timed.shifted(self._frames, self._seconds)

    def _fault(self, until: float, resumed: bool) -> Notice:
        """The outage so far, with the frames on either side of it."""
        since, self._accounted = self._accounted, max(until, self._accounted)
        start_s, self._seconds = self._seconds, self._seconds + self._accounted - since
        frames = max(1, self._frames), max(1, self._frames + resumed)
        clock = self._clock_text(since), self._clock_text(self._accounted)
        return FAULT, Fault(self._name, *frames, start_s, self._seconds, self._outage, *clock)

    def _clock_text(self, seconds: float) -> str:
        return clock_text(self._times.shown(datetime.fromtimestamp(seconds, UTC).astimezone()), 0)


def _compile(model: TrainedModel) -> None:
    """Scores blank segments first, so that the stream does not wait for the compiler."""
    scorer = StreamScorer(model, live=True)
    blank = np.zeros(model.detector.spec.segment_shape, np.uint8)
    while not scorer.peek():
        scorer.push(Segment(0.0, blank))
    scorer.flush()
