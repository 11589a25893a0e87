"""Brings footage to the train step: all at once if it fits the budget, or else as a stream.

Either way a step sees the same pixels, since they follow from the seed and the step's number.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import groupby
from operator import itemgetter
from typing import Any

import jax
import numpy as np
from jaxtyping import Int, Shaped

from htsnet_jax.config import Machine
from htsnet_jax.data.store import Stored
from htsnet_jax.training.loop import Advance
from htsnet_jax.training.reel import first_rows, load_reel
from htsnet_jax.training.sampling import crop_side, patches_used
from htsnet_jax.training.sharding import Devices
from htsnet_jax.training.state import Losses, State
from htsnet_jax.training.step import Batch, EncoderStep, Stream, Tables

_ACCELERATOR_STEPS = 10
_LEAST_BLOCK = 4


def fits(videos: Sequence[Stored], machine: Machine) -> bool:
    """The host holds a copy while the device's is made, and on a CPU both are the same memory."""
    size = sum(v.rows * v.size[0] * v.size[1] * v.dtype.itemsize for v in videos)
    return 2 * size <= machine.memory_mb * 2**20


def dispatcher(step: Callable[..., Any], devices: Devices, machine: Machine) -> tuple[Any, int]:
    """`call(state, count, *data)`, and the most steps that it takes at once."""
    most = machine.steps_per_dispatch or (
        1 if jax.default_backend() == "cpu" else _ACCELERATOR_STEPS
    )
    jitted = devices.jit(step, several=most > 1)
    if most == 1:
        return lambda state, _, *data: jitted(state, *data), 1
    counts = devices.replicate([np.int32(count) for count in range(most + 1)])
    return lambda state, count, *data: jitted(state, counts[count], *data), most


def with_fixed_data(step: Any, *data: Any) -> Advance:
    """For a step whose data all lies on the device."""
    call, most = dispatcher(step, step.devices, step.detector.config.machine)
    placed = step.devices.replicate(data)

    def advance(state: State, _: int, limit: int) -> tuple[State, Losses, int]:
        count = min(most, limit)
        state, losses = call(state, count, *placed)
        return state, losses, count

    return advance


@contextmanager
def feed(step: EncoderStep, tables: Tables, videos: Sequence[Stored]) -> Iterator[Advance]:
    machine = step.detector.config.machine
    if fits(videos, machine):
        yield with_fixed_data(step, tables, load_reel(videos))
        return
    call, most = dispatcher(step, step.devices, machine)
    placed, reader = (
        step.devices.replicate(tables),
        _Reader(step, tables, videos, max(most, _LEAST_BLOCK)),
    )
    blocks: dict[int, Future[Stream]] = {}

    def advance(state: State, done: int, limit: int) -> tuple[State, Losses, int]:
        first = done - done % reader.steps
        if blocks.pop(first - reader.steps, None):
            # Otherwise the host would run ahead, and blocks would pile up on the device.
            jax.block_until_ready(state.step)
        for start in (first, first + reader.steps):
            if start not in blocks:
                blocks[start] = pool.submit(reader.block, start)
        count = min(most, limit, first + reader.steps - done)
        state, losses = call(state, count, placed, blocks[first].result())
        return state, losses, count

    with ThreadPoolExecutor(1) as pool:
        yield advance


class _Reader:
    """Makes some steps' choices on the host's CPU, and reads just those pixels from the store."""

    def __init__(
        self, step: EncoderStep, tables: Tables, videos: Sequence[Stored], steps: int
    ) -> None:
        self.steps, self._devices, self._videos = steps, step.devices, videos
        self._offsets, self._side = first_rows(videos), crop_side(step.detector.config, step.size)
        self._tables = jax.device_put(tables, jax.local_devices(backend="cpu")[0])
        self._choose = jax.jit(jax.vmap(step.choose, (0, None)))

    def block(self, first: int) -> Stream:
        numbers = np.arange(first, first + self.steps, dtype=np.int32)
        plan, bags, rows = jax.device_get(self._choose(numbers, self._tables))
        patches = segments = None
        if plan is not None:
            shape, used = (*plan.rows.shape, self._side, self._side), patches_used(plan)
            patches = self._devices.load_split(
                shape,
                lambda own: self._patches(plan.rows[:, own], plan.corners[:, own], used[:, own]),
            )
        if rows is not None:
            shape = (*rows.shape, *self._videos[0].segment_shape)
            segments = self._devices.load_split(shape, lambda own: self._segments(rows[:, own]))
        plan, bags, start = self._devices.replicate((plan, bags, np.int32(first)))
        return Stream(start, Batch(plan, patches, bags, segments))

    def _locate(self, rows: Int[np.ndarray, "..."]) -> tuple[np.ndarray, np.ndarray]:
        video = np.searchsorted(self._offsets, rows.ravel(), "right") - 1
        return video, rows.ravel() - self._offsets[video]

    def _patches(
        self, rows: np.ndarray, corners: np.ndarray, used: np.ndarray
    ) -> Shaped[np.ndarray, "... side side"]:
        """Plain reads, since mapped pages would count towards the process's memory."""
        (height, width), side = self._videos[0].size, self._side
        (videos, own), (top, left) = self._locate(rows), corners.reshape(-1, 2).T
        starts = (own * height + top) * width + left
        patches = _aligned_zeros(len(own) * side * side).reshape(-1, side, side)
        band = np.empty((side, width), np.uint8)
        into, patch = [band.ravel()[: band.size - width + side].data], band[:, :side]
        wanted = np.flatnonzero(used)
        wanted = wanted[np.argsort(videos[wanted], kind="stable")]
        reads = zip(videos[wanted].tolist(), wanted.tolist(), starts[wanted].tolist(), strict=True)
        for video, group in groupby(reads, itemgetter(0)):
            file = os.open(self._videos[video].file, os.O_RDONLY)
            try:
                for _, i, start in group:
                    os.preadv(file, into, start)
                    patches[i] = patch
            finally:
                os.close(file)
        return patches.reshape(*rows.shape, side, side)

    def _segments(self, rows: np.ndarray) -> np.ndarray:
        found = [self._videos[v].segment(row) for v, row in zip(*self._locate(rows), strict=True)]
        return np.stack(found).reshape(*rows.shape, *found[0].shape)


def _aligned_zeros(size: int) -> np.ndarray:
    """On a CPU, JAX takes a buffer that starts at a multiple of 64 bytes without copying it."""
    spare = np.zeros(size + 64, np.uint8)
    return spare[-spare.ctypes.data % 64 :][:size]
