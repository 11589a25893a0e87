"""Feeds batches to a train step: from the device if the footage fits, or else streamed from disk.

A step gets the same pixels either way, since they follow from the seed and the step number.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from jaxtyping import Array, Int, Shaped

from htsnet_jax.config import Machine
from htsnet_jax.model.operations import materialise
from htsnet_jax.training.data.frame_buffer import FrameBuffer, gather_patches
from htsnet_jax.training.sharding import Devices
from htsnet_jax.training.state import Losses, Schedule, State

_ACCELERATOR_STEPS = 10
_DEVICE_SHARE = 0.25
"""The footage may take this much of an accelerator's memory. Other jobs may need the rest."""
_MIN_BLOCK = 4
"""When streaming, the host reads the batches of at least this many steps at once."""

TrainStep = Callable[[State, Any], tuple[State, Losses]]
"""Takes the state and a batch, and gives the next state and the losses by name."""
Advance = Callable[[State, int, int], tuple[State, Losses, int]]
"""Takes the state, the steps done and a limit. Runs one or more steps, and says how many."""


class Drawn(NamedTuple):
    choice: Any
    """What a sampler chose."""
    values: Array
    """The pixels or features of that choice."""


class Sampler(Protocol):
    """Chooses the patches of the frame buffer that a step trains on."""

    @property
    def index(self) -> Any:
        """The arrays to choose from."""

    @property
    def size(self) -> tuple[int, int]:
        """The height and width of a patch."""

    def choose(self, key: Array, step: Array, index: Any) -> Any:
        """A pure function of the step's key and number.

        The result has the fields `frames` and `corners`, which locate each patch, and `used`, which
        marks those that can affect the batch. The others need not be read.
        """


def fits_in_memory(buffer: FrameBuffer, machine: Machine) -> bool:
    """The footage counts twice, since the host holds a copy while each device's is made."""
    limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", math.inf)
    return buffer.nbytes <= min(machine.memory_mb * 2**20 / 2, _DEVICE_SHARE * limit)


class Batches(NamedTuple):
    """Says how to make a phase's batches."""

    make: Callable[..., Any]
    """A pure function of the step's key, of `data`, and of a Drawn from each sampler."""
    data: Any = ()
    """Arrays that every device keeps during the phase."""
    samplers: Sequence[Sampler] = ()


class _Block(NamedTuple):
    """What the samplers drew for some consecutive steps, stacked."""

    first_step: Int[Array, ""]
    drawn: list[Drawn]


class Feed:
    """The batches from one step to the end of a schedule. Iterate over it, or use `driver`."""

    def __init__(
        self,
        batches: Batches,
        schedule: Schedule,
        first_step: int,
        buffer: FrameBuffer,
        devices: Devices,
        machine: Machine,
    ) -> None:
        self._batches, self._buffer, self._devices = batches, buffer, devices
        self._schedule, self._first_step = schedule, first_step
        on_cpu = jax.default_backend() == "cpu"
        self.steps_at_once = machine.steps_per_dispatch or (1 if on_cpu else _ACCELERATOR_STEPS)
        self._data = devices.replicate(batches.data)
        indexes = [sampler.index for sampler in batches.samplers]
        self._streamed = bool(indexes) and not fits_in_memory(buffer, machine)
        if self._streamed:
            self._block_steps = max(self.steps_at_once, _MIN_BLOCK)
            self._blocks: dict[int, Future[_Block]] = {}
            self._reader = ThreadPoolExecutor(1)
            choose = jax.jit(jax.vmap(self._choose, in_axes=(None, None, 0)))
            self._choose_block = partial(choose, *jax.device_put((self._schedule, indexes)))
        else:
            self._resident = devices.replicate((indexes, buffer.load() if indexes else None))

    def __iter__(self) -> Iterator[Any]:
        make = jax.jit(self._batch)
        for step in range(self._first_step, self._schedule.stop):
            yield make(self._schedule, step, self._data, self._footage(step))

    def driver(self, train_step: TrainStep) -> Advance:
        """Compiles the making of a batch and the step into one call, which donates the state."""

        def step(state: State, data: Any, footage: Any) -> tuple[State, Losses]:
            return train_step(state, self._batch(state.schedule, state.step, data, footage))

        most = self.steps_at_once
        call = self._devices.jit(step, several=most > 1)
        counts = self._devices.replicate([np.int32(count) for count in range(most + 1)])

        def advance(state: State, done: int, limit: int) -> tuple[State, Losses, int]:
            count = min(most, limit)
            if self._streamed:
                count = min(count, self._block_steps - done % self._block_steps)
                if done % self._block_steps == 0:
                    # Otherwise the host would run ahead, and blocks would pile up on the device.
                    jax.block_until_ready(state.step)
            state, losses = call(state, counts[count], self._data, self._footage(done))
            return state, losses, count

        return advance

    def _batch(self, schedule: Schedule, step: Array, data: Any, footage: Any) -> Any:
        if self._streamed:
            # A gather, since XLA would fuse a slice into each of its uses, which is slow on a CPU.
            own = (step - footage.first_step).repeat(1)
            drawn = materialise(jax.tree.map(lambda x: x[own][0], footage.drawn))
        else:
            indexes, buffer = footage
            drawn, choices = [], self._choose(schedule, indexes, step)
            for sampler, choice in zip(self._batches.samplers, choices, strict=True):
                frames, corners = self._devices.split((choice.frames, choice.corners))
                drawn.append(Drawn(choice, gather_patches(buffer, frames, corners, sampler.size)))
        return self._batches.make(schedule.key(step, use=1), data, *drawn)

    def _choose(self, schedule: Schedule, indexes: Sequence[Any], step: Array) -> list[Any]:
        return [
            sampler.choose(schedule.key(step, use=2 + i), step, indexes[i])
            for i, sampler in enumerate(self._batches.samplers)
        ]

    def _footage(self, step: int) -> Any:
        """The arrays that hold this step's footage. If it is streamed, the next block is begun."""
        if not self._streamed:
            return self._resident
        first = step - step % self._block_steps
        self._blocks = {
            start: self._blocks.get(start) or self._reader.submit(self._read_block, start)
            for start in (first, first + self._block_steps)
        }
        return self._blocks[first].result()

    def _read_block(self, first: int) -> _Block:
        steps = np.arange(first, first + self._block_steps, dtype=np.int32)
        chosen = zip(self._batches.samplers, jax.device_get(self._choose_block(steps)), strict=True)
        drawn = [
            Drawn(self._devices.replicate(choices), self._read(choices, sampler.size))
            for sampler, choices in chosen
        ]
        return _Block(self._devices.replicate(np.int32(first)), drawn)

    def _read(self, choices: Any, size: tuple[int, int]) -> Shaped[Array, "steps n patches h w"]:
        def read(own: slice) -> np.ndarray:
            frames, corners = choices.frames[:, own], choices.corners[:, own]
            return self._buffer.read_patches(frames, corners, choices.used[:, own], size)

        return self._devices.load_split((*choices.frames.shape, *size), read)
