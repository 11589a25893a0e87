"""Times a call, and reads the peak memory."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax

from htsnet_jax.system import peak_memory

_REPEAT_S = 0.4


@dataclass(frozen=True)
class Rate:
    """Work per second over the repeats. The first call compiles, so it is reported separately."""

    median: float
    low: float
    high: float
    first_call_s: float


def measure_rate(call: Callable[[], Any], work: float, repeats: int) -> Rate:
    """Times `call`, which does `work` units and returns the arrays to wait for."""

    def seconds(calls: int) -> float:
        began = time.perf_counter()
        for _ in range(calls):
            result = call()
        jax.block_until_ready(result)
        return time.perf_counter() - began

    first = seconds(1)
    calls = max(1, round(_REPEAT_S / seconds(1)))
    rates = [work * calls / seconds(calls) for _ in range(repeats)]
    return Rate(statistics.median(rates), min(rates), max(rates), first)


def peak_memory_mb() -> dict[str, float | None]:
    device = (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
    return {"host": peak_memory() / 2**20, "device": None if device is None else device / 2**20}
