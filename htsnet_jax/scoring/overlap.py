"""Applies a function of fixed-length arrays to a stream of any length, in overlapping pieces."""

import copy
from collections.abc import Callable, Sequence

import numpy as np

Columns = dict[str, np.ndarray]
"""Arrays by name, each with an entry for each of the same consecutive segments."""


def concatenate(chunks: Sequence[Columns]) -> Columns:
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}


def take(columns: Columns, index: slice | np.ndarray) -> Columns:
    return {name: array[index] for name, array in columns.items()}


class OverlappedStage:
    """Adds the columns that `function(columns, count)` computes.

    An output may depend on `context` segments on either side. The function always gets
    `2 * context + shift` segments, of which the first `count` are real, so it compiles once.
    """

    def __init__(
        self, function: Callable[[Columns, int], Columns], context: int, shift: int
    ) -> None:
        self._function, self._context, self._shift = function, context, shift
        self._capacity = 2 * context + shift
        self._buffer: Columns = {}
        self._count = 0
        self._given = 0
        """How many segments at the start of the buffer are only context."""

    def push(self, chunk: Columns) -> list[Columns]:
        """Takes the next segments, and gives those whose context is now complete."""
        self._buffer = concatenate([self._buffer, chunk]) if self._buffer else chunk
        self._count += len(next(iter(chunk.values())))
        done = []
        while self._count >= self._capacity:
            done.append(self._apply(self._capacity, self._capacity - self._context))
            self._buffer = take(self._buffer, slice(self._shift, None))
            self._count, self._given = self._count - self._shift, self._context
        return done

    def flush(self) -> list[Columns]:
        """Ends the stream, and gives the remaining segments."""
        return [self._apply(self._count, self._count)] if self._count > self._given else []

    def peek(self, chunks: Sequence[Columns] = ()) -> list[Columns]:
        """What pushing these chunks and flushing would give, with the stream left as it is."""
        trial = copy.copy(self)
        return [done for chunk in chunks for done in trial.push(chunk)] + trial.flush()

    def _apply(self, count: int, stop: int) -> Columns:
        piece = take(self._buffer, np.arange(self._capacity).clip(max=count - 1))
        return take(piece | self._function(piece, count), slice(self._given, stop))
