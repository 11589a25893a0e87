"""Decodes videos in threads, so that scoring need not wait for them."""

import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from queue import Empty, Queue

from htsnet_jax.scoring.stream import TrainedModel
from htsnet_jax.system import usable_cores
from htsnet_jax.video.readers import Reader
from htsnet_jax.video.segments import Segment
from htsnet_jax.video.sources import Source

_CHUNK, _CHUNKS_AHEAD = 8, 16
_MAX_FILES_AHEAD = 4


class Reading:
    """Reads a video's segments in a thread. Once they are used up, `reader` knows every frame."""

    def __init__(self, reader: Reader, source: Source, gap_s: float = 0.0) -> None:
        self.reader = reader
        self._chunks: Queue[list[Segment] | BaseException] = Queue(_CHUNKS_AHEAD)
        self._closed = False
        self._thread = threading.Thread(target=self._read, args=(source, gap_s), daemon=True)
        self._thread.start()

    def _read(self, source: Source, gap_s: float) -> None:
        try:
            segments = self.reader.read(source, gap_s)
            while not self._closed:
                self._chunks.put(chunk := list(islice(segments, _CHUNK)))
                if not chunk:
                    return
        except BaseException as error:  # The scoring thread raises it, when it gets that far.
            self._chunks.put(error)

    def __iter__(self) -> Iterator[Segment]:
        while chunk := self._chunks.get():
            if isinstance(chunk, BaseException):
                raise chunk
            yield from chunk

    def close(self) -> None:
        self._closed = True
        with suppress(Empty):
            while True:
                self._chunks.get_nowait()
        self._thread.join()


def read_ahead(
    model: TrainedModel, sources: Sequence[Source | None]
) -> Generator[Reading | None, None, None]:
    """A Reading of each source by itself, while the next few are read too. Close it when done."""
    ahead = min(_MAX_FILES_AHEAD, usable_cores() // 2)
    started: list[Reading | None] = []
    try:
        for i in range(len(sources)):
            for source in sources[i + len(started) : i + ahead + 1]:
                started.append(Reading(model.reader(), source) if source else None)
            yield started[0]
            if done := started.pop(0):
                done.close()
    finally:
        for reading in filter(None, started):
            reading.close()
