"""One recording gives the same results however it is cut, and a dead camera never looks quiet."""

import os
import shutil
import threading
from datetime import datetime, timedelta
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw

import htsnet_jax
from htsnet_jax import Model
from htsnet_jax.datasets.demo import render
from htsnet_jax.results.score_files import fields_of
from htsnet_jax.watching import folder
from tests.helpers import read_csv, with_box, write_video

START = datetime(2024, 3, 5, 23, 59, 20)


def day():
    """A runner, a box that stays for 12 s, a freeze of 35 s, and darkness."""
    frames = with_box(render(7, 900, "runner", (66, 92)), 150, 270)
    frames[400:750] = frames[400]
    frames[820:850] = 0
    return frames


def write_exactly(path, frames):
    """Without loss, so that every way of reading it gives the array's pixels."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return write_video(path, frames, qp="0", g="50", exact=True)


def write_part(root, frames, first, stop, lost_s=0):
    start = START + timedelta(seconds=first / 10 + lost_s)
    name = start.strftime("%Y-%m-%d/%H/yard/%M.%S.mkv")
    return write_exactly(root / name, frames[first:stop])


def shape(row, before=0):
    """What is the same for an event or a fault, whichever file it is listed under."""
    frames = row["start_frame"] + before, row["end_frame"] + before
    return *frames, *map(row.get, ("kind", "cue", "left", "top", "right", "bottom"))


def frames_of(faults):
    return {(fault[2], frame) for fault in faults for frame in range(fault[0], fault[1] + 1)}


@pytest.fixture(scope="module")
def whole(trained):
    frames = day()
    found = Model.open(trained).predict(frames, 10)
    assert {event.cue for event in found.events} == {"motion", "appearance"}
    assert {"frozen", "dark"} <= {fault.kind for fault in found.faults}
    events, faults = ([shape(fields_of(x)) for x in part] for part in (found.events, found.faults))
    return frames, found, events, faults


# Two files cannot start in the same second, since they would have the same name.
CUTS = st.lists(st.integers(10, 899), min_size=2, max_size=9, unique_by=lambda cut: cut // 10)


@settings(max_examples=3, phases=[Phase.explicit, Phase.generate])
@example(cuts=[67, 261], nights=set())
@example(cuts=[77, 150, 270, 401, 750, 899], nights={0, 3, 4})
@given(cuts=CUTS, nights=st.sets(st.integers(0, 8), max_size=3))
def test_a_recording_gives_the_same_results_however_it_is_cut(
    trained, whole, tmp_path_factory, cuts, nights
):
    frames, expected, events, faults = whole
    root, edges = tmp_path_factory.mktemp("cut"), [0, *sorted(cuts), len(frames)]
    for number, (first, stop) in enumerate(pairwise(edges)):
        write_part(root / "all", frames, first, stop)
        write_part(root / "in", frames, first, stop)
        if number in nights or stop == len(frames):
            outcome = htsnet_jax.predict(trained, root / "in", root / "out", report=False)
            shutil.rmtree(root / "in")
    scores = np.concatenate([video.scores for video in outcome.videos])
    np.testing.assert_allclose(scores, expected.scores, atol=1e-4)
    before = {video.video: first for video, first in zip(outcome.videos, edges, strict=False)}
    assert [shape(fields_of(e), before[e.video]) for e in outcome.events] == events
    assert [shape(fields_of(f), before[f.video]) for f in outcome.faults] == faults
    strengths = [[event.strength for event in each.events] for each in (outcome, expected)]
    np.testing.assert_allclose(*strengths, atol=1e-3)

    lines = watch_until_stored(trained, root / "all", root / "watched", len(before))
    watched = [float(row["score"]) for row in read_csv(root / "watched/scores.csv")]
    np.testing.assert_allclose(watched, expected.scores, atol=1e-4)
    told = [(line["type"], shape(line, before[line["video"]])) for line in lines]
    assert [item for kind, item in told if kind == "end"] == events
    assert frames_of(item for kind, item in told if kind == "fault") == frames_of(faults)


def watch_until_stored(run, root, out, count):
    stop, add = threading.Event(), folder.FolderWatch._add

    def add_and_stop(watch, new):
        added = add(watch, new)
        if watch._archive.scored == count:
            stop.set()
        return added

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(folder.FolderWatch, "_add", add_and_stop)
        # Each round takes one file, as when the recorder is still writing them.
        for name, value in (("_SETTLE_S", 0), ("_POLL_S", 0), ("_ROUND_S", -9)):
            patch.setattr(folder, name, value)
        return list(htsnet_jax.watch(run, root, out, stop=stop))


@pytest.mark.skipif(os.name == "nt", reason="needs named pipes")
def test_a_pipe_gives_those_results_too(trained, whole, tmp_path):
    frames, _, events, faults = whole
    data = write_exactly(tmp_path / "a.mkv", frames).read_bytes()
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=(data,), daemon=True).start()
    lines = list(htsnet_jax.watch(trained, pipe))
    assert [shape(line) for line in lines if line["type"] == "end"] == events
    assert frames_of(shape(line) for line in lines if line["type"] == "fault") == frames_of(faults)


def test_frames_that_are_lost_between_two_files_raise_no_event(trained, tmp_path):
    frames = render(3, 400)
    for first in range(0, 400, 50):
        write_part(tmp_path / "in", frames, first, first + 42)
    outcome = htsnet_jax.predict(trained, tmp_path / "in", tmp_path / "out", report=False)
    assert (outcome.events, outcome.faults) == ([], [])


def test_moved_furniture_raises_no_new_event_after_a_break(run_copy, tmp_path):
    config = run_copy / "config.yaml"
    config.write_text(config.read_text().replace("accept_after_s: 300.0", "accept_after_s: 12.0"))
    frames = with_box(render(4, 700), 100)
    write_part(tmp_path / "in", frames, 0, 500)
    first = htsnet_jax.predict(run_copy, tmp_path / "in", tmp_path / "out", report=False)
    later = write_part(tmp_path / "in", frames, 500, 700, lost_s=3600)
    second = htsnet_jax.predict(run_copy, tmp_path / "in", tmp_path / "out", report=False)
    assert [event.cue for event in first.events] == ["appearance"]
    assert (second.events, second.faults) == (first.events, [])
    assert Model.open(run_copy).predict(later).events


def with_clock(frames):
    def lettered(number, frame):
        image = Image.fromarray(frame)
        ImageDraw.Draw(image).text((60, 85), f"13:00:{number // 10:02}", 255)
        return np.asarray(image)

    return np.stack([lettered(*each) for each in enumerate(frames)])


@pytest.mark.parametrize("kind", ["frozen", "no_picture", "moved"])
def test_a_camera_that_fails_under_a_ticking_clock_is_a_fault(trained, kind):
    frames, card = render(5, 700), Image.new("L", (128, 96), 70)
    ImageDraw.Draw(card).text((35, 40), "NO SIGNAL", 255)
    turned = np.roll(frames[100:600], 8, axis=2)
    frames[100:600] = {"frozen": frames[100], "no_picture": np.asarray(card), "moved": turned}[kind]
    found = Model.open(trained).predict(with_clock(frames), 10)
    (fault,) = found.faults
    assert fault.kind == kind
    slack = 50 if kind == "moved" else 6
    np.testing.assert_allclose([fault.start_frame, fault.end_frame], [101, 600], atol=slack)
    assert kind == "moved" or not found.events


def test_a_card_with_a_tiny_notice_is_no_darkness(trained):
    frames = render(5, 150)
    frames[50:100] = 23
    frames[50:100, 45:48, 55:70] = 255
    assert [fault.kind for fault in Model.open(trained).predict(frames, 10).faults] == [
        "no_picture"
    ]


def test_late_key_frames_do_not_cut_an_event(score, tmp_path):
    frames = render(7, 200, "cart", (60, 140))
    late = np.arange(200) / 10 + np.tile([0.35, 0.27, 0.19, 0.11, 0.03] + [0] * 15, 10)
    _, (expected,) = score(write_video(tmp_path / "a.mkv", frames, crf="12"))
    video, (event,) = score(write_video(tmp_path / "b.mkv", frames, times=late, crf="12"))
    assert video.faults == []
    np.testing.assert_allclose(*(shape(fields_of(e))[:2] for e in (event, expected)), atol=5)


def test_calibrate_counts_the_events_that_predict_reports(run_copy, tmp_path, caplog):
    frames = with_box(render(6, 600, "runner", (90, 115)), 300, 420)
    for first in range(0, 600, 50):
        write_part(tmp_path / "in", frames, first, first + 50)
    caplog.set_level("INFO", "htsnet")
    htsnet_jax.calibrate(run_copy, tmp_path / "in", false_alarms_per_hour=130)
    events = htsnet_jax.predict(run_copy, tmp_path / "in", tmp_path / "out", report=False).events
    assert 0 < len(events) <= 2 and f"have {len(events)} event(s)" in caplog.text
