"""A result folder keeps its history through a recorder's habits, kills and damage."""

import os
import shutil
import signal
import sqlite3
import time
from datetime import UTC, datetime
from pathlib import PurePath

import pytest
from PIL import Image

import htsnet_jax
from htsnet_jax import UserError
from htsnet_jax.datasets.demo import render
from htsnet_jax.results.archive import format_2
from htsnet_jax.results.report.clips import file_name
from htsnet_jax.video import tree
from htsnet_jax.video.recorder import TimeOptions, clock_text, recording_at
from htsnet_jax.video.sources import has_video_suffix
from tests.helpers import (
    DAY,
    ROOT,
    contents,
    read_csv,
    record,
    run,
    start,
    tables,
    tiny,
    write_video,
)

RUNNER = DAY[:120]
CLIP = file_name("2024-03-05/13-00-00") + "_8-33s"


def put(root, name, frames=RUNNER):
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    return write_video(root / name, frames, crf="10")


def test_a_file_that_is_overwritten_when_the_clocks_go_back_is_another_video(trained, tmp_path):
    name, out = "in/2024-10-27/02/yard/30.00.mp4", tmp_path / "out"
    put(tmp_path, name)
    first = htsnet_jax.predict(trained, tmp_path / "in", out, timezone="Europe/Berlin")
    clips = contents(out / "clips")
    put(tmp_path, name, render(9, 121))
    second = htsnet_jax.predict(trained, tmp_path / "in", out)
    assert second.events == first.events != [] and contents(out / "clips") == clips != {}
    starts = [video.start.isoformat() for video in second.summaries]
    assert starts == ["2024-10-27T02:30:00+02:00", "2024-10-27T02:30:00+01:00"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Gate - 3-15-2024, 11.21.12pm", "2024-03-15T23:21:12"),
        ("Gate - 3-16-2024, 12.05.00 am", "2024-03-16T00:05:00"),
        ("Gate - 2024-10-27 - 02.30.00+0200", "2024-10-27T02:30:00+02:00"),
        ("gate_20241027T023000-0500", "2024-10-27T02:30:00-05:00"),
        ("gate_20241027_023000-0500", "2024-10-27T02:30:00"),
        ("2024-10-27 02.30.00 Parking", "2024-10-27T02:30:00"),
    ],
)
def test_a_name_s_half_of_the_day_and_offset_count(name, expected):
    assert recording_at(PurePath(name)).start.isoformat() == expected


def test_reolink_s_files_are_of_one_camera_whatever_their_size():
    names = (
        f"RecM01_20240305_1300{s}_130059_6D28808_{size}"
        for s, size in (("00", "1A468F9"), ("20", "A4F"))
    )
    assert len({recording_at(PurePath(name)).camera for name in names}) == 1


def test_times_are_right_across_a_change_of_the_clocks():
    times = TimeOptions(timezone="Europe/Berlin", names_in="UTC")
    began = times.in_zone(datetime(2024, 10, 27, 0, 59, 50))
    assert clock_text(began, 0) == "2024-10-27T02:59:50.000+02:00"
    assert clock_text(began, 20) == "2024-10-27T02:00:10.000+01:00"
    assert began.timestamp() == datetime(2024, 10, 27, 0, 59, 50, tzinfo=UTC).timestamp()
    with pytest.raises(UserError, match="IANA"):
        TimeOptions(timezone="CEST")


def test_a_recorder_s_clutter_changes_nothing(trained, tmp_path, caplog):
    root = record(tmp_path / "in", range(2))
    expected = htsnet_jax.predict(trained, root, tmp_path / "clean", report=False)
    (root / "today").symlink_to(root / "2024-03-05")
    (root / "latest.mp4").symlink_to(root / "2024-03-05/23/yard/59.52.mp4")
    put(root, "2024-03-05/23/yard/59.44.ts", DAY[:80])
    for folder in ("snapshots", "lost+found"):
        (root / folder).mkdir()
        Image.fromarray(DAY[0]).save(root / folder / "yard-1709682000.jpg")
    outcome = htsnet_jax.predict(trained, root, tmp_path / "out", report=False)
    assert not outcome.failures and tables(outcome.out) == tables(expected.out)
    assert "no new footage" not in caplog.text
    htsnet_jax.predict(trained, root, tmp_path / "out", report=False)
    assert "no new footage. The last footage ended at 2024-03-06 00:00:00" in caplog.text


def test_zoneminder_s_events_are_read_and_their_ids_are_no_times(trained, tmp_path):
    put(tmp_path, "in/4/2024-03-05/131415/131415-video.mp4")
    (event := tmp_path / "in/4/2024-03-05/131416").mkdir()
    for number, frame in enumerate(RUNNER, start=1):
        Image.fromarray(frame).save(event / f"{number:05}-capture.jpg", quality=95)
    for other in ("snapshot", "alarm", "00070-analyse"):
        Image.fromarray(RUNNER[0]).save(event / f"{other}.jpg")
    outcome = htsnet_jax.predict(trained, tmp_path / "in", tmp_path / "out", fps=10, report=False)
    assert [(video.frames, video.start) for video in outcome.summaries] == [(120, None)] * 2


def test_a_tree_of_several_cameras_needs_a_choice(trained, tmp_path):
    root = tmp_path / "data/train"
    for camera in ("yard", "yard_2"):
        put(root, f"2024-03-05/13/{camera}/00.14.mp4", DAY[:30])
    for command in (
        lambda **more: htsnet_jax.predict(trained, root, tmp_path / "out", report=False, **more),
        lambda **more: next(htsnet_jax.watch(trained, root, **more)),
        lambda **more: htsnet_jax.train(tiny(), root.parent, tmp_path / "run", **more),
    ):
        with pytest.raises(UserError, match=r"several cameras: yard, yard_2\. .*--camera"):
            command()
        with pytest.raises(UserError, match=r"no camera called gate.*yard, yard_2"):
            command(camera="gate")
    outcome = htsnet_jax.predict(trained, root, tmp_path / "out", report=False, camera="yard")
    assert [video.video for video in outcome.videos] == ["2024-03-05/13/yard/00.14"]
    with pytest.raises(UserError, match="several cameras"):
        htsnet_jax.predict(trained, root, tmp_path / "out")


def test_one_camera_s_exports_in_folders_of_their_own_are_not_several_cameras(trained, tmp_path):
    put(tmp_path, "in/evening/2024-03-05/23/59.00.mp4", DAY[:30])
    put(tmp_path, "in/night/2024-03-06/00/00.00.mp4", DAY[:30])
    assert len(htsnet_jax.predict(trained, tmp_path / "in", tmp_path / "out").videos) == 2


def test_an_event_that_grows_keeps_one_clip(trained, tmp_path):
    for part in (0, 1):
        outcome = htsnet_jax.predict(trained, record(tmp_path / "in", [part]), tmp_path / "out")
        assert len(outcome.events) == len(list(tmp_path.glob("out/clips/*.mp4"))) == 1


def test_old_results_go_only_with_keep_days_and_do_not_come_back(trained, tmp_path):
    for day in (1, 5, 6):
        put(tmp_path, f"in/2024-03-0{day}/13/yard/00.00.mp4")
    out = tmp_path / "out"
    assert len(htsnet_jax.predict(trained, tmp_path / "in", out).events) == 3
    for _ in range(2):
        outcome = htsnet_jax.predict(trained, tmp_path / "in", out, keep_days=2)
        assert outcome.reused == len(outcome.events) == len(list(out.glob("clips/*.mp4"))) == 2
        days = {row["video"][:10] for row in read_csv(out / "scores.csv")}
        assert days == {"2024-03-05", "2024-03-06"}


@pytest.mark.parametrize("damage", ["missing", "empty", "cut", "overwritten"])
def test_a_damaged_store_is_refused_and_left_alone(trained, tmp_path, capsys, damage):
    out = htsnet_jax.predict(trained, record(tmp_path / "in", [0]), tmp_path / "out").out
    path = out / "videos/results.sqlite"
    data = path.read_bytes()
    path.write_bytes({"cut": data[: len(data) // 2], "overwritten": b"x" * 9999}.get(damage, b""))
    if damage == "missing":
        path.unlink()
    before = contents(out)
    assert run("predict", "--run", trained, "--out", out, record(tmp_path / "in", [1])) == 2
    assert "results.sqlite is" in capsys.readouterr().err.replace("\n", "")
    assert contents(out) == before


def test_a_full_disk_costs_no_result(trained, tmp_path, monkeypatch):
    out = htsnet_jax.predict(trained, record(tmp_path / "in", [0]), tmp_path / "out").out
    record(tmp_path / "in", [1, 2, 3])
    connect = sqlite3.connect

    def with_little_room(*arguments, **options):
        database = connect(*arguments, **options)
        pages = database.execute("PRAGMA page_count").fetchone()[0]
        database.execute(f"PRAGMA max_page_count = {pages + 4}")
        return database

    with monkeypatch.context() as patch, pytest.raises(UserError, match="disk is full"):
        patch.setattr(sqlite3, "connect", with_little_room)
        htsnet_jax.predict(trained, tmp_path / "in", out)
    htsnet_jax.predict(trained, tmp_path / "in", out)
    assert tables(out) == tables(htsnet_jax.predict(trained, tmp_path / "in", tmp_path / "all").out)


@pytest.mark.skipif(os.name == "nt", reason="needs signals")
def test_watch_tells_what_a_killed_watch_had_stored(trained, tmp_path, monkeypatch):
    root, out = record(tmp_path / "in", range(4)), tmp_path / "out"
    expected = htsnet_jax.predict(trained, root, tmp_path / "whole")
    notices = htsnet_jax.watch(trained, root, out)
    # The event is stored by now. Closing the generator is like a kill before the line goes out.
    first = next(notices)
    notices.close()
    with start("watch", "--run", trained, "--out", out, root) as process:
        line = next(line for line in process.stdout if line.startswith("{"))
        assert f'"start_frame": {first["start_frame"]},' in line
        process.send_signal(signal.SIGKILL)
    assert tables(htsnet_jax.predict(trained, root, out).out) == tables(expected.out)


def test_a_migration_survives_a_kill_and_refuses_a_missing_video(tmp_path, monkeypatch):
    stored = shutil.copytree(ROOT / "tests/formats/2", tmp_path / "stored")
    out, expected = stored / "results", tables(stored / "results")
    (out / "clips").mkdir()
    for suffix in ("jpg", "mp4"):
        (out / f"clips/{CLIP}.{suffix}").write_bytes(b"clip")
    (out / "videos/1.npz").rename(tmp_path / "1.npz")
    with pytest.raises(UserError, match=r"1\.npz is missing"):
        htsnet_jax.predict(stored / "weak", [], out)
    (tmp_path / "1.npz").rename(out / "videos/1.npz")

    def killed(*_):
        raise SystemExit

    for step in ("_video", "remove_files"):
        with monkeypatch.context() as patch, pytest.raises(SystemExit):
            patch.setattr(format_2, step, killed)
            htsnet_jax.predict(stored / "weak", [], out)
    htsnet_jax.predict(stored / "weak", [], out)
    assert tables(out) == expected and not list(out.glob("videos/*.npz"))
    assert f"clips/{CLIP}.mp4" in (out / "report.html").read_text("utf-8")


def test_a_look_at_a_tree_lists_only_the_folders_that_have_changed(tmp_path, monkeypatch):
    monkeypatch.setattr(tree, "_CLOCK_STEP_S", 0.0)
    for hour in range(5):
        (tmp_path / f"{hour}").mkdir()
        (tmp_path / f"{hour}/a.mp4").touch()
    watched, listed, scandir = tree.Tree(tmp_path, has_video_suffix), [], os.scandir
    assert len(watched.changed_files()) == 5
    time.sleep(0.02)
    (tmp_path / "4/b.mp4").touch()
    (tmp_path / "0/a.mp4").write_text("overwritten")

    def listing(folder):
        listed.append(folder.name)
        if folder.name == "locked":
            raise PermissionError(13, "Permission denied")
        return scandir(folder)

    monkeypatch.setattr(os, "scandir", listing)
    (tmp_path / "4/locked").mkdir()
    assert {*watched.changed_files()} == {tmp_path / "4/b.mp4", tmp_path / "0/a.mp4"}
    assert listed == ["4", "locked"]
