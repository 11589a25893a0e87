"""Finds the moving blobs in footage, and indexes them, so that training can crop around them."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Bool, Float, Float32, Int, UInt8
from scipy import ndimage

from htsnet_jax.config import CELL, Config
from htsnet_jax.errors import UserError
from htsnet_jax.model.motion.flow import gradient_products, lucas_kanade
from htsnet_jax.training.data.directions import one_way_cells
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
                found.append(
                    (sample, *centre, height / 2 + _MARGIN, width / 2 + _MARGIN, 1, *velocity)
                )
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


def index_blobs(
    parts: Iterable[tuple[Int[np.ndarray, "4 n"], np.ndarray]], size: Size, config: Config
) -> BlobIndex:
    """Joins tables of blobs, each with the first four columns of `Blobs`."""
    if not (found := [part for part in parts if len(part[1])]):
        raise UserError(
            f"Nothing moves in the normal training footage that covers {_MIN_AREA} working pixels, "
            "or the footage is too short, so no anomaly can be made from it. Give at least ten "
            "seconds of the scene's usual activity."
        )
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
