"""Finds what moves in a stretch of footage, so that training can centre its crops there."""

import numpy as np
from jaxtyping import Float32, UInt8
from scipy import ndimage

TICK, Y, X, HALF_HEIGHT, HALF_WIDTH, WHOLE = range(6)
"""Columns of a table of movers. WHOLE is 0 for a point in a blob too large to be cut out."""

CHANGE = 14
"""Grey levels by which a pixel must change to count, well above codec noise."""
_MIN_AREA = 24
_MIN_CONTRAST = 30
_AREA_PER_POINT = 250
_MAX_HEIGHT, _MAX_WIDTH = 36, 24
_MARGIN = 2


def find_movers(
    frames: UInt8[np.ndarray, "ticks rows columns"], background: UInt8[np.ndarray, "rows columns"]
) -> Float32[np.ndarray, "movers 6"]:
    """Blobs that differ from the background and from the neighbouring ticks."""
    signed = frames.astype(np.float32)
    # Blurring before the absolute value cancels fluttering leaves, but not a solid body.
    contrast = np.abs(ndimage.gaussian_filter(signed - background, (0, 1.2, 1.2), truncate=2.5))
    restless = ndimage.maximum_filter(np.median(contrast[::3], axis=0), 5)
    foreground = contrast > CHANGE + 3 * restless
    changed = np.abs(np.diff(signed, axis=0)) > CHANGE
    rng = np.random.default_rng(0)
    movers = []
    for tick in range(1, len(frames) - 1):
        blobs, _ = ndimage.label(foreground[tick])
        for number, box in enumerate(ndimage.find_objects(blobs), start=1):
            blob = blobs[box] == number
            area = np.count_nonzero(blob)
            if area < _MIN_AREA or contrast[tick][box][blob].max() < _MIN_CONTRAST:
                continue
            ys, xs = np.nonzero(blob & (changed[tick - 1][box] | changed[tick][box]))
            if len(ys) < max(6, area / 8):
                continue
            height, width = blob.shape
            top, left = box[0].start, box[1].start
            if height <= _MAX_HEIGHT and width <= _MAX_WIDTH:
                centre = top + height / 2, left + width / 2
                movers.append((tick, *centre, height / 2 + _MARGIN, width / 2 + _MARGIN, 1))
                continue
            radii = min(height, _MAX_HEIGHT) / 2, min(width, _MAX_WIDTH) / 2
            for i in rng.integers(len(ys), size=1 + area // _AREA_PER_POINT):
                movers.append((tick, top + ys[i], left + xs[i], *radii, 0))
    return np.array(movers, np.float32).reshape(-1, 6)
