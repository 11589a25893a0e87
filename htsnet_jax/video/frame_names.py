"""Orders the pictures in a folder by the numbers in their names."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from htsnet_jax.errors import UserError

_NUMBER = re.compile(r"[0-9]+")
_MAX_RATE = 120
_MIN_TIME_DIGITS = 6


def numbered_frames(paths: Sequence[Path]) -> dict[int, Path]:
    """The pictures by position from 0. A position is left out if its number is missing.

    The last number in a name counts the frames, in any constant step. It may restart each second,
    if the numbers before it give the time.
    """
    numbers = [_NUMBER.findall(path.stem) for path in paths]
    for path, own in zip(paths, numbers, strict=True):
        if not own:
            raise UserError(f"{path} has no frame number in its name. Move it out or number it.")
    seconds = [_second("".join(own[:-1])) for own in numbers]
    last = [int(own[-1]) for own in numbers]
    if len(set(last)) == len(last) and not _restarts_each_second(paths, seconds, last):
        seconds = [0] * len(last)
    elif not _restarts_each_second(paths, seconds, last):
        twice = Counter(last).most_common(1)[0][0]
        first, twin, *_ = (path for path, n in zip(paths, last, strict=True) if n == twice)
        raise UserError(
            f"{first} and {twin.name} have the same frame number. If they are from different "
            "videos, give each video a folder of its own."
        )
    order = sorted(range(len(paths)), key=lambda i: (seconds[i], last[i]))
    if (np.diff([last[i] for i in order]) <= 0).any():
        skipped = (np.diff([seconds[i] for i in order]) - 1).clip(0)
        steps = 1 + skipped * max(Counter(seconds).values())
    else:
        steps = np.diff(np.array([last[i] for i in order], object)).astype(float)
        usual = np.quantile(steps, 0.5, method="lower") if len(steps) else 1
        steps = np.rint(steps / usual).clip(1)
    positions = np.append(0, np.cumsum(steps))
    return {int(position): paths[i] for position, i in zip(positions, order, strict=True)}


def _second(digits: str) -> int:
    """The digits as a count of seconds, or -1. They end in HHMMSS, or are a Unix time."""
    if len(digits) < _MIN_TIME_DIGITS:
        return -1
    if len(digits) == 10 and digits[0] in "12":
        return int(digits)
    day, (hours, minutes, seconds) = digits[-8:-6], map(int, re.findall("..", digits[-6:]))
    return ((int(day or 0) * 24 + hours) * 60 + minutes) * 60 + seconds


def _restarts_each_second(paths: Sequence[Path], seconds: list[int], last: list[int]) -> bool:
    """Milliseconds count as restarting too, though their numbers need not recur."""
    return (
        min(seconds) >= 0
        and len({_NUMBER.sub("", path.name) for path in paths}) == 1
        and len(set(zip(seconds, last, strict=True))) == len(paths)
        and max(Counter(seconds).values()) <= _MAX_RATE
        and (len(set(last)) < len(last) or max(last) < 1000)
    )
