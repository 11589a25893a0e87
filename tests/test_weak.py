"""Weak supervision on frames."""

import pytest

import htsnet_jax
from htsnet_jax import UserError, load_config
from htsnet_jax.data.scene import write_scene
from tests.helpers import read_csv, tiny


def test_labels_teach_an_anomaly_that_one_class_training_misses(trained, tmp_path):
    data = tmp_path / "data"
    # In short clips, the vest's sudden coming and going would be all that the labels teach.
    write_scene(data, 24, ["vest"] * 6, frames=150, taught=["vest"] * 24)
    settings = {"steps": 100, "weak.rounds": 1, "weak.classifier_steps": 1000}
    weak = htsnet_jax.train(tiny(settings), data, tmp_path / "run")
    alone = htsnet_jax.evaluate(trained, data, out=tmp_path / "alone", fps=10, report=False)
    assert weak.metrics["auc"] > max(0.85, alone.metrics["auc"] + 0.1)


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
