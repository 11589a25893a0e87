"""Runs the steps of the forward pass on a stream of any length, with arrays of fixed shapes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, wraps
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int, Shaped

from htsnet_jax.model.cue import Columns, Stage, Variables
from htsnet_jax.model.detector import exact_products


class Strip(NamedTuple):
    """The frames of consecutive segments. Segments that overlap share their frames."""

    frames: Shaped[np.ndarray, "m ..."]
    starts: Int[np.ndarray, " size"]
    """Each segment's first frame. It is 0 for an invalid one, and after the last."""
    segments: int


def strips_of(
    segments: Sequence[np.ndarray | None], blank: np.ndarray, size: int, stride: int
) -> Iterator[Strip]:
    """Packs segments into strips of one shape. `blank` has the shape of a segment.

    A strip has room for `size` segments that start `stride` frames apart. A segment that does not
    continue the one before it takes more room.
    """
    length = len(blank)
    shared = max(0, length - stride)
    room = shared + size * (length - shared)

    def strip() -> Strip:
        frames = np.concatenate([*parts, np.zeros((room - used, *blank.shape[1:]), blank.dtype)])
        padded = np.pad(np.array(starts, np.int32), (0, size - len(starts)))
        return Strip(frames, padded, len(starts))

    parts: list[np.ndarray] = []
    starts: list[int] = []
    used, last = 0, blank
    for values in segments:
        if values is not None:
            continues = used and np.array_equal(last[length - shared :], values[:shared])
            new = values[shared:] if continues else values
            if used + len(new) > room:
                yield strip()
                parts, starts, used, new = [], [], 0, values
            parts.append(new)
            used, last = used + len(new), values
        starts.append(0 if values is None else used - length)
    yield strip()


class StreamedStage:
    """Applies a stage to chunks of columns as they arrive, and remembers the context it needs.

    It replaces its attributes and never changes them in place, so a shallow copy is independent.
    """

    def __init__(
        self, stage: Stage, variables: Variables, size: int, past: Columns, live: bool = False
    ) -> None:
        """`past` has the columns of the segments before the stream, or nothing."""
        self.stage, self._variables = stage, variables
        self._pads = live and stage.crosses_files and not past
        self._size = stage.batch_size(size)
        self._rows = {name: list(past.get(name, ())) for name in ("valid", *stage.reads)}
        """The columns that the stage reads. They are lists, so a long past is never copied."""
        self._waiting: Columns = {"valid": ()}
        """All columns of the last of those segments, which the stage has not passed on yet."""

    @property
    def past(self) -> Columns:
        return {name: np.array(rows) for name, rows in self._rows.items()}

    def push(self, chunks: Iterable[Columns], end: bool) -> list[Columns]:
        """Gives the segments whose context is now complete, or at the `end` all that are left."""
        done = []
        for chunk in chunks:
            if self._pads:
                self._pad_like(chunk)
            self._rows = {name: rows + list(chunk[name]) for name, rows in self._rows.items()}
            self._waiting = concatenate([self._waiting, chunk]) if self._count else chunk
            while self._count >= self._size + self.stage.after:
                done.append(self._advance())
        while end and self._count:
            done.append(self._advance())
        return done

    @property
    def _count(self) -> int:
        return len(self._waiting["valid"])

    def _pad_like(self, chunk: Columns) -> None:
        """Starts with a past of invalid segments. One that grew could need compiling mid-stream."""
        self._rows = {
            name: [np.zeros_like(chunk[name][0])] * self.stage.before for name in self._rows
        }
        self._pads = False

    def _advance(self) -> Columns:
        stage, count = self.stage, min(self._size, self._count)
        first = len(self._rows["valid"]) - self._count
        valid = np.array(self._rows["valid"][: first + count + stage.after])
        index, live = stage.select(valid, first + np.arange(self._size).clip(max=count - 1))
        needed, places = np.unique(index, return_inverse=True)
        selected = {
            name: np.array([self._rows[name][i] for i in needed])[places] for name in stage.reads
        }
        found = call_compiled(stage.compute, self._variables, selected, live)
        chunk = take(self._waiting | found, slice(count))
        self._waiting = take(self._waiting, slice(count, None))
        forgotten = max(0, first + count - stage.before)
        self._rows = {name: rows[forgotten:] for name, rows in self._rows.items()}
        return chunk


def call_compiled(method: Any, *arguments: Any) -> Any:
    """Calls a method under jit, and gives NumPy arrays. Equal objects share the compiled code."""
    return jax.device_get(_compiled(method.__func__)(method.__self__, *arguments))


@cache
def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def exact(*arguments: Any) -> Any:
        with exact_products():
            return function(*arguments)

    return jax.jit(exact, static_argnums=0)


def concatenate(chunks: Sequence[Columns]) -> Columns:
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *chunks)


def take(columns: Columns, index: slice | np.ndarray) -> Columns:
    return jax.tree.map(lambda array: array[index], columns)
