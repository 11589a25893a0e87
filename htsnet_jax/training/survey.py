"""Passes over the training videos between phases: the classifier's labels, then the head's."""

import jax
import numpy as np
from jaxtyping import Float
from scipy.special import expit

from htsnet_jax.console import progress_bar
from htsnet_jax.data.segments import in_batches
from htsnet_jax.data.tables import write_table
from htsnet_jax.run import Run
from htsnet_jax.scoring.scorer import Scorer
from htsnet_jax.training.cleaner import Survey, confident_set, crop_statistics
from htsnet_jax.training.clips import Clips
from htsnet_jax.training.material import Material
from htsnet_jax.training.reel import first_rows


def _by_video(material: Material) -> list[tuple[slice, np.ndarray]]:
    """Each video's segments: their numbers, and the ticks at which they start."""
    assert material.clips
    bounds = np.searchsorted(np.asarray(material.clips.video), np.arange(len(material.videos) + 1))
    rows, offsets = np.asarray(material.clips.row), first_rows(material.videos)
    parts = [slice(bounds[i], bounds[i + 1]) for i in range(len(material.videos))]
    return [(part, rows[part] - offsets[i]) for i, part in enumerate(parts)]


def survey(scorer: Scorer, material: Material) -> Survey:
    config, parts = scorer.run.config, []
    with progress_bar("Labelling", len(material.videos)) as update:
        for video, (numbers, ticks) in zip(material.videos, _by_video(material), strict=True):
            update(advance=1)
            if not len(ticks):
                continue
            logit, feature, *_ = scorer.encode(map(video.segment, ticks))
            label, confident = np.zeros_like(logit), np.ones(len(logit), bool)
            if video.source.anomalous:
                key = jax.random.fold_in(jax.random.key(config.seed), numbers.start)
                batches = [
                    crop_statistics(
                        scorer.detector, scorer.variables, b, jax.random.fold_in(key, i)
                    )
                    for i, (b, _) in enumerate(in_batches(map(video.segment, ticks), scorer.batch))
                ]
                label, variance = np.concatenate(np.array(batches), axis=1)[:, : len(ticks)]
                confident = confident_set(variance, config.weak.confident)
            parts.append((logit, feature, label, confident))
    return Survey(*map(np.concatenate, zip(*parts, strict=True)))


def clean(scorer: Scorer, clips: Clips, seen: Survey) -> Float[np.ndarray, " segments"]:
    """The head's scores in the anomalous videos, and 0 in the normal ones."""
    logit, feature = np.asarray(seen.logit), np.asarray(seen.feature)
    start, length = np.asarray(clips.start), np.asarray(clips.length)
    cleaned = np.zeros_like(logit)
    for clip in np.asarray(clips.anomalous):
        part, mask = slice(start[clip], start[clip] + length[clip]), np.ones(length[clip], bool)
        cleaned[part] = expit(scorer.branches(logit[part], feature[part], mask).mean(axis=0))
    return cleaned


def write_labels(run: Run, material: Material, labels: dict[str, np.ndarray]) -> None:
    """For a video, time_s is the segment's middle. A feature file has rows and no clock."""
    rows = []
    for video, (numbers, ticks) in zip(material.videos, _by_video(material), strict=True):
        if not video.source.anomalous:
            continue
        for tick, first, cleaned in zip(
            ticks.tolist(), labels["first"][numbers], labels["cleaned"][numbers], strict=True
        ):
            time_s = round(float(video.times[tick + video.span // 2]), 3) if material.size else None
            values = round(float(first), 4), round(float(cleaned), 4)
            name, category = video.source.name, video.source.category
            rows.append((name, category, tick // video.stride + 1, time_s, *values))
    header = "video", "class", "segment", "time_s", "first_label", "cleaned_label"
    write_table(run.path / "cleaned_labels.csv", header, rows)
