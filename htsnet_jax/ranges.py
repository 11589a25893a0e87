"""Finds the ranges in a sequence of flags, such as valid frames or anomalous frames."""

import numpy as np
from jaxtyping import Bool, Int


def true_ranges(flags: Bool[np.ndarray, " n"]) -> Int[np.ndarray, "ranges 2"]:
    """The start and the stop (excluded) of each range of consecutive True values."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)
