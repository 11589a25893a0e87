"""The training videos, stored, indexed and split by time into what trains and what is held out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import jax
import numpy as np
from jaxtyping import Bool

from htsnet_jax import hosts
from htsnet_jax.config import Config
from htsnet_jax.data.features import read_features
from htsnet_jax.data.flags import runs
from htsnet_jax.data.holdout import hold_out
from htsnet_jax.data.pretrained import read_weights
from htsnet_jax.data.segments import Segment, segments_of
from htsnet_jax.data.sources import Source
from htsnet_jax.data.store import Stored, store_rows, store_videos
from htsnet_jax.data.ticks import Size, TickReader, working_size
from htsnet_jax.errors import UserError
from htsnet_jax.files import hash_files
from htsnet_jax.model import resnet
from htsnet_jax.training.clips import Clips, find_clips
from htsnet_jax.training.kinds import deck
from htsnet_jax.training.reel import Catalogue, catalogue

_MIN_SIDE = 16


@dataclass(frozen=True)
class Material:
    videos: list[Stored]
    held: list[Bool[np.ndarray, " _ticks"]]
    catalogue: Catalogue | None
    """For making anomalies, if the recipe does."""
    clips: Clips | None
    """For learning from video-level labels, if there are anomalous videos."""
    size: Size | None
    """The working size of frames; None for feature files."""
    width: int | None
    """Of the features from files or a backbone; None for the scene CNN."""
    seconds: float

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(sorted({str(v.source.category) for v in self.videos if v.source.anomalous}))


def prepare(sources: Sequence[Source], config: Config, backbone: Path | None = None) -> Material:
    """Whatever can be wrong with the videos is found here, before a run folder is made."""
    features, weak = sources[0].is_features, any(source.anomalous for source in sources)
    makes_anomalies = config.training.synthesis and not (features or backbone)
    if not weak and not makes_anomalies:
        raise UserError(
            "This recipe has no positive example: every training video is normal, and anomalies "
            "are only made from frames, by the scene CNN, with training.synthesis on. "
            "Add anomalous videos in class folders beside train/normal/."
        )
    if all(source.anomalous for source in sources):
        raise UserError("There is no normal training video. Add some.")
    if makes_anomalies:
        deck(config.training.mix)

    size = None if features else working_size(sources[0], config.footage)
    if size and min(size) < _MIN_SIDE:
        raise UserError(
            f"The working frames are {size[1]}x{size[0]}, and a side must have {_MIN_SIDE} pixels. "
            "Widen footage.crop or raise footage.max_rows."
        )

    def store(part: Sequence[Source]) -> list[Stored]:
        if size is None:
            return store_rows(part, config, "files", _file_rows)
        if backbone:
            return _store_embedded(part, config, size, backbone)
        return store_videos(part, config, size)

    if not hosts.alone():
        # In a cache that they share, each host then finds the others' videos done.
        store(hosts.own_share(sources))
    videos = store(sources)
    _require_one_shape(videos)

    span, stride = videos[0].span, videos[0].stride
    lengths = [0 if video.source.anomalous else len(video.sound) for video in videos]
    blocks = hold_out(lengths, config.alarm.holdout, span, stride)
    held = [b if len(b) else np.zeros_like(v.sound) for v, b in zip(videos, blocks, strict=True)]
    if not any(
        (runs(v.sound & h) @ [-1, 1] >= span).any() for v, h in zip(videos, held, strict=True)
    ):
        raise UserError("The normal videos are too short or broken to set a threshold. Give more.")
    usable = [video.sound & ~flags for video, flags in zip(videos, held, strict=True)]
    normal = [flags & (not v.source.anomalous) for v, flags in zip(videos, usable, strict=True)]
    segments = sum(int(flags.sum()) for flags in normal) / stride
    return Material(
        videos,
        held,
        catalogue(videos, normal, span) if makes_anomalies else None,
        find_clips(videos, usable) if weak else None,
        size,
        videos[0].size[1] if features or backbone else None,
        segments * config.footage.stride * config.footage.gap_s,
    )


def _file_rows(source: Source) -> Iterator[Segment]:
    return (Segment(i, row) for i, row in enumerate(read_features(source)))


def _require_one_shape(videos: Sequence[Stored]) -> None:
    shapes = [video.size for video in videos]
    usual = max(set(shapes), key=shapes.count)
    for video in videos:
        if video.size != usual:
            raise UserError(
                f"{video.source.path} has {video.size[0]} crops of width {video.size[1]}, but the "
                f"others have {usual[0]} of width {usual[1]}. Extract them all alike."
            )


def _store_embedded(
    sources: Sequence[Source], config: Config, size: Size, weights: Path
) -> list[Stored]:
    embed = partial(jax.jit(resnet.embed), jax.device_put(resnet.from_torch(read_weights(weights))))

    def rows(source: Source) -> Iterator[Segment]:
        footage = config.footage
        for segment in segments_of(TickReader(source, footage, size, colour=True), footage):
            row = None if segment.values is None else np.asarray(embed(segment.values[None]))[0]
            yield Segment(segment.time_s, row)

    return store_rows(sources, config, [hash_files([weights]), size, repr(config.footage)], rows)
