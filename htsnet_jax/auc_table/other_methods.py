"""Reads another method's score file for the table, and names the frames that it lacks."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float

from htsnet_jax.datasets.benchmarks import video_name
from htsnet_jax.datasets.labels.truth import readings
from htsnet_jax.messages import UserError, some_of, span
from htsnet_jax.results.score_files import read_score_rows
from htsnet_jax.video.clock import true_ranges

_NAMED = 3
_MIN_COVERED = 0.6


@dataclass(frozen=True)
class OtherMethod:
    name: str
    path: Path
    given: dict[str, dict[int, float]]
    """The scores by video and frame."""

    @staticmethod
    def read(name: str, path: Path, videos: list[str]) -> "OtherMethod":
        known = {key.casefold(): video for video in videos for key in (video_name(video), video)}
        given: dict[str, dict[int, float]] = {}
        for written, frames in read_score_rows(path).items():
            video = next((known[key] for key in readings(written) if key in known), None)
            if video is None or video in given:
                cause = "twice" if video else f"but the videos have names such as {videos[0]!r}"
                raise UserError(f"{path} names {written!r} {cause}. Correct the name.")
            if 0 in frames:
                raise UserError(f"{path}: {written} counts its frames from 0. Count from 1.")
            given[video] = {frame: score for frame, (_, score, _) in frames.items()}
        return OtherMethod(name, path, given)

    def scores(self, lengths: Mapping[str, int]) -> dict[str, Float[np.ndarray, " _frames"]]:
        """A score for each frame of these videos, and NaN where the file has none."""
        found = {video: np.full(length, np.nan) for video, length in lengths.items()}
        for video in found.keys() & self.given.keys():
            frames = self.given[video]
            if max(frames) > lengths[video]:
                raise UserError(
                    f"{self.path} has a frame {max(frames)} of {video}, which has only "
                    f"{lengths[video]}. Use scores that were made for this copy of the video."
                )
            found[video][np.array(list(frames)) - 1] = list(frames.values())
        if np.median([max(self.given.get(v, [n])) / n for v, n in lengths.items()]) < _MIN_COVERED:
            raise UserError(
                f"{self.path} ends early in most videos, so it may count clips and not frames. "
                "Give each score the number of a frame."
            )
        return found


def describe_missing(method: str, scores: Mapping[str, np.ndarray]) -> str:
    """Empty if no score is NaN."""
    groups = defaultdict(list)
    for video, values in scores.items():
        spans = [span(start + 1, stop) for start, stop in true_ranges(np.isnan(values)).tolist()]
        if np.isnan(values).all():
            groups["all frames"].append(video)
        elif spans:
            groups[f"frames {some_of(spans, _NAMED)}"].append(video)
    if not groups:
        return ""
    parts = [
        f"{frames} of " + ("every video" if len(videos) == len(scores) else some_of(videos, _NAMED))
        for frames, videos in groups.items()
    ]
    lacking, total = sum(np.isnan(v).sum() for v in scores.values()), sum(map(len, scores.values()))
    return (
        f"{method} lacks {lacking:,} of {total:,} frames: {some_of(parts, _NAMED, '; ')}. Its AUC "
        "and its difference from HTSNet leave those frames out."
    )
