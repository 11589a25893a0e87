import hashlib
import json
import shutil
from collections import Counter
from pathlib import Path

import pytest

import htsnet_jax
from htsnet_jax import Config, UserError
from tests.helpers import ROOT, contents, read_csv, run, stop_at, tiny


def test_eval_writes_a_row_for_every_frame(trained):
    rows = read_csv(trained / "eval" / "scores.csv")
    assert ",".join(rows[0]) == "video,frame,time_s,score,encoder_score,peak_x,peak_y"
    assert [(row["video"], int(row["frame"])) for row in rows] == [
        (name, frame) for name in ("cart2", "runner1", "walk3") for frame in range(1, 121)
    ]
    assert all(0 <= float(row["score"]) <= 1 for row in rows)
    events = read_csv(trained / "eval" / "events.csv")
    assert ",".join(events[0]) == (
        "video,start_frame,end_frame,start_s,end_s,peak_score,pattern,"
        "cue,strength,left,top,right,bottom"
        ",start_time,end_time"
    )
    assert any(
        e["video"] == "runner1" and int(e["start_frame"]) < 35 < int(e["end_frame"]) for e in events
    )


def test_the_scores_file_gives_the_same_metrics(trained, scene, tmp_path):
    given = "--scores", trained / "eval/scores.csv", "--labels", scene / "labels.csv"
    assert run("eval", *given, "--out", tmp_path) == 0
    ours, again = (
        json.loads((d / "metrics.json").read_text()) for d in (trained / "eval", tmp_path)
    )
    for name in ("auc", "auc_encoder_only", "auc_macro", "ap", "eer", "frames"):
        assert again[name] == ours[name]
    assert again["false_alarm_rate"] is None
    assert not (tmp_path / "events.csv").exists()

    assert run("eval", *given, "--out", tmp_path, "--threshold", ours["threshold"]) == 0
    assert read_csv(tmp_path / "events.csv")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,1,0.5\na,3,0.5", "has no frame 2"),
        ("a,0,0.5\na,1,0.5", "counts its frames from 0"),
        ("a,1,0.5\na,1,0.5", "line 3: frame 1 of a comes twice"),
        ("a,1,nan", "line 2: score is 'nan'"),
    ],
)
def test_faulty_scores_are_refused(rows, message, tmp_path, capsys):
    scores, labels = tmp_path / "s.csv", tmp_path / "l.csv"
    scores.write_text("video,frame,score\n" + rows)
    labels.write_text("video,start_frame,end_frame\na,1,1")
    assert run("eval", "--scores", scores, "--labels", labels, "--out", tmp_path / "o") == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "o").exists()


def test_predict_gives_evals_scores_and_keeps_to_its_own_folder(trained, scene, tmp_path, capsys):
    command = "predict", "--run", trained, "--out", tmp_path, "--fps", 10
    assert run(*command, scene / "test/cart2") == 0
    assert read_csv(tmp_path / "scores.csv") == read_csv(trained / "eval/scores.csv")[:120]
    assert run(*command, scene / "test/cart2") == 0
    assert run("predict", "--run", ROOT / "tests/formats/1/weak", *command[3:], scene / "test") == 2
    assert "holds results for another run" in capsys.readouterr().err


def test_other_labels_need_out_but_a_moved_copy_does_not(run_copy, scene, tmp_path, capsys):
    data = shutil.copytree(scene, tmp_path / "data")
    assert run("eval", "--run", run_copy, "--data", data) == 0
    (data / "labels.csv").write_text("video,start_frame,end_frame\ncart2,1,5\n")
    assert run("eval", "--run", run_copy, "--data", data) == 2
    assert "give --out" in capsys.readouterr().err
    assert run("eval", "--run", run_copy, "--data", data, "--out", tmp_path / "other") == 0
    assert json.loads((tmp_path / "other/metrics.json").read_text())["anomalous_frames"] == 5


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: htsnet_jax.train("tiny"), "config of train.. is 'tiny'.*load_config"),
        (lambda: htsnet_jax.train(tiny(), fold="1"), "fold .* must be a whole number"),
        (lambda: htsnet_jax.train(tiny(), out=Path("gs://bucket/run")), "--out is a URL"),
        (lambda: htsnet_jax.predict(3, "a.mp4", "out"), "run of predict"),
        (lambda: htsnet_jax.predict("run", [3], "out"), "inputs of predict"),
        (lambda: htsnet_jax.calibrate("run", "a.mp4", "2"), "must be a number"),
        (lambda: htsnet_jax.calibrate("run", "a.mp4", float("inf")), "must be above 0"),
        (lambda: htsnet_jax.bench(batches=48), "must be a list"),
        (lambda: htsnet_jax.load(None), "run of load"),
        (lambda: htsnet_jax.load_config({"steps": 3}), "file of load_config"),
        (lambda: Config(steps="3"), "setting steps is '3'"),
        (lambda: Config(footage={"frames": 3}), "must be a Footage"),
    ],
)
def test_a_wrong_type_raises_user_error(call, message):
    with pytest.raises(UserError, match=message):
        call()


def test_inputs_may_be_one_path_or_any_iterable(trained, scene, tmp_path):
    for i, inputs in enumerate((str(scene / "test/cart2"), (scene / "test").glob("cart*"))):
        (video,) = htsnet_jax.predict(trained, inputs, tmp_path / str(i), report=False).videos
        assert video.video == "cart2"


def test_a_refused_train_command_changes_nothing(run_copy, scene, tmp_path, capsys):
    before, wrong = contents(run_copy), tmp_path / "wrong.csv"
    command = "train", "--config", "tiny", "--fps", 10, "--data", scene, "--out", run_copy
    for rows, message in (("cart2,1,5", "other labels"), ("absent,1,5", "not among the videos")):
        wrong.write_text(f"video,start_frame,end_frame\n{rows}\n")
        assert run(*command, "--labels", wrong) == 2
        assert message in capsys.readouterr().err
        assert contents(run_copy) == before

    shutil.rmtree(run_copy / "eval")
    before = contents(run_copy)
    wrong.write_text("video,start_frame,end_frame\ncart2,1,5000\n")
    assert run(*command, "--labels", wrong) == 2
    assert contents(run_copy) == before
    assert run("eval", "--run", run_copy) == 0


def test_resuming_keeps_the_labels_that_the_run_was_given(scene, tmp_path, monkeypatch):
    (labels := tmp_path / "mine.csv").write_text("video,start_frame,end_frame\ncart2,1,5\n")
    config, out = tiny({"steps": 2}), tmp_path / "run"
    stop_at(monkeypatch, [2])
    with pytest.raises(SystemExit):
        htsnet_jax.train(config, scene, out, labels=labels)
    assert htsnet_jax.train(config, scene, out).metrics["anomalous_frames"] == 5
    assert htsnet_jax.evaluate(out, report=False).metrics["anomalous_frames"] == 5


def test_a_command_hashes_each_input_file_once(scene, tmp_path, monkeypatch):
    hashed, digest = Counter(), hashlib.file_digest

    def counting(file, name):
        hashed.update([file.name] * Path(file.name).is_relative_to(scene))
        return digest(file, name)

    monkeypatch.setattr(hashlib, "file_digest", counting)
    htsnet_jax.table(tiny({"steps": 2, "table.seeds": 2}), scene, tmp_path)
    assert (len(hashed), set(hashed.values())) == (6 * 120, {1})
    hashed.clear()
    htsnet_jax.evaluate(tmp_path / "runs/htsnet-seed0", scene, report=False)
    assert (len(hashed), set(hashed.values())) == (3 * 120, {1})
