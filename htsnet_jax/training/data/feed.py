"""Feeds batches to a train step: from the device if the footage fits, or else streamed from disk.

A step gets the same pixels either way, since they follow from the seed and the step number.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from jaxtyping import Array, Int

from htsnet_jax.config import Machine
from htsnet_jax.model.pooling import materialise
from htsnet_jax.training.data.frame_buffer import FrameBuffer
from htsnet_jax.training.schedule import Schedule
from htsnet_jax.training.sharding import Devices
from htsnet_jax.training.state import Losses, State

_ACCELERATOR_STEPS = 10
_DEVICE_SHARE = 0.25
"""The footage may take this much of an accelerator's memory. Other jobs may need the rest."""
_MIN_BLOCK = 4
"""When streaming, the host reads the batches of at least this many steps at once."""

Step = Callable[..., tuple[State, Losses]]
Advance = Callable[[State, int, int], tuple[State, Losses, int]]
"""Takes the state, the steps done and a limit. Runs one or more steps, and says how many."""


class Batch(NamedTuple):
    choice: Any
    """What a sampler chose."""
    values: Array
    """The pixels or features of that choice."""


class Sampler(Protocol):
    """Chooses what a step trains on, and fetches it from the frame buffer."""

    @property
    def index(self) -> Any:
        """The arrays to choose from."""

    def choose(self, key: Array, step: Array, index: Any) -> Any:
        """A pure function of the step's key and number."""

    def gather(self, choice: Any, buffer: Array) -> Array:
        """Fetches a choice from the buffer on the device, inside the jitted step."""

    def read(self, choices: Any, buffer: FrameBuffer) -> Array:
        """Fetches the stacked choices of several steps from the cache, on the host."""


def fits_in_memory(buffer: FrameBuffer, machine: Machine) -> bool:
    """The footage counts twice, since the host holds a copy while each device's is made."""
    limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", math.inf)
    return buffer.nbytes <= min(machine.memory_mb * 2**20 / 2, _DEVICE_SHARE * limit)


def with_fixed_data(step: Step, devices: Devices, machine: Machine, *data: Any) -> Advance:
    """Runs `step(state, *data)` with all of the data on the device."""
    (call, most), placed = _dispatcher(step, devices, machine), devices.replicate(data)

    def advance(state: State, _: int, limit: int) -> tuple[State, Losses, int]:
        count = min(most, limit)
        state, losses = call(state, count, *placed)
        return state, losses, count

    return advance


def gathering(step: Step, samplers: Sequence[Sampler]) -> Step:
    """Wraps a step so that it takes the samplers' indexes and the buffer, in place of batches."""

    def whole(
        state: State, schedule: Schedule, indexes: Sequence[Any], buffer: Array
    ) -> tuple[State, Losses]:
        choices = _choose(samplers, state.step, schedule, indexes)
        batches = (Batch(c, s.gather(c, buffer)) for s, c in zip(samplers, choices, strict=True))
        return step(state, schedule, *batches)

    return whole


@contextmanager
def feed(
    step: Step,
    schedule: Schedule,
    samplers: Sequence[Sampler],
    buffer: FrameBuffer,
    devices: Devices,
    machine: Machine,
) -> Iterator[Advance]:
    """Runs `step(state, schedule, *batches)`, with a batch from each sampler."""
    indexes = [sampler.index for sampler in samplers]
    if fits_in_memory(buffer, machine):
        whole = gathering(step, samplers)
        yield with_fixed_data(whole, devices, machine, schedule, indexes, buffer.load())
        return

    def streamed(state: State, schedule: Schedule, block: _Block) -> tuple[State, Losses]:
        # A gather, since XLA would fuse a slice into each of its many uses, which is slow on a CPU.
        own = (state.step - block.first_step).repeat(1)
        batches = jax.tree.map(lambda x: x[own][0], block.batches)
        return step(state, schedule, *materialise(batches))

    call, most = _dispatcher(streamed, devices, machine)
    size, placed = max(most, _MIN_BLOCK), devices.replicate(schedule)
    local = jax.device_put((schedule, indexes))
    blocks: dict[int, Future[_Block]] = {}

    @jax.jit
    @partial(jax.vmap, in_axes=(0, None, None))
    def choose(step: Array, schedule: Schedule, indexes: Sequence[Any]) -> list[Any]:
        return _choose(samplers, step, schedule, indexes)

    def read_block(first: int) -> _Block:
        chosen = jax.device_get(choose(np.arange(first, first + size, dtype=np.int32), *local))
        batches = [
            Batch(devices.replicate(choices), sampler.read(choices, buffer))
            for sampler, choices in zip(samplers, chosen, strict=True)
        ]
        return _Block(devices.replicate(np.int32(first)), batches)

    def advance(state: State, done: int, limit: int) -> tuple[State, Losses, int]:
        first = done - done % size
        if blocks.pop(first - size, None):
            # Otherwise the host would run ahead, and blocks would pile up on the device.
            jax.block_until_ready(state.step)
        for start in (first, first + size):
            if start not in blocks:
                blocks[start] = pool.submit(read_block, start)
        count = min(most, limit, first + size - done)
        state, losses = call(state, count, placed, blocks[first].result())
        return state, losses, count

    with ThreadPoolExecutor(1) as pool:
        yield advance


def _choose(
    samplers: Sequence[Sampler], step: Array, schedule: Schedule, indexes: Sequence[Any]
) -> list[Any]:
    return [s.choose(schedule.key(step), step, i) for s, i in zip(samplers, indexes, strict=True)]


class _Block(NamedTuple):
    """The stacked batches of some consecutive steps."""

    first_step: Int[Array, ""]
    batches: list[Batch]


def _dispatcher(step: Step, devices: Devices, machine: Machine) -> tuple[Step, int]:
    """Gives `call(state, count, *data)`, and the largest count that it takes."""
    on_cpu = jax.default_backend() == "cpu"
    most = machine.steps_per_dispatch or (1 if on_cpu else _ACCELERATOR_STEPS)
    jitted = devices.jit(step, several=most > 1)
    if most == 1:
        return lambda state, _, *data: jitted(state, *data), 1
    counts = devices.replicate([np.int32(count) for count in range(most + 1)])
    return lambda state, count, *data: jitted(state, counts[count], *data), most
