"""The training set: cached videos, the part of them that is held out, and indexes to draw from."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from htsnet_jax.config import Config
from htsnet_jax.datasets.download import Backbone
from htsnet_jax.messages import UserError, collecting, raise_all
from htsnet_jax.model import resnet
from htsnet_jax.system import refuse_forked_process
from htsnet_jax.training import hosts
from htsnet_jax.training.data import blobs
from htsnet_jax.training.data.blobs import BlobIndex
from htsnet_jax.training.data.cache import (
    CachedVideo,
    CacheEntry,
    features_entry,
    open_entries,
    video_entry,
)
from htsnet_jax.training.data.frame_buffer import FrameBuffer
from htsnet_jax.training.data.long_footage import sampled_entries
from htsnet_jax.training.data.segment_index import SegmentIndex, index_segments
from htsnet_jax.training.data.selection import hold_out
from htsnet_jax.video.arrays import MIN_SIDE
from htsnet_jax.video.camera import Signatures, distinct_signatures, feature_scale
from htsnet_jax.video.clock import true_ranges
from htsnet_jax.video.decode import duration
from htsnet_jax.video.features import read_features
from htsnet_jax.video.input_spec import InputKind, InputSpec
from htsnet_jax.video.resample import FrameSampler
from htsnet_jax.video.segments import Segment, segments_of
from htsnet_jax.video.sources import Source
from htsnet_jax.video.working_frames import working_size

Flags = list[Bool[np.ndarray, " _samples"]]
"""A flag for each sample of each video."""

_MIN_BLOBS = 64


class Part(NamedTuple):
    """An unbroken range of a video's samples."""

    video: CachedVideo
    start: int
    stop: int
    clock: Float[np.ndarray, " samples"]
    """Of the whole video; see `TrainingSet.clocks`."""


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
    sample_period_s: float

    @property
    def videos(self) -> Sequence[CachedVideo]:
        return self.buffer.videos

    @property
    def anomalous_videos(self) -> list[CachedVideo]:
        return [video for video in self.videos if video.source.anomalous]

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(sorted({str(video.source.category) for video in self.anomalous_videos}))

    @cached_property
    def clocks(self) -> list[Float[np.ndarray, " _samples"]]:
        """Each sample's time in the normal footage, as if its videos followed each other."""
        clocks, elapsed = [], 0.0
        for video in self.videos:
            whole = video.sampled_from_s is None
            own = np.arange(len(video.valid)) * self.sample_period_s if whole else video.times
            clocks.append(elapsed + own)
            elapsed += 0 if video.source.anomalous else own.max()
        return clocks

    def hours(self, held_out: bool) -> float:
        """The length of the normal footage, or of its held-out part, before any sampling."""
        seconds = 0.0
        for video, flags in zip(self.videos, self.held_out, strict=True):
            if video.sampled_from_s is not None:
                seconds += video.sampled_from_s[1] if held_out else video.sampled_from_s.sum()
            elif not video.source.anomalous:
                counted = video.valid & flags if held_out else video.valid
                seconds += counted.sum() * self.sample_period_s
        return float(seconds / 3600)

    def normal_parts(self, held_out: bool) -> Iterator[Part]:
        """Each unbroken piece of normal footage that is held out, or that is trained on."""
        for video, flags, clock in zip(self.videos, self.held_out, self.clocks, strict=True):
            for start, stop in true_ranges((flags == held_out) & video.valid).tolist():
                if stop - start >= video.span and not video.source.anomalous:
                    yield Part(video, start, stop, clock)

    def backgrounds(self) -> Signatures | None:
        """How the scene looks, or how large the features are. A backbone takes any scene."""
        if self.spec.kind is InputKind.FEATURES:
            scales = [feature_scale(video.read(0, len(video.valid))) for video in self.videos]
            return np.array([[min(scales), max(scales)]], np.float32)
        if self.spec.kind is not InputKind.FRAMES:
            return None
        return distinct_signatures(b for video in self.videos for b in video.backgrounds())


def prepare(
    sources: Sequence[Source], config: Config, backbone: Backbone | None = None
) -> TrainingSet:
    """Caches, splits and indexes the videos. Any fault in them is found here, before training."""
    refuse_forked_process()
    kind, weak = InputKind.of(sources[0], config), any(source.anomalous for source in sources)
    synthetic = kind.uses_synthesis(config)
    if not weak and not synthetic:
        raise UserError(
            "There is no positive example to learn from: every training video is normal, and "
            "synthetic anomalies need frames, no backbone and training.synthesis true. "
            "Add anomalous videos in class folders beside train/normal/."
        )
    if all(source.anomalous for source in sources):
        raise UserError("There is no normal training video. Add some.")

    try:
        spec = _frame_spec(kind, sources[0], config)
        entries = _entries(sources, config, spec, backbone)
        if not hosts.alone():
            # If the hosts share a cache, each then finds the others' videos done.
            open_entries(hosts.own_share(entries), config.machine)
        videos = open_entries(entries, config.machine)
    except UserError as error:
        raise_all(str(error).splitlines() + _unreadable(sources))
    if kind is not InputKind.FRAMES:
        crops, feature_dim = _common_shape(videos)
        spec = replace(spec, crops=crops, feature_dim=feature_dim)

    buffer, held_out = FrameBuffer(videos), _hold_out(videos, config)
    usable = [video.valid & ~flags for video, flags in zip(videos, held_out, strict=True)]
    normal = [flags & (not v.source.anomalous) for v, flags in zip(videos, usable, strict=True)]
    period = config.footage.segment_period_s / videos[0].stride
    seconds = sum(int(flags.sum()) for flags in normal) * period
    data = TrainingSet(spec, buffer, held_out, None, None, seconds, period)
    if not any(data.normal_parts(held_out=True)):
        raise UserError(
            "The normal videos are too short, slow or broken to set a threshold. Give more. For "
            "under 2 frames a second, set --footage.gap_s to half the seconds between frames."
        )
    data = replace(data, segments=index_segments(buffer, usable) if weak else None)
    return with_blobs(data, config) if synthetic else data


def prepare_more(sources: Sequence[Source], config: Config, spec: InputSpec) -> TrainingSet:
    """Caches further normal footage for a trained run. None of it is held out."""
    videos = open_entries(_entries(sources, config, spec, None), config.machine)
    period, held_out = config.footage.gap_s, [np.zeros_like(video.valid) for video in videos]
    seconds = sum(int(video.valid.sum()) for video in videos) * period
    data = TrainingSet(spec, FrameBuffer(videos), held_out, None, None, seconds, period)
    if not any(data.normal_parts(held_out=False)):
        raise UserError("The videos are too short, slow, dark or broken to learn from.")
    return data


def with_blobs(data: TrainingSet, config: Config) -> TrainingSet:
    pairs = zip(data.videos, data.held_out, strict=True)
    normal = [video.valid & ~flags & (not video.source.anomalous) for video, flags in pairs]
    found = _blobs_in(data, normal, np.random.default_rng(config.seed))
    return replace(data, blobs=blobs.index_blobs(found, data.spec.size, config))


def _unreadable(sources: Sequence[Source]) -> list[str]:
    """What is wrong with each video, as far as that shows without decoding."""
    errors: list[str] = []
    for source in sources:
        with collecting(errors):
            if not source.is_features:
                duration(source)
    return errors


def _frame_spec(kind: InputKind, first: Source, config: Config) -> InputSpec:
    """The input as far as it is known before caching. The first video fixes the working size."""
    if kind is InputKind.FEATURES:
        return InputSpec(kind)
    if min(size := working_size(first, config.footage)) < MIN_SIDE:
        raise UserError(
            f"The working frames are {size[1]}x{size[0]}, but each side needs {MIN_SIDE} pixels. "
            "Widen footage.crop or raise footage.max_rows."
        )
    return InputSpec(kind, config.footage.frames, size, colour=kind.uses_patches(config))


def _entries(
    sources: Sequence[Source], config: Config, spec: InputSpec, backbone: Backbone | None
) -> list[CacheEntry]:
    if spec.kind is InputKind.FRAMES:
        normal = [source for source in sources if not source.anomalous]
        sampled = sampled_entries(normal, config, spec.size) or []
        # An anomalous video is always kept whole, since its anomaly could be anywhere.
        whole = [source for source in sources if source.anomalous or not sampled]
        return sampled + [video_entry(source, config, spec.size) for source in whole]
    if spec.kind is InputKind.FEATURES:
        return [features_entry(source, "rows", _rows_of_file) for source in sources]
    assert backbone
    weights, footage = jax.device_put(resnet.from_torch(backbone.tensors)), config.footage
    embed = partial(jax.jit(resnet.embed), weights)

    def extract(source: Source) -> Iterator[Segment]:
        for segment in segments_of(FrameSampler(source, footage, spec.size, rgb=True), footage):
            row = None if segment.values is None else np.asarray(embed(segment.values[None]))[0]
            yield Segment(segment.time_s, row)

    method = [backbone.digest, spec.size, repr(footage)]
    return [features_entry(source, method, extract) for source in sources]


def _rows_of_file(source: Source) -> Iterator[Segment]:
    return (Segment(i, row) for i, row in enumerate(read_features(source)))


def _common_shape(videos: Sequence[CachedVideo]) -> tuple[int, int]:
    shapes = [video.shape for video in videos]
    usual = max(set(shapes), key=shapes.count)
    raise_all(
        [
            f"{video.source.path} has {video.shape[0]} crops of width {video.shape[1]}, but the "
            f"others have {usual[0]} of width {usual[1]}. Extract them all in the same way."
            for video in videos
            if video.shape != usual
        ]
    )
    return usual


def _hold_out(videos: Sequence[CachedVideo], config: Config) -> Flags:
    if any(video.held_out is not None and video.held_out.any() for video in videos):
        return [np.zeros_like(v.valid) if v.held_out is None else v.held_out for v in videos]
    lengths = [0 if video.source.anomalous else len(video.valid) for video in videos]
    blocks = hold_out(
        lengths, config.alarm.holdout, videos[0].span, videos[0].stride, config.alarm.stretches
    )
    return [b if len(b) else np.zeros_like(v.valid) for v, b in zip(videos, blocks, strict=True)]


def _blobs_in(
    data: TrainingSet, usable: Flags, rng: np.random.Generator
) -> list[tuple[np.ndarray, np.ndarray]]:
    """The blobs in footage that is long enough for a segment at twice the speed.

    Where little or nothing moves, empty places make up the number. Random shapes then move there.
    """
    pieces = []
    for video, flags, offset in zip(data.videos, usable, data.buffer.offsets, strict=False):
        for start, stop in true_ranges(flags):
            if stop - start >= 2 * video.span - 1:
                inside = slice(*np.searchsorted(video.blobs[:, blobs.SAMPLE], [start, stop]))
                pieces.append((video, offset, start, stop, video.blobs[inside]))
    if not pieces:
        raise UserError("The normal footage is too short to train on. Give at least five seconds.")
    missing = max(0, _MIN_BLOBS - sum(len(table) for *_, table in pieces))
    found = []
    for video, offset, start, stop, moving in pieces:
        empty = blobs.empty_places(math.ceil(missing / len(pieces)), data.spec.size, rng)
        empty[:, blobs.SAMPLE] = rng.integers(start, stop, len(empty))
        table = np.concatenate([moving, empty])
        own = table[:, blobs.SAMPLE].astype(int)
        columns = np.broadcast_arrays(own, start, stop - 1, video.background[own])
        found.append((offset + np.stack(columns), table))
    return found
