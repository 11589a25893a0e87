"""Scores a camera's footage as one unbroken timeline, whether it comes as files or as a stream.

The tracker holds the frames in hand, each cue's past and the head's window. A score depends on the
half minute after it, so a file's results are final only once that much more has come. Until then,
a copy of the tracker gives them as if the footage ended here.
"""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import expit

from htsnet_jax.messages import UserError, log
from htsnet_jax.model.encoder import MOTION
from htsnet_jax.scoring.events import Event, with_clock
from htsnet_jax.scoring.fragments import assemble, find_fragments
from htsnet_jax.scoring.frames import FrameScores
from htsnet_jax.scoring.patterns import classify_video
from htsnet_jax.scoring.reading import Reading
from htsnet_jax.scoring.stream import Past, SegmentScores, StreamScorer, TrainedModel, head_logits
from htsnet_jax.video.decode import recording_of
from htsnet_jax.video.faults import MOVED
from htsnet_jax.video.readers import Reader, VideoReader
from htsnet_jax.video.segments import Segment, no_valid_segment
from htsnet_jax.video.sources import Source

Progress = Callable[[float], None]
"""It is told the share of the video that has been read."""

_CONTEXT_S = 30.0
"""This much of the footage before a video is kept, since a fault may reach across."""
_LONGEST_WITHOUT_SEGMENT_S = 5.0


class OpenVideo(NamedTuple):
    """A video whose results are not final."""

    name: str
    first: int
    stop: int
    """Its frames' numbers on the timeline."""
    start_s: float
    fps: float | None


class Tracker:
    def __init__(
        self,
        model: TrainedModel,
        heat_maps: bool = False,
        past: Past | None = None,
        live: bool = False,
    ) -> None:
        """`past` is the cues' memory of earlier footage. `live` keeps the delay short."""
        self.model = model
        self.reader: Reader = model.reader()
        self.scorer = StreamScorer(model, heat_maps, past, live)
        self.open: list[OpenVideo] = []
        self._scored: list[SegmentScores] = []
        self._forgotten = 0
        """The number of valid segments before those."""

    def add(
        self,
        source: Source,
        gap_s: float = 0.0,
        progress: Progress | None = None,
        reading: Reading | None = None,
    ) -> None:
        """Reads the next file. `reading` is that of a first file, if it has been started already.

        After an error, the tracker cannot go on.
        """
        first = self.open[-1].stop if self.open else 0
        valid = False
        with closing(reading or Reading(self.reader, source, gap_s)) as reading:
            self.reader = reader = reading.reader
            for segment in reading:
                self.push(segment)
                valid |= segment.values is not None
                if progress:
                    progress(reader.progress)
        self._keep(self.scorer.settle())
        if not valid and reader.times[-1] - reader.start_s > _LONGEST_WITHOUT_SEGMENT_S:
            raise no_valid_segment(source.path, self.model.config.footage)
        stop = reader.forgotten + len(reader.times)
        self.open.append(OpenVideo(source.name, first, stop, reader.start_s, source.fps))

    def push(self, segment: Segment) -> list[SegmentScores]:
        """Gives the scores that are newly final."""
        return self._keep(self.scorer.push(segment))

    def flush(self) -> list[SegmentScores]:
        """The footage ends here."""
        parts = [part for segment in self.reader.flush() for part in self.push(segment)]
        return parts + self._keep(self.scorer.flush())

    def _keep(self, parts: list[SegmentScores]) -> list[SegmentScores]:
        for part in parts:
            logits = part.branches[part.valid], part.cue_logits[MOTION][part.valid]
            if not all(np.isfinite(x).all() for x in logits):
                raise UserError(
                    "The scores are not finite. Either the input's values are far larger than "
                    "those in training, or the run's weights are damaged."
                )
        self._scored += parts
        return parts

    @property
    def settled_s(self) -> float:
        """No later footage can change a score or a fault before this time."""
        last = next((part for part in reversed(self._scored) if part.valid.any()), None)
        if last is None or not isinstance(self.reader, VideoReader):
            return -np.inf
        return min(float(last.times[last.valid][-1]), self.reader.settled_s)

    def final_videos(self) -> list[FrameScores]:
        """Gives the videos whose results are now final, and forgets them. The last stays open."""
        settled_s = self.settled_s
        count = sum(later.start_s <= settled_s for later in self.open[1:])
        if not count:
            return []
        videos, self.open = self._results(self.open[:count]), self.open[count:]
        self.forget(self.open[0].start_s)
        return videos

    def last_videos(self) -> list[FrameScores]:
        """Ends the footage, and gives the results of the open videos."""
        self.flush()
        if not self.has_scores:
            raise no_valid_segment(self.open[-1].name, self.model.config.footage)
        return self._results(self.open)

    @property
    def has_scores(self) -> bool:
        return any(part.valid.any() for part in self._scored)

    def forget(self, needed_from_s: float) -> None:
        """Drops what the results from this time on do not depend on."""
        assert isinstance(self.reader, VideoReader)
        self.reader.forget(needed_from_s - _CONTEXT_S)
        if self.has_scores:
            segments = SegmentScores.of_valid(self._scored)
            first = max(0, int(np.searchsorted(segments.times, needed_from_s - _CONTEXT_S)) - 1)
            self._scored, self._forgotten = [segments[first:]], self._forgotten + first

    def window(self, name: str, provisional: Sequence[SegmentScores] = ()) -> FrameScores:
        """The results of all frames that are not forgotten, as one video.

        A frame's score comes from the logits of the segments around it, interpolated in time.
        """
        reader, clock = self.reader, self.reader.clock
        around = SegmentScores.of_valid([*self._scored, *provisional])
        segments = self._inside(around)

        def per_frame(values: np.ndarray) -> np.ndarray:
            return np.interp(clock, around.times, values)

        peaks = boxes = None
        if self.model.detector.spec.has_heat_map and isinstance(reader, VideoReader):
            nearest = _rounded(per_frame(np.arange(len(around.times))), self._forgotten)
            peaks = reader.to_input_pixels(around.peaks)[nearest]
            boxes = reader.to_input_pixels(segments.boxes.reshape(-1, 2)).reshape(-1, 4)
        middles = np.interp(segments.times, clock, np.arange(len(clock)))
        return FrameScores(
            name,
            reader.times,
            expit(per_frame(around.logits)),
            expit(per_frame(around.cue_logits[MOTION])),
            peaks,
            _rounded(middles, reader.forgotten),
            np.stack([per_frame(branch) for branch in around.branches.T]),
            faults=reader.faults(name),
            unbroken=reader.unbroken(self.model.config.alarm.while_frozen),
            evidence=segments.evidence,
            boxes=boxes,
            descriptors=segments.descriptors if self.model.classes else None,
        )

    def _inside(self, segments: SegmentScores) -> SegmentScores:
        """Without the one that is kept of the forgotten footage."""
        if not self.reader.forgotten:
            return segments
        return segments[segments.times >= self.reader.clock[0] - 1e-6]

    def _results(self, videos: list[OpenVideo]) -> list[FrameScores]:
        model, window = self.model, self.window("")
        segments = self._inside(SegmentScores.of_valid(self._scored))
        if model.ablations:
            without = _ablations(model, SegmentScores.joined(self._scored), self.reader.clock)
            window = replace(window, without=without)
        results, is_video = [], model.detector.spec.is_video
        for name, first, stop, start_s, fps in videos:
            frames = slice(first - self.reader.forgotten, stop - self.reader.forgotten)
            video = window.part(name, frames, start_s)
            own = segments[window.segments_in(frames)]
            if model.classes and len(own.times):
                video = replace(video, pattern=classify_video(model, own))
            if own.heat_maps.size:
                times = own.times - start_s if is_video else own.times / (fps or np.nan)
                video = replace(
                    video, heat_maps=own.heat_maps, segment_times=times, features=own.features
                )
            if not is_video or any(fault.kind == MOVED for fault in video.faults):
                video = replace(video, other_camera=self.reader.other_camera)
            results.append(video)
        return results


def _rounded(numbers: Float[np.ndarray, " n"], forgotten: int) -> np.ndarray:
    """Rounds as if nothing were forgotten, since a tie goes to the even number."""
    return np.rint(numbers + forgotten).astype(int) - forgotten


def score_video(
    model: TrainedModel,
    source: Source,
    heat_maps: bool = False,
    progress: Progress | None = None,
    reading: Reading | None = None,
) -> tuple[FrameScores, list[Event]]:
    """A video by itself, with its events."""
    tracker = Tracker(model, heat_maps)
    tracker.add(source, progress=progress, reading=reading)
    (video,) = tracker.last_videos()
    warn_about(source.path, video, model, alone=True)
    start = recording_of(source).start
    events = [with_clock(event, start) for event in assemble(find_fragments(model, video), model)]
    return replace(video, faults=[with_clock(fault, start) for fault in video.faults]), events


def warn_about(where: object, video: FrameScores, model: TrainedModel, alone: bool) -> None:
    footage = model.config.footage
    if video.other_camera:
        log.warning(f"{where}: {video.other_camera}")
    short = video.times[-1] + 1e-6 < (footage.frames - 1) * footage.gap_s
    if alone and short and model.detector.spec.is_video:
        log.warning(f"{where} is shorter than a segment, so its motion is underestimated.")


def _ablations(
    model: TrainedModel, segments: SegmentScores, clock: Float[np.ndarray, " frames"]
) -> dict[str, Float[np.ndarray, " frames"]]:
    """Each frame's logit without each cue, where the others can do without it."""
    without, valid = {}, segments.valid
    for cue in model.detector.cues[::-1]:
        others = {name: x for name, x in segments.cue_logits.items() if name != cue.name}
        if others and all(other.adds_to != cue.name for other in model.detector.cues):
            logits = head_logits(model, others, segments.features, valid)
            without[cue.name] = np.interp(clock, segments.times[valid], logits[valid])
    return without
