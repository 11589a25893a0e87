"""The training videos as numbered segments, for learning from video-level labels."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int

from htsnet_jax.data.flags import runs
from htsnet_jax.data.store import Stored
from htsnet_jax.errors import UserError
from htsnet_jax.training.reel import first_rows


class Clips(NamedTuple):
    """A clip is an unbroken stretch of a video. Its segments have consecutive numbers."""

    row: Int[ArrayLike, " segments"]
    """Where each segment starts in the reel."""
    video: Int[ArrayLike, " segments"]
    start: Int[ArrayLike, " clips"]
    length: Int[ArrayLike, " clips"]
    normal: Int[ArrayLike, " normal_clips"]
    anomalous: Int[ArrayLike, " anomalous_clips"]


def find_clips(videos: Sequence[Stored], usable: Sequence[Bool[np.ndarray, " _ticks"]]) -> Clips:
    rows, owners = [], []
    offsets = first_rows(videos)
    for i, (video, flags) in enumerate(zip(videos, usable, strict=True)):
        for start, stop in runs(flags):
            if stop - start >= video.span:
                rows.append(offsets[i] + np.arange(start, stop - video.span + 1, video.stride))
                owners.append(i)
        if video.source.anomalous and owners[-1:] != [i]:
            raise UserError(f"{video.source.path} is shorter than a segment. Remove it.")
    anomalous = np.array([videos[i].source.anomalous for i in owners])
    if anomalous.all():
        raise UserError("No normal footage is left once some is held out. Give more of it.")
    length = np.array([len(part) for part in rows])
    columns = np.concatenate(rows), np.repeat(owners, length), np.cumsum(length) - length, length
    kinds = np.flatnonzero(~anomalous), np.flatnonzero(anomalous)
    return Clips(*(column.astype(np.int32) for column in (*columns, *kinds)))


def draw_clips(key: Array, clips: Clips, count: int) -> tuple[Int[Array, " n"], Int[Array, " n"]]:
    """The starts and lengths of `count` clips: normal and anomalous in turn."""
    keys = jax.random.split(key)
    normal = jax.random.choice(keys[0], jnp.asarray(clips.normal), (count,))
    anomalous = jax.random.choice(keys[1], jnp.asarray(clips.anomalous), (count,))
    chosen = jnp.where(jnp.arange(count) % 2, anomalous, normal)
    return jnp.asarray(clips.start)[chosen], jnp.asarray(clips.length)[chosen]
