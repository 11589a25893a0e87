"""Reads videos in threads, ahead of their scoring."""

import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from queue import Empty, Queue

from htsnet_jax.scoring.stream import TrainedModel
from htsnet_jax.system import usable_cores
from htsnet_jax.video.readers import FeatureReader, VideoReader
from htsnet_jax.video.segments import Segment
from htsnet_jax.video.sources import Source

_CHUNK, _CHUNKS_AHEAD = 8, 16
_MAX_FILES_AHEAD = 4


class Reading:
    """Iterates once over a video's segments. Afterwards, `reader` knows about every frame."""

    reader: VideoReader | FeatureReader

    def __init__(self, model: TrainedModel, source: Source) -> None:
        self._chunks: Queue[list[Segment] | BaseException] = Queue(_CHUNKS_AHEAD)
        self._closed = False
        self._thread = threading.Thread(target=self._read, args=(model, source), daemon=True)
        self._thread.start()

    def _read(self, model: TrainedModel, source: Source) -> None:
        try:
            self.reader = model.read(source)
            segments = iter(self.reader)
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


def readings(model: TrainedModel, sources: Sequence[Source]) -> Generator[Reading, None, None]:
    """A Reading of each source, while the next few are read too. Close it when done."""
    ahead = min(_MAX_FILES_AHEAD, usable_cores() // 2)
    started: list[Reading] = []
    try:
        for i in range(len(sources)):
            started += [Reading(model, s) for s in sources[i + len(started) : i + ahead + 1]]
            yield started[0]
            started.pop(0).close()
    finally:
        for reading in started:
            reading.close()
