"""Scores a video of any length with two compiled functions of fixed shape."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Real
from scipy.special import expit

from htsnet_jax.config import CELL
from htsnet_jax.console import log
from htsnet_jax.data.segments import Segment, in_batches
from htsnet_jax.data.sources import Source
from htsnet_jax.errors import UserError
from htsnet_jax.model.detector import Detector, Variables, scoring_batch
from htsnet_jax.model.pattern import summarise
from htsnet_jax.model.windows import plan_windows
from htsnet_jax.run import Run
from htsnet_jax.scoring.events import best_run, find_events, kept_segments
from htsnet_jax.scoring.inputs import open_input
from htsnet_jax.scoring.results import Event, FrameScores

_MAX_UNSEEN = 0.25


@dataclass(frozen=True)
class SegmentScores:
    """The segments that span no hole."""

    times: Float[np.ndarray, " n"]
    branches: Float[np.ndarray, "2 n"]
    encoder: Float[np.ndarray, " n"]
    peaks: Float[np.ndarray, "n 2"]
    """Row and column, in working pixels."""
    descriptors: Float[np.ndarray, "n d"]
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
) -> tuple[Float[Array, " n"], Float[Array, "n width"], Float[Array, "n 2"], Float[Array, "n d"]]:
    """Logits, features, peaks and, if the run names patterns, descriptors."""
    heat, logit, feature, descriptor = detector.encode(variables, segments)
    # The middle of the hottest patch is steadier than the hottest cell.
    heat = nn.avg_pool(jax.nn.softplus(heat)[..., None], (3, 3), padding="SAME")[..., 0]
    cell = jnp.unravel_index(heat.reshape(len(heat), -1).argmax(axis=1), heat.shape[1:])
    peak = (jnp.stack(cell, axis=1) + 0.5) * CELL
    return logit, feature, peak, descriptor if detector.classes else descriptor[:, :0]


_branches = jax.jit(Detector.branches, static_argnums=0)


class Scorer:
    def __init__(self, run: Run, variables: Variables | None = None) -> None:
        self.run, self.detector, self.batch = run, run.detector, scoring_batch()
        self.variables = run.variables() if variables is None else jax.device_put(variables)
        self._patterns = jax.jit(self.detector.pattern.apply)

    def score(
        self, source: Source, threshold: float, progress: Callable[[float], None] | None = None
    ) -> tuple[FrameScores, list[Event]]:
        """Every frame's score is the segments' logits, interpolated in time."""
        reader, least = open_input(self.run, source), self.run.config.alarm.min_segments
        segments = self.score_segments(reader, progress)
        if not len(segments.times):
            raise UserError(f"{source.path} has no segment free of gaps and broken frames.")
        if segments.unseen > _MAX_UNSEEN:
            log.warning(
                f"{source.path}: gaps or broken frames spoil {segments.unseen:.0%} of the "
                "segments. The frames there take their scores from the nearest sound ones."
            )
        clock, peaks = reader.clock, reader.to_pixels(segments.peaks)
        nearest = np.rint(np.interp(clock, segments.times, np.arange(len(segments.times))))
        centres = np.rint(np.interp(segments.times, clock, np.arange(len(clock)))).astype(int)
        video = FrameScores(
            source.name,
            reader.times,
            expit(np.interp(clock, segments.times, segments.logits)),
            expit(np.interp(clock, segments.times, segments.encoder)),
            None if peaks is None else peaks[nearest.astype(int)],
            centres,
            np.stack([np.interp(clock, segments.times, branch) for branch in segments.branches]),
            other_camera=reader.other_camera,
            broken=reader.broken,
        )
        events = find_events(video, threshold, least)
        if not self.detector.classes:
            return video, events
        for i, event in enumerate(events):
            inside = slice(*np.searchsorted(centres, [event.start_frame - 1, event.end_frame]))
            events[i] = replace(event, pattern=self.name(segments.descriptors[inside]))
        return replace(video, pattern=self.name_video(segments, threshold, least)), events

    def name(self, descriptors: Float[np.ndarray, "kept d"]) -> str:
        """The kind of anomaly; empty if no training video had an event to learn from."""
        pattern = self.variables["pattern"]
        logits = np.asarray(self._patterns(pattern, summarise(descriptors)[None]))
        taught = np.asarray(pattern["statistics"]["taught"]).any()
        return self.run.origin.classes[logits.argmax()] if taught else ""

    def name_video(self, segments: SegmentScores, threshold: float, least: int) -> str:
        kept = kept_segments(segments.scores, threshold, least)
        return self.name(
            segments.descriptors[kept if kept.any() else best_run(segments.scores, least)]
        )

    def score_segments(
        self, segments: Iterable[Segment], progress: Callable[[float], None] | None = None
    ) -> SegmentScores:
        times: list[float] = []
        sound: list[bool] = []

        def sound_values() -> Iterator[np.ndarray]:
            for segment in segments:
                times.append(segment.time_s)
                sound.append(segment.values is not None)
                if progress:
                    progress(segment.time_s)
                if segment.values is not None:
                    yield segment.values

        if not (encoded := self.encode(sound_values())):
            none, pairs = np.zeros(0), np.zeros((0, 2))
            return SegmentScores(none, pairs.T, none, pairs, pairs, 1.0)
        logit, feature, peaks, descriptors = encoded
        mask = np.array(sound)
        # A masked segment's values are ignored, so any will do in its place.
        spread = (np.cumsum(mask) - 1).clip(0)
        branches = self.branches(logit[spread], feature[spread], mask)[:, mask]
        unseen = float(1 - mask.mean())
        return SegmentScores(np.array(times)[mask], branches, logit, peaks, descriptors, unseen)

    def branches(
        self,
        logit: Float[np.ndarray, " n"],
        feature: Float[np.ndarray, "n width"],
        mask: Bool[np.ndarray, " n"],
    ) -> Float[np.ndarray, "2 n"]:
        total, windows = np.zeros((len(logit), 2)), plan_windows(len(logit), self.run.config.graph)
        for index, real, weight in zip(*windows, strict=True):
            window = logit[None, index], feature[None, index], (mask[index] & real)[None]
            output = np.asarray(_branches(self.detector, self.variables, *window))
            np.add.at(total, index, (weight * output[0]).T)
        return total.T

    def encode(self, values: Iterable[np.ndarray]) -> list[np.ndarray]:
        """What encode_batch gives, for all. The device works while the next batch is decoded."""
        done, running, total = [], None, 0
        for batch, count in in_batches(values, self.batch):
            previous, running = running, encode_batch(self.detector, self.variables, batch)
            total += count
            if previous:
                done.append([np.array(part) for part in previous])
        if running:
            done.append([np.array(part) for part in running])
        return [np.concatenate(parts)[:total] for parts in zip(*done, strict=True)]
