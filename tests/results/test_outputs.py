"""Batches, the report, the overlay and calibration."""

import re
import shutil
import sqlite3

import numpy as np
import pytest

import htsnet_jax
from htsnet_jax import UserError
from htsnet_jax.datasets.demo import render, write_frames
from htsnet_jax.results import folder as results_folder
from htsnet_jax.results.archive import store
from htsnet_jax.results.outcome import Outcome
from htsnet_jax.results.report.charts import timeline
from htsnet_jax.results.report.page import write_page
from htsnet_jax.results.score_files import read_scores
from htsnet_jax.runs.folder import RunFolder
from htsnet_jax.scoring.events import find_events, threshold_for
from htsnet_jax.scoring.frames import FrameScores
from tests.helpers import Page, read_csv, run, write_video

RUNNER = render(7, 80, "runner", (31, 55))


def test_the_report_is_self_contained_with_a_picture_for_each_event(trained):
    page, events = Page(trained / "eval/report.html"), read_csv(trained / "eval/events.csv")
    assert page.tags.count("img") == len(events) > 0
    assert page.tags.count("svg") == 3 + 2
    files = [link for link in page.links if not link.startswith(("#", "data:image/jpeg"))]
    assert files and all((trained / "eval" / link).is_file() for link in files)
    assert f"{len(events)} events in" in page.text


def test_a_batch_goes_on_past_a_bad_file_and_names_stay_text(trained, tmp_path, capsys):
    name, inputs, out = '=1+1 <script>alert("x") {{7*7}} [red]', tmp_path / "in", tmp_path / "out"
    write_frames(inputs / name, RUNNER)
    write_frames(inputs / "elsewhere", RUNNER[:, ::-1])
    (inputs / "<b>empty.mp4").touch()
    assert run("predict", "--run", trained, "--out", out, "--fps", 10, inputs) == 2
    assert "<b>empty.mp4 is empty" in capsys.readouterr().err
    assert {row["video"] for row in read_csv(out / "scores.csv")} == {"'" + name, "elsewhere"}
    assert name in [video.video for video in read_scores(out / "scores.csv")]
    page = Page(out / "report.html")
    assert name in page.text
    assert "script" not in page.tags
    assert "<b>empty.mp4 is empty" in page.text
    assert "1 video may come from another camera" in page.text


def test_a_full_disk_leaves_the_old_results_or_none(trained, scene, tmp_path, monkeypatch, capsys):
    def full(*_):
        raise sqlite3.OperationalError("database or disk is full")

    command = "predict", "--run", trained, scene / "test/cart2"
    assert run(*command, "--no-report", "--out", tmp_path / "old") == 0
    before = (tmp_path / "old/scores.csv").read_bytes()
    assert not (tmp_path / "old/report.html").exists()
    monkeypatch.setattr(store, "video_to_bytes", full)
    for out in ("old", "new"):
        assert run(*command, scene / "test/walk3", "--out", tmp_path / out) == 2
    assert "disk is full" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [tmp_path / "old"]
    assert (tmp_path / "old/scores.csv").read_bytes() == before


def test_a_failure_in_an_extra_never_costs_the_scores(
    trained, scene, tmp_path, monkeypatch, capsys
):
    def broken(*arguments):
        arguments[-1].write_text("half")
        raise ValueError("no encoder")

    monkeypatch.setattr(results_folder, "write_overlay", broken)
    assert run("predict", "--run", trained, "--out", tmp_path, "--overlay", scene / "test") == 2
    assert "cart2.overlay.mp4 could not be written: no encoder" in capsys.readouterr().err
    assert read_csv(tmp_path / "scores.csv") == read_csv(trained / "eval/scores.csv")
    assert {path.suffix for path in tmp_path.glob("*.*")} == {".csv", ".json", ".html"}


def test_the_overlay_is_h264_with_heat_on_the_event(trained, tmp_path):
    av = pytest.importorskip("av")
    clip = write_video(tmp_path / "a.avi", RUNNER[:, :95, :127], codec="mjpeg", b="5M")
    htsnet_jax.predict(trained, [clip], tmp_path / "out", report=False, overlay=True)
    with av.open(str(tmp_path / "out/a.overlay.mp4")) as file:
        stream = file.streams.video[0]
        assert (stream.codec_context.name, stream.codec_context.pix_fmt) == ("h264", "yuv420p")
        frames = [(f.time, f.to_ndarray(format="rgb24").astype(int)) for f in file.decode(stream)]
    np.testing.assert_allclose([time for time, _ in frames], np.arange(80) / 10, atol=1e-3)
    red = [(pixels[:-28, :, 0] - pixels[:-28, :, 2] > 80).sum() for _, pixels in frames]
    assert red[42] > 100 + 5 * red[5]


def test_a_page_of_300_videos_stays_small(tmp_path):
    rng = np.random.default_rng(0)
    videos = [FrameScores(f"v{i}", np.arange(3000) / 30, rng.random(3000)) for i in range(300)]
    events = [event for video in videos for event in find_events(video, 0.95, 2)]
    write_page(tmp_path / "page.html", Outcome(tmp_path, videos, 0.95, events), {})
    assert (tmp_path / "page.html").stat().st_size < 2_000_000
    assert Page(tmp_path / "page.html").tags.count("svg") == 300


def test_a_chart_keeps_a_peak_of_one_frame():
    scores = np.zeros(200_000)
    scores[123_457] = 1
    assert re.search(r"61\.73,0\.0", timeline(np.arange(2e5), scores, None, None, (0, 1)).line)


@pytest.mark.parametrize(("allowed", "expected"), [(1, 0.8), (2, 0.6), (3, 0.1)])
def test_the_threshold_falls_until_one_more_alarm_would_sound(allowed, expected):
    scores = np.array([0.1, 0.9, 0.8, 0, 0.6, 0.7, 0, 0, 0.5, 0.5] + [0] * 50)
    video = FrameScores("a", np.arange(60.0), scores, centres=np.arange(60))
    threshold = threshold_for([video], allowed, lambda level: len(find_events(video, level, 2)))
    assert len(find_events(video, threshold, 2)) == allowed
    assert threshold <= expected


def test_quiet_footage_cannot_lower_the_threshold_below_the_held_out_scores(run_copy, tmp_path):
    write_frames(
        quiet := tmp_path / "quiet",
        np.repeat(np.median(render(0, 99), 0)[None], 600, 0).astype("u1"),
    )
    folder = RunFolder.open(run_copy)
    before, (held_out,) = folder.threshold(), folder.held_out().parts
    (video,) = htsnet_jax.predict(run_copy, quiet, tmp_path / "p", 10, report=False).videos
    threshold = htsnet_jax.calibrate(run_copy, quiet, 60, fps=10)
    assert video.scores.max() < np.minimum(held_out[1:], held_out[:-1]).max() < threshold != before
    assert run("calibrate", "--run", run_copy, "--restore") == 0
    assert folder.threshold() == before
    assert run("calibrate", "--run", run_copy, "--restore") == 2


def test_calibrate(run_copy, scene, tmp_path):
    write_frames(calm := tmp_path / "data/test/calm", render(50, 600))
    before = RunFolder.open(run_copy).threshold()
    with pytest.raises(UserError, match=r"1\.0 minutes of footage are too short.*60\.0 minutes"):
        htsnet_jax.calibrate(run_copy, [calm], 1, fps=10)
    for used in ("train/walk1", "test/walk3"):
        with pytest.raises(UserError, match="other normal footage"):
            htsnet_jax.calibrate(run_copy, [scene / used], 600)
    assert RunFolder.open(run_copy).threshold() == before

    assert (
        run("calibrate", "--run", run_copy, "--false-alarms-per-hour", 60, "--fps", 10, calm) == 0
    )
    assert len(htsnet_jax.predict(run_copy, [calm], tmp_path / "p", 10, report=False).events) == 1
    shutil.copytree(scene / "test/cart2", tmp_path / "data/test/cart2")
    with pytest.raises(UserError, match="calm was used to train or calibrate"):
        htsnet_jax.evaluate(run_copy, tmp_path / "data", out=tmp_path / "e", fps=10)
