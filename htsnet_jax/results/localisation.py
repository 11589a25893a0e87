"""Measures where in the frame the heat maps put an anomaly, against pixel masks.

A pixel's score is that of its cell, and a pixel outside every cell is never detected. All areas
are counted in the mask's own pixels. docs/usage.md defines the two metrics.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np
from jaxtyping import Bool, Float, Int, UInt8
from scipy import ndimage, sparse

from htsnet_jax.config import CELL, Box
from htsnet_jax.datasets.labels.truth import Truth
from htsnet_jax.messages import UserError, log
from htsnet_jax.results.metrics import pooled_auc
from htsnet_jax.scoring.frames import FrameScores
from htsnet_jax.video.working_frames import Size

NOT_LOCATED: dict[str, float | None] = {"auc_pixel": None, "rbdc": None, "masked_videos": 0}

_COVERED = 0.4
_MIN_OVERLAP = 0.1
_MAX_STRETCH, _MIN_AGREEMENT = 1.4, 0.5
_IN_FRAME = np.pad(ndimage.generate_binary_structure(2, 1)[None], [(1, 1), (0, 0), (0, 0)])
"""Cells of one frame join along their sides."""

Levels = UInt8[np.ndarray, "frames rows columns"]


@dataclass(frozen=True)
class Located:
    """One video's scores and true regions."""

    levels: Levels
    """Each cell's score, from 0 to 255."""
    cell_areas: Int[np.ndarray, "rows columns"]
    cell_shape: tuple[float, float]
    """A cell's height and width, in the masks' pixels."""
    overlaps: sparse.coo_array
    """The pixels of each true region (rows) in each of the flattened `levels` (columns)."""
    region_areas: Int[np.ndarray, " regions"]
    anomalous: Bool[np.ndarray, " frames"]
    deciding: Int[np.ndarray, " frames"]
    """The highest threshold at which the pixel-level criterion counts the frame as detected."""


def _covered_box(crop: Box, size: Size) -> Box:
    """The part of the frame that a heat map covers. Pixels that fill no cell are left out."""
    height, width = (side // CELL * CELL / side for side in size)
    left, top, right, bottom = crop
    return left, top, left + width * (right - left), top + height * (bottom - top)


def levels_of(video: FrameScores) -> Levels:
    """For each frame, its nearest segment's heat map times its own score."""
    assert video.heat_maps is not None and video.centres is not None
    numbers = np.interp(np.arange(len(video.scores)), video.centres, range(len(video.centres)))
    heat = video.heat_maps[np.rint(numbers).astype(int)]
    return np.rint(heat * video.scores.astype(np.float32)[:, None, None]).astype(np.uint8)


def locate(name: str, levels: Levels, masks: Iterable[np.ndarray], box: Box) -> Located:
    cells, areas = np.zeros((0, 0), int), np.zeros(0, int)
    per_frame, pairs, frames = levels[0].size, [], []
    sizes: list[int] = []
    for number, (level, mask) in enumerate(zip_longest(levels, masks)):
        if level is None or mask is None:
            raise UserError(f"{name} has {len(levels)} frames, but another number of masks.")
        if np.ndim(mask) != 2 or (number and mask.shape != cells.shape):
            raise UserError(f"The masks of {name} must all be (rows, columns), of one size.")
        if not number:
            cells = _cell_of_each_pixel(mask.shape, level.shape, box)
            areas = np.bincount(cells[cells >= 0], minlength=per_frame).reshape(level.shape)
        regions, count = ndimage.label(mask, np.ones((3, 3)))
        region, cell = regions[regions > 0] - 1, cells[regions > 0]
        keys, pixels = np.unique((region * per_frame + cell)[cell >= 0], return_counts=True)
        own, where = np.divmod(keys, per_frame)
        pairs.append([pixels, len(sizes) + own, number * per_frame + where])
        sizes += np.bincount(region).tolist()
        inside = np.sort(np.where(cell >= 0, level.ravel()[cell].astype(int), -1))[::-1]
        needed = int(np.ceil(_COVERED * len(inside) - 1e-9))
        frames.append((count > 0, inside[needed - 1] if count else level.max()))
    pixels, region, cell = np.concatenate(pairs, axis=1)
    overlaps = sparse.coo_array((pixels, (region, cell)), (len(sizes), levels.size))
    anomalous, deciding = map(np.array, zip(*frames, strict=True))
    extent = np.subtract(box[:1:-1], box[1::-1])
    height, width = extent * np.array(cells.shape) / levels.shape[1:]
    return Located(
        levels, areas, (height, width), overlaps, np.array(sizes, int), anomalous, deciding
    )


def _cell_of_each_pixel(
    size: tuple[int, ...], grid: tuple[int, ...], box: Box
) -> Int[np.ndarray, "height width"]:
    """The number of the cell that holds each pixel's centre, or -1."""
    rows, columns = (
        np.floor(((np.arange(side) + 0.5) / side - start) / (stop - start) * count).astype(int)
        for side, count, start, stop in zip(size, grid, box[1::-1], box[:1:-1], strict=True)
    )
    inside = ((rows >= 0) & (rows < grid[0]))[:, None] & (columns >= 0) & (columns < grid[1])
    return np.where(inside, rows[:, None] * grid[1] + columns, -1)


def measure_localisation(
    videos: Sequence[FrameScores], truths: Mapping[str, Truth], crop: Box, size: Size
) -> dict[str, float | None]:
    """Both metrics, over the videos that have masks and heat maps."""
    located = []
    try:
        for video in videos:
            if (masks := truths[video.video].masks) and video.heat_maps is not None:
                box = _covered_box(crop, size)
                located.append(locate(video.video, levels_of(video), masks(), box))
                labelled = truths[video.video].per_frame(video.video, video.times)
                _require_agreement(video.video, located[-1], labelled)
    except UserError as error:
        log.warning(f"{error} So auc_pixel and rbdc are not given.")
        return NOT_LOCATED
    return {"auc_pixel": pixel_auc(located), "rbdc": rbdc(located), "masked_videos": len(located)}


def _require_agreement(name: str, located: Located, labelled: Bool[np.ndarray, " frames"]) -> None:
    """Refuses masks that are transposed, or that mark other frames than the labels."""
    height, width = located.cell_shape
    if max(height / width, width / height) > _MAX_STRETCH:
        raise UserError(f"The masks of {name} have other proportions than the video.")
    both, either = (located.anomalous & labelled).sum(), (located.anomalous | labelled).sum()
    if both < _MIN_AGREEMENT * either or (located.anomalous.all() and not labelled.all()):
        raise UserError(f"The masks of {name} mark other frames than its labels do.")


def pixel_auc(videos: Sequence[Located]) -> float | None:
    """UCSD's criterion: an anomalous frame is found once 40% of its mask is detected."""
    return pooled_auc((video.anomalous, video.deciding) for video in videos)


def rbdc(videos: Sequence[Located]) -> float | None:
    """The mean share of true regions that are found, from 0 to 1 false regions a frame."""
    if not (regions := sum(len(video.region_areas) for video in videos)):
        return None
    frames, curve = sum(len(video.levels) for video in videos), [np.zeros(2)]
    present = np.unique(np.concatenate([np.unique(video.levels) for video in videos]))
    for threshold in present[present > 0][::-1].tolist():
        counts = np.sum([_count_regions(video, threshold) for video in videos], axis=0)
        curve.append(counts / (frames, regions))
    return _area(*np.transpose(curve))


def _count_regions(video: Located, threshold: int) -> tuple[int, int]:
    """The detected regions that match no true one, and the true ones that are matched."""
    active = np.flatnonzero(video.levels.max(axis=(1, 2)) >= threshold)
    if not len(active):
        return 0, 0
    detected = np.zeros(video.levels.shape, np.int32)
    detected[active], count = ndimage.label(video.levels[active] >= threshold, _IN_FRAME)
    frame, row, column = np.nonzero(detected)
    areas = np.bincount(detected[frame, row, column], video.cell_areas[row, column], count + 1)
    true, cell = video.overlaps.coords
    shared = sparse.coo_array(
        (video.overlaps.data, (true, detected.ravel()[cell])), (len(video.region_areas), count + 1)
    )
    shared.sum_duplicates()
    true, found = shared.coords
    union = video.region_areas[true] + areas[found] - shared.data
    matched = (found > 0) & (shared.data >= _MIN_OVERLAP * union - 1e-9)
    return count - len(np.unique(found[matched])), len(np.unique(true[matched]))


def _area(false: Float[np.ndarray, " n"], found: Float[np.ndarray, " n"]) -> float:
    """The area under the best rate that any threshold reaches within each number of false regions.

    Regions merge as the threshold falls, so the curve itself may run backwards.
    """
    order = np.argsort(false, kind="stable")
    widths = np.diff(false[order].clip(max=1), append=1)
    return float(widths @ np.maximum.accumulate(found[order]))
