"""Weak supervision on frames."""

import shutil

import jax
import numpy as np
import pytest

import htsnet_jax
from htsnet_jax import UserError, load_config
from htsnet_jax.datasets.demo import write_scene
from htsnet_jax.datasets.layout import find_dataset
from htsnet_jax.training.data.frame_buffer import FrameBuffer
from htsnet_jax.training.data.training_set import prepare
from htsnet_jax.training.phase import Setup
from htsnet_jax.training.sharding import Devices
from htsnet_jax.training.weak import classifier
from htsnet_jax.training.weak.classifier import BagSampler
from tests.helpers import (
    STREAMED,
    assert_within_rounding,
    read_csv,
    stop_at,
    tiny,
    weights,
    write_features,
)


def test_labels_teach_an_anomaly_that_one_class_training_misses(tmp_path):
    data, settings = tmp_path / "data", {"weak.rounds": 1, "weak.classifier_steps": 1000} | STREAMED
    # With tiny's two videos a step, whether 1,000 steps are enough depends on the random draws.
    settings |= {"weak.novel_videos": 2}
    # In short clips, the vest's sudden coming and going would be all that the labels teach.
    write_scene(data, 24, ["vest"] * 6, frames=150, labelled=["vest"] * 24)
    weak = htsnet_jax.train(tiny(settings | {"steps": 100}), data, tmp_path / "weak")
    shutil.rmtree(data / "train/vest")
    alone = htsnet_jax.train(tiny(STREAMED), data, tmp_path / "alone")
    assert weak.metrics["auc"] > max(0.85, alone.metrics["auc"] + 0.1)


@pytest.mark.usefixtures("unoptimised")
def test_a_streamed_run_resumes_exactly_and_equals_a_resident_one(tmp_path, monkeypatch, caplog):
    data = tmp_path / "data"
    write_scene(data, 2, [], frames=90, labelled=["cart"])
    few = {"steps": 3, "weak.rounds": 1, "weak.classifier_steps": 3, "weak.cleaner_steps": 1}
    few |= {"appearance.steps": 3}
    htsnet_jax.train(tiny(few), data, tmp_path / "resident")

    monkeypatch.setattr(FrameBuffer, "load", None)
    streamed = tiny(few | STREAMED | {"machine.log_every": 1, "machine.save_every_s": 0})
    htsnet_jax.train(streamed, data, tmp_path / "streamed")
    assert_within_rounding(tmp_path / "streamed", tmp_path / "resident")

    # Inside the synthetic phase (steps 0 to 3), the appearance phase (4 to 7) and the classifier's.
    stop_at(monkeypatch, stops := [1, 5, 9])
    with caplog.at_level("INFO", "htsnet"):
        for _ in stops:
            with pytest.raises(SystemExit):
                htsnet_jax.train(streamed, data, tmp_path / "stopped")
        htsnet_jax.train(streamed, data, tmp_path / "stopped")
    assert all(f"Resuming at step {step} of 13" in caplog.text for step in stops)
    assert weights(tmp_path / "stopped") == weights(tmp_path / "streamed")


def test_a_video_with_a_missing_frame_is_one_bag(tmp_path):
    write_scene(tmp_path / "data", 2, [], frames=90, labelled=["cart"])
    (tmp_path / "data/train/cart/cart3/0021.pgm").unlink()
    # A cross-fade would bridge so short a gap.
    config = tiny({"weak.bag": [2, 6], "footage.interpolate": False})
    data = prepare(find_dataset(tmp_path / "data", 10).train, config)
    assert data.videos[0].source.anomalous and len(data.segments.sequences.anomalous) == 2
    sampler = BagSampler(Setup(config, data, Devices.all()), 40)
    bags = jax.jit(sampler.choose)(jax.random.key(0), 0, sampler.index)
    # The gap is at sample 10, and the cart is in view from sample 17 to 31.
    starts = np.reshape(bags.frames[:, 0], (40, 6))[1::2]
    assert starts.max() < 45
    assert ((starts >= 15) & (starts <= 29)).any(axis=1).all()
    assert (starts[:, 0] < 10).all()


def test_weights_are_averaged_unless_that_loses_the_labelled_anomalies(monkeypatch):
    def variables(value):
        return {"params": {"encoder": {"w": value}, "head": value}, "batch_stats": {"m": -value}}

    setup, tuned, one_class = Setup(tiny({"weak.keep": 0.25}), None, None), *map(variables, (8, 0))
    averaged = {"params": {"encoder": {"w": 6}, "head": 8}, "batch_stats": {"m": -6}}
    for recall, expected in ((0.85, averaged), (0.75, tuned)):
        recalls = {8: 0.9, 6: recall}
        monkeypatch.setattr(
            classifier, "recall", lambda _, v, r=recalls: r[v["params"]["encoder"]["w"]]
        )
        assert classifier.averaged_if_as_good(setup, tuned, one_class) == expected


@pytest.mark.usefixtures("unoptimised")
def test_the_papers_recipe_runs_a_fold_and_scores_only_unseen_clips(scene, tmp_path):
    few = {"steps": 4, "weak.classifier_steps": 2, "weak.cleaner_steps": 2, "weak.rounds": 1}
    config, run = load_config("paper", few | {"fps": 10, "encoder.width": 8}), tmp_path / "run"
    outcome = htsnet_jax.train(config, scene, run, protocol="weak-cv", fold=2)
    roles = {r["video"]: r["role"] for r in read_csv(run / "split.csv") if r["fold"] == "2"}
    tested = {video for video, role in roles.items() if role == "test"}
    assert {f"test/{video.video}" for video in outcome.videos} == tested
    (taught,) = {row["video"] for row in read_csv(run / "cleaned_labels.csv")}
    assert roles[f"test/{taught}"] == "train"
    assert (outcome.metrics["protocol"], outcome.metrics["fold"]) == ("weak-cv", 2)
    with pytest.raises(UserError, match="trained on other data"):
        htsnet_jax.train(config, scene, run, protocol="weak-cv", fold=1, split=run / "split.csv")


def test_the_papers_recipe_needs_anomalous_videos(scene, tmp_path):
    with pytest.raises(UserError, match="no positive example"):
        htsnet_jax.train(load_config("paper", {"fps": 10}), scene, tmp_path / "run")


@pytest.mark.parametrize("features", [False, True])
def test_the_papers_head_leaves_out_the_cue_that_it_would_ignore(scene, tmp_path, caplog, features):
    data, cue = (write_features(tmp_path), "novelty") if features else (scene, "appearance")
    trainer = htsnet_jax.Trainer(tiny({"graph.anchored": False}), data)
    assert f"The {cue} cue is left out" in caplog.text
    assert cue not in [phase.name for phase in trainer.phases]
    run = trainer._run
    assert [each.name for each in run.detector.cues] == ["motion"]
    assert not getattr(run.config, cue).enabled
    assert not run.changes_to(tiny({"graph.anchored": False}))
