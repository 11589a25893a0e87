"""Groups sampled frames into segments, one at a time, so that memory stays flat."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from jaxtyping import Shaped

from htsnet_jax.config import Footage
from htsnet_jax.messages import UserError
from htsnet_jax.video.colour import Colour
from htsnet_jax.video.resample import SampledFrame


@dataclass(frozen=True)
class Segment:
    time_s: float
    """The time of its middle frame."""
    values: Shaped[np.ndarray, "frames ..."] | None
    """None if the segment is invalid, because it spans a gap or a broken frame."""
    shows_motion: bool = True
    """False if its motion is unknown. All its frames are then the middle one."""
    colour: Colour | None = None
    """That of its middle frame, for a model that sees colour."""


class Segmenter:
    """Takes samples one by one, and gives the segments that are then complete."""

    def __init__(self, footage: Footage) -> None:
        self._footage, self._count = footage, 0
        self._recent: deque[SampledFrame] = deque(maxlen=footage.frames)

    def extend(self, samples: Iterable[SampledFrame]) -> Iterator[Segment]:
        frames, stride = self._footage.frames, self._footage.stride
        for sample in samples:
            self._recent.append(sample)
            self._count += 1
            if self._count >= frames and (self._count - frames) % stride == 0:
                yield _segment(list(self._recent))

    def flush(self) -> Iterator[Segment]:
        """A video shorter than a segment gives one, with its ends repeated."""
        frames, count = self._footage.frames, self._count
        if 0 < count < frames:
            around = np.arange(frames) - frames // 2 + count // 2
            yield _segment([self._recent[i] for i in around.clip(0, count - 1)])


def segments_of(samples: Iterable[SampledFrame], footage: Footage) -> Iterator[Segment]:
    segmenter = Segmenter(footage)
    yield from segmenter.extend(samples)
    yield from segmenter.flush()


def _segment(samples: list[SampledFrame]) -> Segment:
    pixels = [sample.pixels for sample in samples if sample.pixels is not None]
    middle, valid = samples[len(samples) // 2], len(pixels) == len(samples)
    if valid and any(sample.jump for sample in samples[1:]):
        still = np.stack([pixels[len(pixels) // 2]] * len(pixels))
        return Segment(middle.time_s, still, shows_motion=False, colour=middle.colour)
    return Segment(middle.time_s, np.stack(pixels) if valid else None, colour=middle.colour)


def no_valid_segment(path: Path | str, footage: Footage) -> UserError:
    message = f"{path} has no segment free of gaps and broken frames."
    if not footage.interpolate:
        message += (
            f" With footage.interpolate false, it needs {1 / footage.gap_s:g} frames a second."
        )
    return UserError(message)


def stack_padded(values: list[np.ndarray], size: int) -> np.ndarray:
    """Stacks up to `size` arrays, and repeats the last, so that every batch has one shape."""
    return np.stack(values + values[-1:] * (size - len(values)))


def in_batches(values: Iterable[np.ndarray], size: int) -> Iterator[np.ndarray]:
    """Batches of `size`, of which the last is padded."""
    values = iter(values)
    while batch := list(islice(values, size)):
        yield stack_padded(batch, size)
