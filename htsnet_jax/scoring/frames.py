"""The scores of a video's frames."""

from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Bool, Float, Int, UInt8

from htsnet_jax.video.clock import recorded_seconds
from htsnet_jax.video.faults import Fault


@dataclass(frozen=True)
class FrameScores:
    video: str
    times: Float[np.ndarray, " frames"]
    """In seconds; NaN if they are unknown."""
    scores: Float[np.ndarray, " frames"]
    encoder: Float[np.ndarray, " frames"] | None = None
    """The scores of the encoder without the graphs."""
    peaks: Int[np.ndarray, "frames 2"] | None = None
    """The heat map's peak: x and y in the input's pixels."""
    centres: Int[np.ndarray, " segments"] | None = None
    """The index of each segment's middle frame. None if every frame is a segment."""
    branches: Float[np.ndarray, "2 frames"] | None = None
    """The logits of the similarity branch and of the temporal branch."""
    without: dict[str, Float[np.ndarray, " frames"]] = field(default_factory=dict)
    """The logits without each cue, if the AUC table asked for them."""
    pattern: str | None = None
    """The class of the video's most likely anomaly, if the model knows classes."""
    other_camera: str | None = None
    """The warning, if the video does not look like the scene that the model knows."""
    faults: list[Fault] = field(default_factory=list)
    unbroken: Int[np.ndarray, "ranges 2"] | None = None
    """The ranges of frames in which events can lie, between gaps and darkness. None is all."""
    evidence: dict[str, Float[np.ndarray, " segments"]] = field(default_factory=dict, repr=False)
    """How far each cue is above normal. With the next two, it describes an event."""
    boxes: Int[np.ndarray, "segments 4"] | None = field(default=None, repr=False)
    """Left, top, right and bottom of the hottest region, in the input's pixels."""
    descriptors: Float[np.ndarray, "segments d"] | None = field(default=None, repr=False)
    heat_maps: UInt8[np.ndarray, "segments rows columns"] | None = field(default=None, repr=False)
    """Each cell's probability from 0 to 255, if they were asked for."""
    segment_times: Float[np.ndarray, " segments"] | None = field(default=None, repr=False)
    features: Float[np.ndarray, "segments width"] | None = field(default=None, repr=False)
    """The encoder's. They and the segments' times come with the heat maps."""

    @property
    def eligible(self) -> Bool[np.ndarray, " frames"]:
        """The frames in which events can lie."""
        flags = np.full(len(self.scores), self.unbroken is None)
        for start, stop in () if self.unbroken is None else self.unbroken:
            flags[start:stop] = True
        return flags

    def segments_in(self, frames: slice) -> slice:
        """The segments whose middle frames are among these."""
        assert self.centres is not None
        return slice(*np.searchsorted(self.centres, [frames.start, frames.stop]).tolist())

    def part(self, name: str, frames: slice, start_s: float) -> "FrameScores":
        """Some of the frames as a video of their own, which begins at `start_s`."""
        first, count, segments = frames.start, frames.stop - frames.start, self.segments_in(frames)
        times, unbroken = self.times[frames] - start_s, self.unbroken
        if unbroken is not None:
            unbroken = (unbroken - first).clip(0, count)
            unbroken = unbroken[unbroken[:, 0] < unbroken[:, 1]]
        faults = []
        for fault in self.faults:
            start, end = max(1, fault.start_frame - first), min(count, fault.end_frame - first)
            if start <= end:
                seconds = float(times[start - 1]), float(times[end - 1])
                faults.append(Fault(name, start, end, *seconds, fault.kind))
        assert self.centres is not None and self.encoder is not None and self.branches is not None
        return FrameScores(
            name,
            times,
            self.scores[frames],
            self.encoder[frames],
            None if self.peaks is None else self.peaks[frames],
            self.centres[segments] - first,
            self.branches[:, frames],
            without={cue: logits[frames] for cue, logits in self.without.items()},
            faults=faults,
            unbroken=unbroken,
            evidence={cue: values[segments] for cue, values in self.evidence.items()},
            boxes=None if self.boxes is None else self.boxes[segments],
            descriptors=None if self.descriptors is None else self.descriptors[segments],
        )

    @property
    def end_s(self) -> float:
        """When the last frame ends."""
        return float(self.times[-1] + self.seconds / len(self.times))

    @property
    def seconds(self) -> float:
        """The video's length, without any gaps in the recording."""
        return recorded_seconds(self.times)
