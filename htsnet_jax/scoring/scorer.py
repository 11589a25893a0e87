"""Scores a video of any length with two compiled functions of fixed shape."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Real
from scipy.special import expit

from htsnet_jax.config import CELL
from htsnet_jax.console import log
from htsnet_jax.data.segments import Segment, segments_of
from htsnet_jax.data.sources import Source
from htsnet_jax.data.ticks import Tick, TickReader, crop_box
from htsnet_jax.errors import UserError
from htsnet_jax.model.detector import Detector, Variables
from htsnet_jax.model.windows import plan_windows
from htsnet_jax.run import Run
from htsnet_jax.scoring.results import FrameScores

_BATCH = 16
_MAX_UNSEEN = 0.25


@dataclass(frozen=True)
class SegmentScores:
    """The segments that span no hole."""

    times: Float[np.ndarray, " n"]
    branches: Float[np.ndarray, "2 n"]
    encoder: Float[np.ndarray, " n"]
    peaks: Float[np.ndarray, "n 2"]
    """Row and column, in working pixels."""
    unseen: float
    """The share of segments that do span one."""

    @property
    def logits(self) -> Float[np.ndarray, " n"]:
        return self.branches.mean(axis=0)

    @property
    def scores(self) -> Float[np.ndarray, " n"]:
        return expit(self.logits)


@partial(jax.jit, static_argnums=0)
def encode_batch(
    detector: Detector, variables: Variables, segments: Real[Array, "n ..."]
) -> tuple[Float[Array, " n"], Float[Array, "n width"], Float[Array, "n 2"]]:
    heat, logit, feature = detector.encode(variables, segments)
    # The middle of the hottest patch is steadier than the hottest cell.
    heat = nn.avg_pool(jax.nn.softplus(heat)[..., None], (3, 3), padding="SAME")[..., 0]
    cell = jnp.unravel_index(heat.reshape(len(heat), -1).argmax(axis=1), heat.shape[1:])
    return logit, feature, (jnp.stack(cell, axis=1) + 0.5) * CELL


_branches = jax.jit(Detector.branches, static_argnums=0)


class Scorer:
    def __init__(self, run: Run, variables: Variables | None = None) -> None:
        self.run, self.detector = run, run.detector
        self.variables = run.variables() if variables is None else jax.device_put(variables)

    def score(self, source: Source, progress: Callable[[float], None] | None = None) -> FrameScores:
        """Every frame's score: the segments' logits, interpolated in time."""
        footage, size = self.run.config.footage, self.run.origin.size
        reader = TickReader(source, footage, size)
        segments = self.score_ticks(reader, progress)
        times = reader.times
        if not len(segments.times):
            raise UserError(
                f"{source.path} has no {footage.frames} sound frames {footage.gap_s:g} s apart, so "
                "no segment can be scored. Give footage without gaps."
            )
        if times[-1] + 1e-6 < (footage.frames - 1) * footage.gap_s:
            log.warning(f"{source.path} is shorter than a segment, so its motion is underrated.")
        if segments.unseen > _MAX_UNSEEN:
            log.warning(
                f"{source.path}: gaps or broken frames spoil {segments.unseen:.0%} of the "
                "segments. The frames there take their scores from the nearest sound ones."
            )
        nearest = np.rint(np.interp(times, segments.times, np.arange(len(segments.times))))
        left, top, right, bottom = crop_box(footage, reader.input_size)
        zoom = np.array([right - left, bottom - top]) / size[::-1]
        return FrameScores(
            source.name,
            times,
            expit(np.interp(times, segments.times, segments.logits)),
            expit(np.interp(times, segments.times, segments.encoder)),
            (segments.peaks[nearest.astype(int), ::-1] * zoom + (left, top)).astype(int),
            np.rint(np.interp(segments.times, times, np.arange(len(times)))).astype(int),
        )

    def score_ticks(
        self, ticks: Iterable[Tick], progress: Callable[[float], None] | None = None
    ) -> SegmentScores:
        times: list[float] = []
        sound: list[bool] = []

        def sound_values(segments: Iterable[Segment]) -> Iterator[np.ndarray]:
            for segment in segments:
                times.append(segment.time_s)
                sound.append(segment.values is not None)
                if progress:
                    progress(segment.time_s)
                if segment.values is not None:
                    yield segment.values

        encoded = self._encode(sound_values(segments_of(ticks, self.run.config.footage)))
        if not any(sound):
            return SegmentScores(np.zeros(0), np.zeros((2, 0)), np.zeros(0), np.zeros((0, 2)), 1.0)
        mask = np.array(sound)
        logit, feature, peaks = (part[: mask.sum()] for part in encoded)
        # A masked segment's values are ignored, so any will do in its place.
        spread = (np.cumsum(mask) - 1).clip(0)
        branches = self.branches(logit[spread], feature[spread], mask)
        unseen = float(1 - mask.mean())
        return SegmentScores(np.array(times)[mask], branches[:, mask], logit, peaks, unseen)

    def branches(
        self,
        logit: Float[np.ndarray, " n"],
        feature: Float[np.ndarray, "n width"],
        mask: Bool[np.ndarray, " n"],
    ) -> Float[np.ndarray, "2 n"]:
        total = np.zeros((len(logit), 2))
        for index, real, weight in zip(
            *plan_windows(len(logit), self.run.config.graph), strict=True
        ):
            window = logit[None, index], feature[None, index], (mask[index] & real)[None]
            output = np.asarray(_branches(self.detector, self.variables, *window))
            np.add.at(total, index, (weight * output[0]).T)
        return total.T

    def _encode(self, values: Iterator[np.ndarray]) -> list[np.ndarray]:
        """The device works on one batch while the next is decoded."""
        done, running = [], None
        while batch := list(islice(values, _BATCH)):
            padded = np.stack(batch + batch[-1:] * (_BATCH - len(batch)))
            previous, running = running, encode_batch(self.detector, self.variables, padded)
            if previous:
                done.append([np.array(part) for part in previous])
        if running:
            done.append([np.array(part) for part in running])
        return [np.concatenate(parts) for parts in zip(*done, strict=True)]
