import json
import shutil
import subprocess
import sys

import pytest

from htsnet_jax.cli.main import main
from tests.helpers import ROOT, read_csv


def run(*arguments):
    return main([str(argument) for argument in arguments])


def test_eval_writes_a_row_for_every_frame(trained):
    rows = read_csv(trained / "eval" / "scores.csv")
    assert ",".join(rows[0]) == "video,frame,time_s,score,encoder_score,peak_x,peak_y"
    assert [(row["video"], int(row["frame"])) for row in rows] == [
        (name, frame) for name in ("cart2", "runner1", "walk3") for frame in range(1, 121)
    ]
    assert all(0 <= float(row["score"]) <= 1 for row in rows)
    events = read_csv(trained / "eval" / "events.csv")
    assert ",".join(events[0]) == "video,start_frame,end_frame,start_s,end_s,peak_score,pattern"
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
    assert run(*command, scene / "test/walk3") == 2
    assert "holds results for other videos" in capsys.readouterr().err


def test_other_labels_need_out_but_a_moved_copy_does_not(run_copy, scene, tmp_path, capsys):
    data = shutil.copytree(scene, tmp_path / "data")
    assert run("eval", "--run", run_copy, "--data", data) == 0
    (data / "labels.csv").write_text("video,start_frame,end_frame\ncart2,1,5\n")
    assert run("eval", "--run", run_copy, "--data", data) == 2
    assert "give --out" in capsys.readouterr().err
    assert run("eval", "--run", run_copy, "--data", data, "--out", tmp_path / "other") == 0
    assert json.loads((tmp_path / "other/metrics.json").read_text())["anomalous_frames"] == 5


@pytest.mark.parametrize("script", ["train.py", "eval.py"])
def test_a_mistake_gets_one_line_and_status_2(script):
    done = subprocess.run([sys.executable, ROOT / script, "--nope"], capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stderr.startswith("Error: ")
    assert done.stderr.count("\n") == 1


def test_help_describes_the_settings(capsys):
    with pytest.raises(SystemExit):
        main(["train", "--help"])
    assert "Time between the frames of a segment. [0.2]" in " ".join(
        capsys.readouterr().out.split()
    )


def test_reading_data_needs_no_jax():
    code = (
        "import sys, pkgutil, importlib, htsnet_jax.data as d\n"
        "for m in pkgutil.iter_modules(d.__path__):\n"
        "    importlib.import_module(f'{d.__name__}.{m.name}')\n"
        "sys.exit('jax' in sys.modules or 'av' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0
