"""The training footage as arrays of fixed shape, whatever the videos' lengths."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Bool, Float, Int, Shaped

from htsnet_jax.data import movers
from htsnet_jax.data.flags import runs
from htsnet_jax.data.store import Stored
from htsnet_jax.errors import UserError


class Movers(NamedTuple):
    """Rows refer to the reel: all videos' stored frames, laid end to end."""

    row: Int[ArrayLike, "*n"]
    first: Int[ArrayLike, "*n"]
    """With `last`, the unbroken stretch of training footage that the mover is in."""
    last: Int[ArrayLike, "*n"]
    background: Int[ArrayLike, "*n"]
    centre: Float[ArrayLike, "*n 2"]
    radii: Float[ArrayLike, "*n 2"]


class Catalogue(NamedTuple):
    movers: Movers
    whole: Int[ArrayLike, " whole"]
    """The movers that stand alone, and so can be cut out."""


def first_rows(videos: Sequence[Stored]) -> Int[np.ndarray, " videos_and_end"]:
    return np.cumsum([0, *(video.rows for video in videos)])


def load_reel(videos: Sequence[Stored]) -> Shaped[np.ndarray, "rows height width"]:
    starts = first_rows(videos)
    reel = np.empty((starts[-1], *videos[0].size), videos[0].dtype)
    for video, start in zip(videos, starts, strict=False):
        with video.file.open("rb") as file:
            file.readinto(reel[start : start + video.rows].data)
    return reel


def catalogue(
    videos: Sequence[Stored], usable: Sequence[Bool[np.ndarray, " _ticks"]], frames: int
) -> Catalogue:
    """The movers in stretches that are long enough for a segment at twice the speed."""
    rows, tables = [], []
    for video, flags, offset in zip(videos, usable, first_rows(videos), strict=False):
        ticks = video.movers[:, movers.TICK].astype(int)
        for start, stop in runs(flags):
            inside = slice(*np.searchsorted(ticks, [start, stop]))
            if stop - start >= 2 * frames - 1 and len(tick := ticks[inside]):
                columns = np.broadcast_arrays(tick, start, stop - 1, video.background[tick])
                rows.append(offset + np.stack(columns))
                tables.append(video.movers[inside])
    if not rows:
        raise UserError(
            "Nothing moves in the normal training footage, or it is too short, so no anomaly can "
            "be made from it. Give at least ten seconds of the scene's usual activity."
        )
    row, first, last, background = np.concatenate(rows, axis=1).astype(np.int32)
    table = np.concatenate(tables)
    centre, radii = (
        table[:, [movers.Y, movers.X]],
        table[:, [movers.HALF_HEIGHT, movers.HALF_WIDTH]],
    )
    whole = np.flatnonzero(table[:, movers.WHOLE])
    # Where nearly everything is large or crowded, parts of blobs have to serve.
    whole = whole if len(whole) > len(table) / 10 else np.arange(len(table))
    return Catalogue(Movers(row, first, last, background, centre, radii), whole.astype(np.int32))
