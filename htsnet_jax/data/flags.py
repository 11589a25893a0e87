"""Flags over time, such as sound ticks or anomalous frames, as ranges."""

import numpy as np
from jaxtyping import Bool, Int


def runs(flags: Bool[np.ndarray, " n"]) -> Int[np.ndarray, "runs 2"]:
    """The start and the stop (excluded) of each run of True."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)
