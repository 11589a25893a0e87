"""Reads a folder of numbered pictures as a video."""

import math
from collections.abc import Iterator
from pathlib import Path

import imageio.v3 as iio
import numpy as np
from PIL import Image

from htsnet_jax.messages import UserError
from htsnet_jax.video.decode.frame import Frame, ImagePicture, refuse_huge
from htsnet_jax.video.frame_names import numbered_frames
from htsnet_jax.video.sources import Source

_MAX_MISSING = 0.05
_RANGE_SAMPLE = 16
"""The range of 16-bit and float pictures is found from this many, spread over the folder."""
_WHITES = (255, 1023, 4095, 16383, 65535)
_MAX_UNIT_VALUE = 2.0
"""Floats up to this are taken to run from 0 to 1, with some overshoot."""


def folder_length(source: Source) -> int:
    return max(_files(source)) + 1


def folder_seconds(source: Source) -> float:
    return folder_length(source) / _rate(source)


def folder_frames(source: Source, start_s: float = 0.0) -> Iterator[Frame]:
    rate, files = _rate(source), _files(source)
    total, white = max(files) + 1, None
    for position in range(int(start_s * rate), total):
        place = position / rate, position / total
        if position not in files:
            yield Frame(*place, None, "missing")
        elif (pixels := _read(files[position])) is None:
            yield Frame(*place, None, f"broken ({files[position].name})")
        else:
            if pixels.dtype != np.uint8:
                white = white or _white(list(files.values()))
                pixels = np.rint(np.nan_to_num(pixels / (white / 255)).clip(0, 255)).astype("u1")
            yield Frame(*place, ImagePicture(Image.fromarray(pixels)))


def _files(source: Source) -> dict[int, Path]:
    files = numbered_frames(source.pictures())
    if (total := max(files) + 1) - len(files) > _MAX_MISSING * total:
        after = next(path for position, path in files.items() if position + 1 not in files)
        raise UserError(
            f"{source.path}: going by their numbers, {total - len(files)} of {total} frames are "
            f"missing, first after {after.name}. At most {_MAX_MISSING:.0%} may be. Export it "
            "again as a video file, or give each unbroken part a folder of its own."
        )
    return files


def _rate(source: Source) -> float:
    if source.fps is None:
        raise UserError(f"{source.path} is a folder of frames, so give its frame rate with --fps.")
    return source.fps


def _white(files: list[Path]) -> float:
    """The value of white. A 16-bit file does not say that it holds only 10 or 12 bits."""
    some = files[:: math.ceil(len(files) / _RANGE_SAMPLE)]
    sample = [x for x in map(_read, some) if x is not None]
    top = max((float(np.nan_to_num(x, posinf=0).max()) for x in sample), default=0.0)
    if top <= _MAX_UNIT_VALUE and any(x.dtype.kind == "f" for x in sample):
        return 1.0
    # Floats from 0 to 255 may overshoot a little too.
    return next((white for white in _WHITES if top <= 1.1 * white), top)


def _read(path: Path) -> np.ndarray | None:
    try:
        with Image.open(path) as header:
            refuse_huge(path, header.height, header.width)
            mode = None if header.mode.startswith(("L", "I", "F")) else "RGB"
        return iio.imread(path, plugin="pillow", index=0, mode=mode, rotate=True)
    except Image.DecompressionBombError:
        raise UserError(f"{path} is larger than 8K. Scale it down.") from None
    except (OSError, ValueError, SyntaxError):
        return None
