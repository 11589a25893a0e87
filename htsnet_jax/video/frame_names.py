"""Orders the pictures in a folder by the numbers in their names."""

import re
import string
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from htsnet_jax.messages import UserError

_NUMBER = re.compile(r"[0-9]+")
_MAX_RATE = 120
_TIME_DIGITS = 6
_DAY_S = 24 * 3600


def numbered_frames(paths: Sequence[Path]) -> dict[int, Path]:
    """The pictures by position from 0. A position is left out if its number is missing.

    The last number in a name counts the frames, in any constant step. It may restart each second,
    if the numbers before it give the time.
    """
    numbers = [_NUMBER.findall(path.stem) for path in paths]
    for path, own in zip(paths, numbers, strict=True):
        if not own:
            raise UserError(f"{path} has no frame number in its name. Move it out or number it.")
    seconds = _seconds(["".join(own[:-1]) for own in numbers])
    last = [int(own[-1]) for own in numbers]
    if not _restarts_each_second(paths, seconds, last):
        seconds = [0] * len(last)
    if len(set(zip(seconds, last, strict=True))) < len(paths):
        if 1 < len(videos := {path.stem.rstrip(string.digits) for path in paths}) < len(paths):
            raise UserError(
                f"{paths[0].parent} holds the frames of {len(videos)} videos, such as "
                f"{min(videos)}* and {max(videos)}*. Give each video a folder of its own."
            )
        twice = Counter(last).most_common(1)[0][0]
        first, twin, *_ = (path for path, n in zip(paths, last, strict=True) if n == twice)
        raise UserError(
            f"{first} and {twin.name} have the same frame number. If they are from different "
            "videos, give each video a folder of its own."
        )
    order = sorted(range(len(paths)), key=lambda i: (seconds[i], last[i]))
    steps = np.diff(np.array([last[i] for i in order], object)).astype(float)
    usual = np.quantile(steps[steps > 0], 0.5, method="lower") if (steps > 0).any() else 1
    if (steps <= 0).any():
        skipped = (np.diff([seconds[i] for i in order]) - 1) * max(Counter(seconds).values())
        late = (np.array([last[i] for i in order[1:]]) - min(last)) // usual
        steps = np.where(skipped < 0, steps, usual * (1 + skipped + late))
    steps = np.rint(steps / usual).clip(1)
    positions = np.append(0, np.cumsum(steps))
    return {int(position): paths[i] for position, i in zip(positions, order, strict=True)}


def _seconds(stamps: list[str]) -> list[int]:
    """Digits that end in HHMMSS, or are a Unix time, as counts of seconds. Otherwise all are -1."""
    if all(re.fullmatch(r"1[0-9]{9}", stamp) for stamp in stamps):
        return list(map(int, stamps))
    if not all(re.search(r"[0-9]{2}[0-5][0-9]([0-5][0-9]|60)$", stamp) for stamp in stamps):
        return [-1] * len(stamps)
    days = {day: i for i, day in enumerate(sorted({stamp[:-_TIME_DIGITS] for stamp in stamps}))}
    clock = np.array([[int(s[-6:-4]), int(s[-4:-2]), int(s[-2:])] for s in stamps]) @ [3600, 60, 1]
    if len(days) == 1 and np.ptp(clock) > _DAY_S / 2:  # It crosses midnight.
        clock += _DAY_S * (clock < _DAY_S / 2)
    return (clock + [_DAY_S * days[stamp[:-_TIME_DIGITS]] for stamp in stamps]).tolist()


def _restarts_each_second(paths: Sequence[Path], seconds: list[int], last: list[int]) -> bool:
    """Milliseconds count as restarting too, though their numbers need not recur."""
    return (
        min(seconds) >= 0
        and len({_NUMBER.sub("", path.name) for path in paths}) == 1
        and len(set(zip(seconds, last, strict=True))) == len(paths)
        and max(Counter(seconds).values()) <= _MAX_RATE
        and (len(set(last)) < len(last) or max(last) < 1000)
    )
