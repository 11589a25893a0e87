import json
import shutil

import jax
import numpy as np
import pytest

import htsnet_jax
from htsnet_jax import UserError
from htsnet_jax.datasets.layout import find_dataset
from htsnet_jax.model.features import NoveltyCue
from htsnet_jax.training.data.training_set import prepare
from htsnet_jax.training.weak.novelty import fit_novelty
from tests.helpers import QUICK, read_csv, stop_at, tiny, weights, write_features


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("features")
    data = write_features(folder / "data")
    return data, folder / "run", htsnet_jax.train(tiny(QUICK), data, folder / "run")


def test_features_of_another_scale_get_the_other_camera_warning(learned, tmp_path):
    data, run, outcome = learned
    assert not any(video.other_camera for video in outcome.videos)
    rows = np.load(data / "test/Fire/Firetest0.npy")
    for name, factor in (("large", 10), ("unit", 0.1)):
        np.save(tmp_path / f"{name}.npy", factor * rows)
    videos = htsnet_jax.predict(run, tmp_path, tmp_path / "out", frames_per_row=8).videos
    assert ["another camera" in video.other_camera for video in videos] == [True, True]


def test_video_level_labels_find_and_name_the_anomalies(learned):
    _, run, outcome = learned
    assert outcome.metrics["frames"] == 9 * 192
    assert outcome.metrics["auc_anomalous_videos"] > 0.95
    assert outcome.metrics["pattern_accuracy"] == 1
    events = [e for e in read_csv(run / "eval/events.csv") if not e["video"].startswith("Normal")]
    assert events
    assert all(event["video"].startswith(event["pattern"] + "test") for event in events)
    labels = read_csv(run / "cleaned_labels.csv")
    assert len(labels) == 16 * 24
    right = [(float(r["cleaned_label"]) > 0.5) == (9 <= int(r["segment"]) <= 16) for r in labels]
    assert np.mean(right) > 0.8


def test_predict_and_load_agree_on_features(learned, tmp_path):
    data, run, _ = learned
    file = data / "test/Fire/Firetest0.npy"
    (video,) = htsnet_jax.predict(run, [file], tmp_path, frames_per_row=1).videos
    variables, score = htsnet_jax.load(run)
    found = jax.jit(score)(variables, htsnet_jax.read_segments(run, file).values)
    np.testing.assert_allclose(found, video.scores, atol=1e-5)


def test_a_run_resumes_exactly_from_inside_and_between_all_phases(learned, tmp_path, monkeypatch):
    data, run, _ = learned
    stop_at(monkeypatch, stops := [50, 101, 111, 121, 142, 173])
    for stop in stops:
        every = 50 if stop == 50 else 10
        config = tiny(QUICK | {"machine.log_every": every, "machine.save_every_s": 0})
        with pytest.raises(SystemExit):
            htsnet_jax.train(config, data, tmp_path / "run")
    htsnet_jax.train(tiny(QUICK), data, tmp_path / "run")
    assert weights(tmp_path / "run") == weights(run)
    assert read_csv(tmp_path / "run/cleaned_labels.csv") == read_csv(run / "cleaned_labels.csv")


def test_features_of_normal_videos_alone_are_refused(learned, tmp_path):
    shutil.copytree(learned[0] / "train/Normal", tmp_path / "train")
    with pytest.raises(UserError, match="no positive example"):
        htsnet_jax.train(tiny(), tmp_path, tmp_path / "run")


def test_videos_with_no_event_are_reported(tmp_path, caplog):
    data = write_features(tmp_path / "data", crops=2)
    shutil.copy(data / "train/Normal/Normaltrain0.npy", data / "train/Fire/calm.npy")
    settings = QUICK | {"steps": 30, "weak.rounds": 1, "alarm.min_segments": 6}
    htsnet_jax.train(tiny(settings), data, tmp_path / "run")
    assert {"video": "calm", "class": "Fire"} in read_csv(tmp_path / "run/videos_without_event.csv")
    assert "have no event" in caplog.text

    # One crop of a video scores like that crop twice.
    rows = np.load(data / "test/Fire/Firetest0.npy")
    np.save(tmp_path / "lone__5.npy", rows[:, 1])
    model = htsnet_jax.Model.open(tmp_path / "run")
    found = model.predict(tmp_path / "lone__5.npy").scores
    np.testing.assert_array_equal(found, model.predict(rows[:, [1, 1]]).scores)


def test_novelty_counts_only_where_it_tells_the_videos_apart(learned, tmp_path):
    def effect(data):
        config = tiny(QUICK | {"machine.cache": str(tmp_path / "cache")})
        cached = prepare(find_dataset(data).train, config)
        return float(fit_novelty(NoveltyCue(config.novelty), cached, config)["slope"])

    swapped = shutil.copytree(learned[0], tmp_path / "swapped")
    for old, new in (("Normal", "Calm"), ("Fire", "normal"), ("Fight", "Normal-too")):
        (swapped / "train" / old).rename(swapped / "train" / new)
    assert effect(learned[0]) > 0
    assert effect(swapped) == 0


def test_a_long_video_is_scored_in_pieces_as_it_is_whole(learned):
    data, run, _ = learned
    rows = np.concatenate([np.load(path) for path in sorted(data.glob("test/*/*.npy"))])
    variables, score = htsnet_jax.load(run)
    found = htsnet_jax.Model.open(run).predict(rows).scores
    np.testing.assert_allclose(found, jax.jit(score)(variables, rows[:, None]), atol=1e-5)


def test_a_table_compares_on_validation_videos_and_then_tests_the_same_runs(learned, tmp_path):
    data = shutil.copytree(learned[0], tmp_path / "data")
    for path in data.glob("test/*/*test[01].npy"):
        (folder := data / "val" / path.parent.name).mkdir(parents=True, exist_ok=True)
        np.save(folder / path.name.replace("test", "val"), np.load(path)[::-1])
    config, run = tiny(QUICK | {"table.seeds": 1}), tmp_path / "out/runs/htsnet-seed0"
    first = htsnet_jax.table(config, data, tmp_path / "out", on="val")
    assert first.rows[0].auc_mean == json.loads((run / "val.json").read_text())["auc_video"] == 1
    assert "validation video" in (tmp_path / "out/val/table.md").read_text("utf-8")
    assert not (run / "eval").exists()
    assert weights(run) == weights(learned[1])
    rows = htsnet_jax.table(config, data, tmp_path / "out").rows
    assert rows[0].auc_mean == pytest.approx(learned[2].metrics["auc"])
    assert rows[1].method == "Without the novelty cue"
    assert rows[1].difference == pytest.approx(rows[1].auc_mean - rows[0].auc_mean)
