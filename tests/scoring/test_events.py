"""Events: their ranges, cues, boxes and joins."""

import jax
import numpy as np

import htsnet_jax
from htsnet_jax.datasets.demo import render, write_frames
from htsnet_jax.scoring.events import Event, best_range, join_events, kept_segments
from htsnet_jax.scoring.stream import box_around
from tests.helpers import read_csv, with_box


def test_a_box_holds_the_region_at_the_peak_and_no_other():
    heat = np.zeros((10, 12), np.uint8)
    heat[2:5, 3:8], heat[8, 10], heat[5, 3:8] = 200, 255, 60
    assert box_around(heat, np.array([14.0, 22.0])) == (8, 12, 20, 32)


def test_a_box_on_the_ground_is_one_event_with_its_cue_and_place(trained, tmp_path):
    write_frames(tmp_path / "in/box", with_box(render(20, 300), 80, 220))
    write_frames(tmp_path / "in/calm", render(21, 150))
    write_frames(tmp_path / "in/runner", render(7, 80, "runner", (31, 55)))
    htsnet_jax.predict(trained, tmp_path / "in", tmp_path / "out", fps=10, report=False)
    box, runner = read_csv(tmp_path / "out/events.csv")
    assert [(e["video"], e["cue"]) for e in (box, runner)] == [
        ("box", "appearance"),
        ("runner", "motion"),
    ]
    # A still shows it from 1.2 s after it comes until 1.2 s before it goes, and it must last 2.4 s.
    np.testing.assert_allclose([int(box["start_frame"]), int(box["end_frame"])], [116, 208], atol=4)
    corners = [int(box[side]) for side in ("left", "top", "right", "bottom")]
    np.testing.assert_allclose(corners, [40, 50, 70, 74], atol=10)
    assert float(box["strength"]) > 0 and float(runner["strength"]) > 0


def test_a_change_that_stays_is_one_event_that_ends_and_hides_no_other(run_copy, tmp_path):
    file = run_copy / "config.yaml"
    file.write_text(file.read_text().replace("accept_after_s: 300.0", "accept_after_s: 16.0"))
    clip = with_box(render(20, 700), 50)
    clip[450:560, 10:34, 80:110] = 30
    write_frames(tmp_path / "moved", clip)
    outcome = htsnet_jax.predict(run_copy, tmp_path / "moved", tmp_path / "out", 10, report=False)
    found = [(event.start_s, event.end_s) for event in outcome.events]
    # An event starts with the object's arrival, if that is seen as motion, or 3.6 s later.
    assert 4.5 < found[0][0] < 9 and 44.5 < found[1][0] < 49
    np.testing.assert_allclose([end for _, end in found], [5 + 16, 56 - 1.2], atol=1)

    variables, score = htsnet_jax.load(run_copy)
    segments, (video,) = htsnet_jax.read_segments(run_copy, tmp_path / "moved", 10), outcome.videos
    expected = jax.jit(score)(variables, segments.values)
    np.testing.assert_allclose(video.scores[video.centres], expected, atol=1e-4)


def test_an_appearance_event_joins_its_neighbours_at_the_same_place():
    def event(start, strength=1.0, cue="appearance", left=0):
        box = (left, 0, left + 8, 8)
        return Event("a", start, start + 5, start, start + 5, start, 0.9, strength, "", cue, box)

    (whole,) = join_events([event(1), event(20, 3.0, left=4), event(50)], {"appearance": 30})
    assert (whole.start_frame, whole.end_s, whole.strength, whole.box[0]) == (1, 55, 3, 4)
    (whole,) = join_events([event(1, 9.0, "motion"), event(8)], {"appearance": 30})
    assert (whole.start_frame, whole.cue) == (1, "appearance")
    moving = [event(1, cue="motion"), event(8, cue="motion")]
    for apart in ([event(1), event(40)], [event(1), event(20, left=8)], moving):
        assert join_events(apart, {"appearance": 30}) == apart


def test_kept_segments_pass_both_conditions():
    scores = np.array([0.9, 0.1, 0.5, 0.6, 0.49, 0.7, 0.8, 0.75])
    assert np.flatnonzero(kept_segments(scores, 0.5, 2)).tolist() == [2, 3, 5, 6, 7]
    assert np.flatnonzero(kept_segments(scores, 0.5, 3)).tolist() == [5, 6, 7]
    assert best_range(scores, 2) == slice(6, 8)
