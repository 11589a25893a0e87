"""Finds the moving blobs in footage, to crop around, and the places where traffic is one-way."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Bool, Float, Float32, Int, UInt8
from scipy import ndimage

from htsnet_jax.config import CELL, Config
from htsnet_jax.model.motion.flow import gradient_products, lucas_kanade
from htsnet_jax.video.working_frames import Size

SAMPLE, Y, X, HALF_HEIGHT, HALF_WIDTH, WHOLE, DOWN, RIGHT = range(BLOB_COLUMNS := 8)
"""Columns of a table of blobs. WHOLE is 0 for a point in a blob too large to be cut out, and DOWN
and RIGHT are the velocity in pixels a sample."""

MIN_CHANGE = 14
"""Grey levels by which a pixel must change to count as moving, well above codec noise."""
_BLUR = 1.2
_FLICKER_FACTOR = 3
"""The threshold rises by this many times a pixel's usual difference from the background."""
_MIN_AREA = 24
_MIN_CONTRAST = 30
_MIN_MOVING_PIXELS, _MIN_MOVING_SHARE = 6, 1 / 8
_AREA_PER_POINT = 250
_MAX_HEIGHT, _MAX_WIDTH = 36, 24
"""A larger blob does not fit a training crop."""
_MARGIN = 2
_DAMPING = 1.0
_MIN_WHOLE_SHARE = 0.1
"""If fewer blobs than this are whole, parts of large blobs are cut out as well."""
_PERIOD_S = 10
"""Blobs within one such period are mostly the same objects, so periods count as the evidence."""
_SMALLEST_REGION = 16
_MIN_SPEED = 0.4
"""In pixels a sample. A slower blob has no reliable direction."""
_OPPOSITE = -0.3
"""A direction whose cosine with the main one is below this goes against it."""
_MAX_OPPOSED = 0.03
"""The share of blobs that may go against the main direction, since velocities are estimates."""


class Blobs(NamedTuple):
    """Frame numbers refer to the frame buffer."""

    frame: Int[ArrayLike, "*n"]
    first: Int[ArrayLike, "*n"]
    """The first and last frames of the unbroken training footage around the blob."""
    last: Int[ArrayLike, "*n"]
    background: Int[ArrayLike, "*n"]
    centre: Float[ArrayLike, "*n 2"]
    radii: Float[ArrayLike, "*n 2"]


class BlobIndex(NamedTuple):
    blobs: Blobs
    whole: Int[ArrayLike, " whole"]
    """The blobs that can be cut out and pasted."""
    one_way: Bool[ArrayLike, "rows columns"]
    """The cells through which everything moves in one direction."""


def find_blobs(
    frames: UInt8[np.ndarray, "samples height width"], background: UInt8[np.ndarray, "height width"]
) -> Float32[np.ndarray, "blobs 8"]:
    """The regions that differ from the background and from the neighbouring frames."""
    signed = frames.astype(np.float32)
    # Blurring before the absolute value cancels fluttering leaves, but not a solid body.
    smooth = ndimage.gaussian_filter(signed - background, (0, _BLUR, _BLUR), truncate=2.5)
    contrast = np.abs(smooth)
    flicker = ndimage.maximum_filter(np.median(contrast[::3], axis=0), 5)
    foreground = contrast > MIN_CHANGE + _FLICKER_FACTOR * flicker
    changed = np.abs(np.diff(signed, axis=0)) > MIN_CHANGE
    rng = np.random.default_rng(0)
    found = []
    for sample in range(1, len(frames) - 1):
        regions, _ = ndimage.label(foreground[sample])
        for number, box in enumerate(ndimage.find_objects(regions), start=1):
            blob = regions[box] == number
            area = np.count_nonzero(blob)
            if area < _MIN_AREA or contrast[sample][box][blob].max() < _MIN_CONTRAST:
                continue
            ys, xs = np.nonzero(blob & (changed[sample - 1][box] | changed[sample][box]))
            if len(ys) < max(_MIN_MOVING_PIXELS, area * _MIN_MOVING_SHARE):
                continue
            height, width = blob.shape
            top, left = box[0].start, box[1].start
            velocity = _velocity(smooth[(slice(sample - 1, sample + 2), *box)])
            if height <= _MAX_HEIGHT and width <= _MAX_WIDTH:
                centre = top + height / 2, left + width / 2
                radii = height / 2 + _MARGIN, width / 2 + _MARGIN
                found.append((sample, *centre, *radii, 1, *velocity))
                continue
            radii = min(height, _MAX_HEIGHT) / 2, min(width, _MAX_WIDTH) / 2
            for i in rng.integers(len(ys), size=1 + area // _AREA_PER_POINT):
                found.append((sample, top + ys[i], left + xs[i], *radii, 0, *velocity))
    return np.array(found, np.float32).reshape(-1, BLOB_COLUMNS)


def _velocity(frames: Float32[np.ndarray, "3 height width"]) -> tuple[float, float]:
    if min(frames.shape[1:]) < 2:
        return 0.0, 0.0
    dy, dx = np.gradient(frames.mean(axis=0))
    products = gradient_products(dy, dx, (frames[2] - frames[0]) / 2)
    return lucas_kanade(*(float(p.sum()) for p in products), damping=dy.size * _DAMPING)


def empty_places(
    count: int, size: Size, rng: np.random.Generator
) -> Float32[np.ndarray, "count 8"]:
    """A table of person-sized regions at random places, to stand in for blobs."""
    table = np.zeros((count, BLOB_COLUMNS), np.float32)
    table[:, [Y, X]] = rng.uniform(0, size, (count, 2))
    table[:, HALF_HEIGHT] = rng.uniform(_MAX_HEIGHT / 6, _MAX_HEIGHT / 2, count)
    table[:, HALF_WIDTH] = table[:, HALF_HEIGHT] / 2
    table[:, WHOLE] = 1
    return table


def index_blobs(
    found: Sequence[tuple[Int[np.ndarray, "4 n"], np.ndarray]], size: Size, config: Config
) -> BlobIndex:
    """Joins tables of blobs, each with the first four columns of `Blobs`."""
    frames = np.concatenate([numbers for numbers, _ in found], axis=1).astype(np.int32)
    table = np.concatenate([table for _, table in found])
    whole = np.flatnonzero(table[:, WHOLE])
    whole = whole if len(whole) > len(table) * _MIN_WHOLE_SHARE else np.arange(len(table))
    blobs = Blobs._make([*frames, table[:, [Y, X]], table[:, [HALF_HEIGHT, HALF_WIDTH]]])
    one_way = np.zeros((size[0] // CELL, size[1] // CELL), bool)
    if periods := config.training.one_way:
        times = frames[0] * config.footage.gap_s
        one_way = one_way_cells(table[:, [Y, X]], table[:, [DOWN, RIGHT]], times, size, periods)
    return BlobIndex(blobs, whole.astype(np.int32), one_way)


def one_way_cells(
    centres: Float[np.ndarray, "n 2"],
    velocities: Float[np.ndarray, "n 2"],
    times: Float[np.ndarray, " n"],
    size: Size,
    min_periods: int,
) -> Bool[np.ndarray, "rows columns"]:
    """Tests squares of every size from 16 pixels up. A small one may have too little traffic."""
    speeds = np.hypot(*velocities.T)
    moving = speeds > _MIN_SPEED
    centres, periods = centres[moving], times[moving] // _PERIOD_S
    directions = velocities[moving] / speeds[moving, None]
    one_way, side = np.zeros((size[0] // CELL, size[1] // CELL), bool), _SMALLEST_REGION
    while side < 2 * max(size):
        squares, owner = np.unique(centres // side, axis=0, return_inverse=True)
        for i, square in enumerate(squares.astype(int) * (side // CELL)):
            inside = owner.ravel() == i
            main = directions[inside].sum(axis=0)
            opposed = directions[inside] @ main <= _OPPOSITE * np.hypot(*main)
            if opposed.mean() <= _MAX_OPPOSED and len(np.unique(periods[inside])) >= min_periods:
                one_way[tuple(slice(start, start + side // CELL) for start in square)] = True
        side *= 2
    return one_way
