"""`predict` into one folder, night after night, and the report with its clips."""

import shutil
from datetime import datetime, timedelta
from urllib.parse import unquote

import numpy as np
import pytest
from PIL import Image

import htsnet_jax
from htsnet_jax.datasets.demo import render
from htsnet_jax.results.outcome import Outcome, Summary
from htsnet_jax.results.report.page import write_page
from htsnet_jax.scoring.events import Event, with_clock
from htsnet_jax.scoring.tracker import Tracker
from htsnet_jax.video.decode import read_frames
from htsnet_jax.video.sources import Source
from tests.helpers import (
    DAY,
    ROOT,
    TABLES,
    Page,
    contents,
    read_csv,
    record,
    run,
    tables,
    write_video,
)


@pytest.fixture(scope="module")
def whole(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    return htsnet_jax.predict(trained, record(folder / "in", range(4)), folder / "out")


@pytest.fixture
def scored(monkeypatch):
    """The names of the videos that have been read for scoring."""
    names, add = [], Tracker.add

    def counting(tracker, source, *rest, **more):
        names.append(source.name)
        return add(tracker, source, *rest, **more)

    monkeypatch.setattr(Tracker, "add", counting)
    return names


def test_an_event_that_crosses_two_files_is_whole_and_has_clock_times(whole):
    first = read_csv(whole.out / "events.csv")[0]
    assert first["video"] == "2024-03-05/23/yard/59.44"
    assert (int(first["start_frame"]), int(first["end_frame"])) == pytest.approx((66, 92), abs=8)
    origin = datetime(2024, 3, 5, 23, 59, 44)
    for end in ("start", "end"):
        moment = datetime.fromisoformat(first[f"{end}_time"])
        assert (moment - origin).total_seconds() == pytest.approx(float(first[f"{end}_s"]))
    assert not any(event.start_frame == 1 for event in whole.events if "59.52" in event.video)


def test_nights_add_up_to_one_predict_and_cost_only_their_own_files(
    trained, whole, tmp_path, scored
):
    for night in ([0], [1, 2], [3]):
        shutil.rmtree(tmp_path / "in", ignore_errors=True)
        outcome = htsnet_jax.predict(trained, record(tmp_path / "in", night), tmp_path / "out")
    assert tables(tmp_path / "out") == tables(whole.out)
    assert scored == [video.video for video in outcome.videos]
    moved = record(tmp_path / "in", [1]).rename(tmp_path / "moved")
    assert htsnet_jax.predict(trained, moved, tmp_path / "out").reused == len(scored) == 4
    assert tables(tmp_path / "out") == tables(whole.out)
    assert Page(tmp_path / "out/report.html").tags.count("video") == len(whole.events)


def test_a_file_that_grew_and_a_kill_cost_only_the_files_since_the_last_save(
    trained, whole, tmp_path, scored, monkeypatch
):
    htsnet_jax.predict(trained, record(tmp_path / "in", [0, 1], DAY[:110]), tmp_path / "out")
    record(tmp_path / "in", [1, 2, 3])
    add = Tracker.add

    def killed(tracker, source, *rest):
        if source.name.endswith("00.08"):
            raise SystemExit
        return add(tracker, source, *rest)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Tracker, "add", killed)
        htsnet_jax.predict(trained, tmp_path / "in", tmp_path / "out")
    with (tmp_path / "out/scores.csv").open("a") as file:
        file.write("half a ro")
    htsnet_jax.predict(trained, tmp_path / "in", tmp_path / "out")
    again = ["59.52", "00.00"]
    assert [name[-5:] for name in scored] == ["59.44", "59.52", *again, *again, "00.08"]
    assert tables(tmp_path / "out") == tables(whole.out)


def test_another_threshold_needs_no_footage(trained, whole, tmp_path, scored):
    out = shutil.copytree(whole.out, tmp_path / "out")
    assert run("predict", "--run", trained, "--out", out, "--threshold", 0.2) == 0
    assert not scored
    htsnet_jax.predict(trained, whole.out.parent / "in", tmp_path / "new", threshold=0.2)
    assert tables(out) == tables(tmp_path / "new") != tables(whole.out)
    htsnet_jax.predict(trained, [], out)
    assert tables(out) == tables(whole.out)


def test_a_new_recording_never_takes_a_stored_name(trained, tmp_path, caplog):
    for night, name in enumerate(("mon/05-03-2024 10.00.00", "tue/05-03-2024 10.00.00")):
        (tmp_path / name).parent.mkdir()
        clip = write_video(tmp_path / f"{name}.mp4", DAY[night * 40 :][:80])
        outcome = htsnet_jax.predict(trained, clip, tmp_path / "out", report=False)
    assert [video.video for video in outcome.videos] == [clip.stem, f"tue/{clip.stem}"]
    assert "--date-order" in caplog.text
    assert {event.start_time for event in outcome.events} == {""}
    outcome = htsnet_jax.predict(trained, [], tmp_path / "out", date_order="mdy")
    assert {event.start_time[:16] for event in outcome.events} == {"2024-05-03T10:00"}


def test_a_reused_file_name_erases_nothing(trained, tmp_path):
    first = htsnet_jax.predict(trained, write_video(tmp_path / "0.ts", DAY[:120]), tmp_path / "out")
    clips = contents(tmp_path / "out/clips")
    quiet = write_video(tmp_path / "0.ts", render(9, 60))
    second = htsnet_jax.predict(trained, quiet, tmp_path / "out")
    assert [len(video.scores) for video in second.videos] == [120, 60]
    assert second.events[0] == first.events[0]
    assert clips.items() <= contents(tmp_path / "out/clips").items() and clips
    assert htsnet_jax.predict(trained, quiet, tmp_path / "out").reused == 2


def test_an_unreadable_file_stays_a_fault_until_it_is_scored(trained, tmp_path):
    broken = record(tmp_path / "in", [0, 1]) / "2024-03-05/23/yard/59.52.mp4"
    whole, out = broken.read_bytes(), tmp_path / "out"
    broken.write_bytes(whole[:999])
    assert htsnet_jax.predict(trained, tmp_path / "in", out).failures
    broken.unlink()
    assert not htsnet_jax.predict(trained, tmp_path / "in", out).failures
    assert [row["start_time"] for row in read_csv(out / "faults.csv")] == [
        "2024-03-05T23:59:52.000"
    ]
    assert "could not be checked" in Page(out / "report.html").text
    broken.write_bytes(whole)
    assert not htsnet_jax.predict(trained, tmp_path / "in", out).faults


def test_a_folder_of_format_1_is_added_to(tmp_path, scored):
    stored = shutil.copytree(ROOT / "tests/formats/1", tmp_path / "stored")
    out = stored / "results"
    scores, events = (read_csv(out / name) for name in TABLES[:2])
    inputs = [stored / "data/normal/test", stored / "data/normal/train/walk0.mkv"]
    htsnet_jax.predict(stored / "one-class", inputs, out)
    assert scored == ["walk0"]
    assert read_csv(out / "scores.csv")[: len(scores)] == scores
    found = [row for row in read_csv(out / "events.csv") if row["video"] != "walk0"]
    assert [{name: row[name] for name in events[0]} for row in found] == events


def test_each_event_has_a_plain_clip_and_a_boxed_picture(whole):
    page = Page(whole.out / "report.html")
    assert "trained" in page.text and "5 March 2024 to 6 March 2024" in page.text
    clips = sorted({unquote(link) for link in page.links if link.startswith("clips/")})
    assert len(clips) == len(whole.events)
    frames = list(read_frames(Source("a", whole.out / clips[0])))
    first = int(clips[0].rpartition("_")[2].partition("-")[0]) * 10
    shown = np.array([frame.picture.pixels(False) for frame in frames], float)
    assert first + len(shown) > 100 and first < 50
    assert abs(shown - DAY[first : first + len(shown)]).mean(axis=(1, 2)).max() < 4
    picture = np.asarray(Image.open((whole.out / clips[0]).with_suffix(".jpg")), int)
    ys, xs = np.nonzero(picture[..., 0] - picture[..., 2] > 100)
    found = np.array([xs.min(), ys.min(), xs.max(), ys.max()]) * DAY.shape[2] / picture.shape[1]
    np.testing.assert_allclose(found, whole.events[0].box, atol=4)


def test_the_page_lists_missed_ranges(trained, scene, tmp_path):
    (tmp_path / "labels.csv").write_text("video,start_frame,end_frame\nwalk3,11,30")
    htsnet_jax.evaluate(trained, scene, tmp_path / "labels.csv", tmp_path / "out", fps=10)
    text = Page(tmp_path / "out/report.html").text
    assert "1 labelled range was missed" in text and "0:01.0 to 0:02.9" in text


def test_a_month_of_results_is_a_small_page_with_a_timeline_for_each_day(tmp_path):
    rng, summaries, events = np.random.default_rng(0), [], []
    for hour in range(31 * 24):
        start, peaks = datetime(2024, 3, 1) + timedelta(hours=hour), rng.random(180).tolist()
        summaries.append(Summary(f"v{hour}", 90_000, 3601.0, 0.9, peaks, start, "yard"))
        events.append(with_clock(Event(f"v{hour}", 1, 9, 1800.0, 1809.0, 2, 0.9, hour), start))
    write_page(
        tmp_path / "a.html", Outcome(tmp_path, [], 0.5, events, run="r", summaries=summaries), {}
    )
    assert (tmp_path / "a.html").stat().st_size < 1_000_000
    assert Page(tmp_path / "a.html").tags.count("svg") == 31
    assert (tmp_path / "a.html").read_text("utf-8").count('style="left:52.08%') == 31  # 12:30


def test_the_shared_recorder_export(real_data, trained, tmp_path):
    outcome = htsnet_jax.predict(
        trained, real_data / "cases/layouts/recorder", tmp_path, report=False
    )
    assert {video.video: video.start.isoformat() for video in outcome.summaries} == {
        f"2024-03-05/{hour}/yard/00.{s}": f"2024-03-05T{hour}:00:{s}"
        for hour in (13, 14)
        for s in ("04", "14")
    }
