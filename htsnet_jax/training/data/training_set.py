"""The training set: cached videos, the part of them that is held out, and indexes to draw from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import jax
import numpy as np
from jaxtyping import Bool

from htsnet_jax.config import Config
from htsnet_jax.datasets.pretrained import Backbone
from htsnet_jax.errors import UserError
from htsnet_jax.files import hash_json
from htsnet_jax.model import resnet
from htsnet_jax.ranges import true_ranges
from htsnet_jax.training import hosts
from htsnet_jax.training.data import blobs
from htsnet_jax.training.data.blobs import BlobIndex
from htsnet_jax.training.data.cache import CachedVideo, cache_features, cache_frames
from htsnet_jax.training.data.frame_buffer import FrameBuffer
from htsnet_jax.training.data.holdout import hold_out
from htsnet_jax.training.data.segment_index import SegmentIndex, index_segments
from htsnet_jax.video.camera import Signatures, distinct_signatures
from htsnet_jax.video.features import read_features
from htsnet_jax.video.input_spec import InputKind, InputSpec
from htsnet_jax.video.resample import FrameSampler, working_size
from htsnet_jax.video.segments import Segment, segments_of
from htsnet_jax.video.sources import Source, digest_of

_MIN_SIDE = 16

Flags = list[Bool[np.ndarray, " _samples"]]
"""A flag for each sample of each video."""


@dataclass(frozen=True)
class TrainingSet:
    spec: InputSpec
    buffer: FrameBuffer
    held_out: Flags
    blobs: BlobIndex | None
    """What synthetic anomalies are made from. None if the run makes none."""
    segments: SegmentIndex | None
    """What weak training draws from. None if no video is anomalous."""
    normal_seconds: float
    """The length of the normal footage that is trained on."""

    @property
    def videos(self) -> Sequence[CachedVideo]:
        return self.buffer.videos

    @property
    def anomalous_videos(self) -> list[CachedVideo]:
        return [video for video in self.videos if video.source.anomalous]

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(sorted({str(video.source.category) for video in self.anomalous_videos}))

    @property
    def held_out_segments(self) -> float:
        return sum(int(flags.sum()) for flags in self.held_out) / self.videos[0].stride

    def held_out_parts(self) -> Iterator[Iterator[Segment]]:
        """The segments of each unbroken piece of held-out footage."""
        for video, flags in zip(self.videos, self.held_out, strict=True):
            for start, stop in true_ranges(flags & video.valid):
                if stop - start >= video.span:
                    yield video.segments(start, stop)

    def backgrounds(self) -> Signatures | None:
        """How the scene looks. Only the CNN is tied to one scene."""
        if self.spec.kind is not InputKind.FRAMES:
            return None
        return distinct_signatures(b for video in self.videos for b in video.backgrounds())


def training_digest(sources: Sequence[Source], backbone: Backbone | None) -> str:
    """A hash of all that a run is trained on. It needs no decoding."""
    return hash_json([digest_of(sources), backbone and backbone.digest])


def prepare(
    sources: Sequence[Source], config: Config, backbone: Backbone | None = None
) -> TrainingSet:
    """Caches, splits and indexes the videos. Any fault in them is found here, before training."""
    kind, weak = InputKind.of(sources[0], config), any(source.anomalous for source in sources)
    synthetic = config.training.synthesis and kind is InputKind.FRAMES
    if not weak and not synthetic:
        raise UserError(
            "There is no positive example to learn from: every training video is normal, and "
            "synthetic anomalies need frames, no backbone and training.synthesis true. "
            "Add anomalous videos in class folders beside train/normal/."
        )
    if all(source.anomalous for source in sources):
        raise UserError("There is no normal training video. Add some.")

    spec = _frame_spec(kind, sources[0], config)
    if not hosts.alone():
        # If the hosts share a cache, each then finds the others' videos done.
        _cache(hosts.own_share(sources), config, spec, backbone)
    videos = _cache(sources, config, spec, backbone)
    if kind is not InputKind.FRAMES:
        crops, feature_dim = _common_shape(videos)
        spec = replace(spec, crops=crops, feature_dim=feature_dim)

    buffer, held_out = FrameBuffer(videos), _hold_out(videos, config)
    usable = [video.valid & ~flags for video, flags in zip(videos, held_out, strict=True)]
    normal = [flags & (not v.source.anomalous) for v, flags in zip(videos, usable, strict=True)]
    segments = sum(int(flags.sum()) for flags in normal) / videos[0].stride
    data = TrainingSet(
        spec, buffer, held_out, None, None, segments * config.footage.segment_period_s
    )
    if not any(data.held_out_parts()):
        raise UserError("The normal videos are too short or broken to set a threshold. Give more.")
    return replace(
        data,
        blobs=blobs.index_blobs(_blobs_in(buffer, normal)) if synthetic else None,
        segments=index_segments(buffer, usable) if weak else None,
    )


def _frame_spec(kind: InputKind, first: Source, config: Config) -> InputSpec:
    """The input as far as it is known before caching. The first video fixes the working size."""
    if kind is InputKind.FEATURES:
        return InputSpec(kind)
    if min(size := working_size(first, config.footage)) < _MIN_SIDE:
        raise UserError(
            f"The working frames are {size[1]}x{size[0]}, but each side needs {_MIN_SIDE} pixels. "
            "Widen footage.crop or raise footage.max_rows."
        )
    return InputSpec(kind, config.footage.frames, size)


def _cache(
    sources: Sequence[Source], config: Config, spec: InputSpec, backbone: Backbone | None
) -> list[CachedVideo]:
    if spec.kind is InputKind.FRAMES:
        return cache_frames(sources, config, spec.size)
    if spec.kind is InputKind.FEATURES:
        return cache_features(sources, config, "files", _rows_of_file)
    assert backbone
    weights, footage = jax.device_put(resnet.from_torch(backbone.tensors)), config.footage
    embed = partial(jax.jit(resnet.embed), weights)

    def extract(source: Source) -> Iterator[Segment]:
        for segment in segments_of(FrameSampler(source, footage, spec.size, colour=True), footage):
            row = None if segment.values is None else np.asarray(embed(segment.values[None]))[0]
            yield Segment(segment.time_s, row)

    return cache_features(sources, config, [backbone.digest, spec.size, repr(footage)], extract)


def _rows_of_file(source: Source) -> Iterator[Segment]:
    return (Segment(i, row) for i, row in enumerate(read_features(source)))


def _common_shape(videos: Sequence[CachedVideo]) -> tuple[int, int]:
    shapes = [video.shape for video in videos]
    usual = max(set(shapes), key=shapes.count)
    for video in videos:
        if video.shape != usual:
            raise UserError(
                f"{video.source.path} has {video.shape[0]} crops of width {video.shape[1]}, but "
                f"the others have {usual[0]} of width {usual[1]}. Extract them all in the same way."
            )
    return usual


def _hold_out(videos: Sequence[CachedVideo], config: Config) -> Flags:
    lengths = [0 if video.source.anomalous else len(video.valid) for video in videos]
    blocks = hold_out(lengths, config.alarm.holdout, videos[0].span, videos[0].stride)
    return [b if len(b) else np.zeros_like(v.valid) for v, b in zip(videos, blocks, strict=True)]


def _blobs_in(buffer: FrameBuffer, usable: Flags) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The blobs in footage that is long enough for a segment at twice the speed."""
    for video, flags, offset in zip(buffer.videos, usable, buffer.offsets, strict=False):
        samples = video.blobs[:, blobs.SAMPLE].astype(int)
        for start, stop in true_ranges(flags):
            if stop - start >= 2 * video.span - 1:
                inside = slice(*np.searchsorted(samples, [start, stop]))
                own = samples[inside]
                columns = np.broadcast_arrays(own, start, stop - 1, video.background[own])
                yield offset + np.stack(columns), video.blobs[inside]
