"""Sampling long footage, holding out stretches, and the threshold for a rate of false events."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from htsnet_jax.datasets.demo import render
from htsnet_jax.datasets.in_memory import dataset_in_memory
from htsnet_jax.datasets.layout import find_dataset
from htsnet_jax.runs.folder import RunFolder
from htsnet_jax.scoring.tracker import score_video
from htsnet_jax.training import calibration
from htsnet_jax.training.data.selection import VariedSample, farthest_points, hold_out
from htsnet_jax.training.data.training_set import prepare
from htsnet_jax.video.arrays import array_source
from htsnet_jax.video.clock import true_ranges
from tests.helpers import tiny, with_box, write_video

CLIP = render(0, 200)[::2, ::3, ::3][:, :, :42]
"""20 s at 5 frames a second."""


def write_hour(root, videos):
    """Videos of 10 minutes. In the second, a door is open from 200 s to 220 s."""
    (root / "train").mkdir(parents=True)
    for i in range(videos):
        frames = np.tile(np.roll(CLIP, i, axis=0), (30, 1, 1))
        frames[1000:1100, :, :12] = 20 if i == 1 else frames[1000:1100, :, :12]
        write_video(root / f"train/{i}.mp4", frames, fps=5, preset="ultrafast")
    return find_dataset(root).train


@given(st.integers(0, 999), st.integers(1, 12))
def test_each_pick_is_the_point_farthest_from_those_before(seed, count):
    points = np.random.default_rng(seed).normal(size=(12, 3))
    picked = farthest_points(points, count)
    for i in range(1, count):
        assert picked[i] == cdist(points, points[picked[:i]]).min(axis=1).argmax()


@given(st.permutations([0] * 40 + [1] * 5 + [2, 3]))
def test_a_varied_sample_keeps_every_cluster_in_any_order(clusters):
    rng, sample, kept = np.random.default_rng(0), VariedSample(4), {}
    for cluster in clusters:
        if (slot := sample.offer(10 * cluster + rng.random(2))) is not None:
            kept[slot] = cluster
    assert sorted(kept.values()) == [0, 1, 2, 3]


@given(st.lists(st.integers(200, 3000), min_size=60, max_size=90))
def test_long_footage_is_held_out_in_a_few_whole_stretches(lengths):
    held = np.concatenate(hold_out(lengths, 0.1, span=5, stride=2, most=3))
    assert len(true_ranges(held)) == 3
    assert held.mean() == pytest.approx(0.1, abs=0.005)


def test_long_footage_is_sampled_to_its_budget_and_keeps_a_rare_state(tmp_path):
    sources = write_hour(tmp_path, 4)
    settings = {"training.max_footage_mb": 3, "machine.cache": str(tmp_path / "cache")}
    data = prepare(sources, tiny(settings))
    assert 4 * 3000 * CLIP[0].size > 5 * 3 * 2**20
    assert sum(f.stat().st_size for f in (tmp_path / "cache").rglob("samples.bin")) <= 3 * 2**20
    assert data.hours(held_out=False) == pytest.approx(40 / 60, abs=0.001)
    assert data.hours(held_out=True) == pytest.approx(4 / 60, abs=0.02)

    door = []
    for video, start, stop, clock in (p for held in (False, True) for p in data.normal_parts(held)):
        frames, seconds = video.read(start, stop).astype(float), clock[start]
        assert stop - start == 100
        if frames[:, :, :12].mean() < 40:
            door.append(seconds)
        else:
            assert abs(frames - frames.mean(axis=0)).max() > 50
    assert len(door) == 1
    held = np.concatenate(
        [
            np.append(flags, [False] * (v.stored - len(flags)))
            for v, flags in zip(data.videos, data.held_out, strict=True)
        ]
    )
    assert held.any() and not held[data.blobs.blobs.frame].any()


def test_with_enough_footage_the_threshold_meets_the_rate_on_other_footage(
    trained, tmp_path, monkeypatch
):
    # Two minutes stand in for hours here, with a rate to match: 4 events in all.
    monkeypatch.setattr(calibration, "MIN_HOURS", 0.03)
    config = tiny({"alarm.false_events_per_hour": 120, "alarm.trust_s": 0.03 * 45})
    model = RunFolder.open(trained).model()
    calibrated_on, unseen = (
        [render(first + i, 200, "runner", (30, 90)) for i in range(6)] for first in (30, 40)
    )
    data = prepare(dataset_in_memory(calibrated_on, 10).train, config)

    def events(model, clips):
        return sum(len(score_video(model, array_source("a", clip, 10))[1]) for clip in clips)

    model = replace(model, config=config)
    assert min(events(model, calibrated_on), events(model, unseen)) >= 6
    for cue in model.detector.cues:
        model = model.with_variables(calibration.calibrate_cue(model, data, cue.name))
    threshold = calibration.find_threshold(model, data)
    assert (threshold.method["false_events_per_hour"], threshold.caution) == (120, "")
    model = replace(model, threshold=threshold.value)
    assert max(events(model, calibrated_on), events(model, unseen)) <= 4
    # A threshold that nothing reaches would meet the rate too.
    assert events(model, [with_box(render(50, 200), 50)]) == 1


def test_the_normal_level_leaves_the_allowed_episodes_above_it():
    logits = np.zeros(400)
    logits[10:20], logits[110:120], logits[210:220], logits[300] = 9, 7, 5, 50
    assert [calibration._level_for([logits], allowed) for allowed in range(4)] == [9, 7, 5, 0]
