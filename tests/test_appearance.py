"""The appearance cue: stills, the edges to the memory, and what they find."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax

import htsnet_jax
from htsnet_jax.datasets.demo import render, write_frames
from htsnet_jax.datasets.layout import find_dataset
from htsnet_jax.model import graphs
from htsnet_jax.model.appearance.stills import StillFrames, StillMaker, median
from htsnet_jax.runs.folder import RunFolder
from htsnet_jax.scoring.cues import box_around
from htsnet_jax.scoring.events import Event, join_events
from htsnet_jax.scoring.stream import score_segments
from htsnet_jax.training import calibration
from htsnet_jax.training.appearance.objects import add_objects
from htsnet_jax.training.data.training_set import prepare
from htsnet_jax.training.phase import Setup
from htsnet_jax.training.sharding import Devices
from htsnet_jax.video.segments import Segment
from tests.helpers import initial_variables, read_csv, tiny, tiny_detector

MAKER = StillMaker(factor=2, span=12, accept_after=20)
BOX = np.s_[50:74, 40:70]


def with_box(clip, start, stop=None):
    clip[(slice(start, stop), *BOX)] = 30
    return clip


@given(st.integers(0, 999))
def test_the_median_equals_numpys(seed):
    values = np.random.default_rng(seed).integers(0, 9, (3, 5, 2, 2)).astype(np.float32)
    np.testing.assert_array_equal(jax.jit(median)(values), np.median(values, axis=1))


NUMBERS = partial(MAKER.frames_of, lambda numbers: numbers)


def frames_of(valid, at):
    """The segments' numbers, which must be the same from NumPy and from JAX."""
    np.testing.assert_equal(
        found := NUMBERS(valid, at), jax.device_get(jax.jit(NUMBERS)(valid, at))
    )
    return found


@given(st.lists(st.booleans(), min_size=40, max_size=40))
def test_a_still_is_made_of_nearby_valid_segments(flags):
    valid, at = np.array(flags), np.arange(40)
    frames = frames_of(valid, at).around[valid]
    assert valid[frames].all()
    assert (abs(frames - at[valid, None]) <= MAKER.span).all()


def test_a_still_keeps_its_full_span_at_the_ends_of_a_video():
    frames = frames_of(np.ones(40, bool), np.array([0, 20, 39])).around
    assert frames.tolist() == [[0, 3, 6, 9, 12], [14, 17, 20, 23, 26], [27, 30, 33, 36, 39]]


@pytest.mark.parametrize("arrival", [0, 3, 35])
def test_the_past_still_shows_a_change_once_it_has_stayed_for_the_stated_time(arrival):
    at = np.arange(80)
    _, frames, exists = frames_of(np.ones(80, bool), at)
    shown = np.array(exists) & (np.median(np.array(frames) >= arrival, axis=1) == 1)
    np.testing.assert_array_equal(shown, at >= arrival + 20)


@given(st.integers(0, 999))
def test_messages_from_the_memory_equal_a_dense_soft_minimum(seed):
    rng = np.random.default_rng(seed)
    nodes, senders = rng.normal(0, 3, (7, 2, 3)), rng.integers(2, 7, (2, 3))
    live = np.column_stack([np.ones((2, 2), bool), rng.random(2) < 0.5])
    found = SOFT_MINIMUM(nodes, senders, live)
    for i in range(2):
        messages = nodes[i] - 2 * nodes[senders[i][live[i]]]
        expected = (softmax(-messages, axis=0) * messages).sum(axis=0)
        np.testing.assert_allclose(found[i], expected, atol=1e-4)


SOFT_MINIMUM = jax.jit(lambda *graph: graphs.soft_minimum(lambda a, b: a - 2 * b, *graph))


def test_the_cues_join_as_two_independent_chances():
    detector, evidence = tiny_detector(), np.array([[-3, 0, 2, 5.0], [1, 0, -4, 5.0]])
    joined = jax.jit(detector.join)(initial_variables(detector), jnp.asarray(evidence))
    np.testing.assert_allclose(expit(joined), 1 - (1 - expit(evidence)).prod(axis=0), atol=1e-6)


def test_positive_cells_are_where_a_synthetic_object_is():
    stripes = np.broadcast_to(np.float32(120 + 20 * (np.arange(41) // 9 % 2)), (200, 25, 41))
    made = jax.device_get(jax.jit(add_objects)(jax.random.key(0), stripes, stripes))
    assert 0.45 < made.positive.any(axis=(1, 2)).mean() < 0.7
    assert not (made.positive & made.negative).any()
    # Light and shading are smooth and the stripes are vertical, so only objects make rows differ.
    steps = abs(np.diff(made.pixels, axis=1)).max(axis=(1, 2))
    # The steepest shading and the most noise make a step of 26 grey levels.
    assert steps[made.negative.all(axis=(1, 2)) & ~made.accepted].max() < 26
    assert made.accepted.any() and made.negative[made.accepted].all()
    assert np.median(steps[made.positive.any(axis=(1, 2))]) > 30


def test_a_box_holds_the_region_at_the_peak_and_no_other():
    heat = np.zeros((10, 12), np.uint8)
    heat[2:5, 3:8], heat[8, 10], heat[5, 3:8] = 200, 255, 60
    assert box_around(heat, np.array([14.0, 22.0])) == (8, 12, 20, 32)


def test_the_memory_is_bounded_and_keeps_a_rare_state(tmp_path):
    clip = render(0, 1500)
    clip[700:760, :, :40] = 20  # A door that is open for 4% of the time.
    write_frames(tmp_path / "train/day", clip)
    config = tiny({"appearance.memory": 4})
    data = prepare(find_dataset(tmp_path, 10).train, config)
    memory, _, times = Setup(config, data, Devices.all()).stills
    assert len(memory["stills"]) == 4
    assert (memory["stills"][:, :, :8].mean(axis=(1, 2)) < 30).any()
    assert not np.isin(times, np.float32(data.clocks[0][data.held_out[0]])).any()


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


def test_the_floor_rises_with_the_distance_and_stays_below_its_stored_level():
    detector, rng = tiny_detector(), np.random.default_rng(0)
    variables, still = jax.device_get(initial_variables(detector)), rng.uniform(60, 200, (16, 16))
    variables["memory"] |= {"stills": np.float32([still] * 32), "floor": np.float32(50)}
    compare, noise = jax.jit(detector.compare), rng.normal(size=(16, 16))
    logits = [
        compare(variables, StillFrames(np.float32([[still + level * noise] * 5]), None, None))[0][0]
        for level in (0, 5, 15, 200)
    ]
    assert (np.diff(logits) > 0.5).all()
    np.testing.assert_allclose([logits[0], logits[-1]], [40, 50], atol=0.1)


def test_less_light_is_no_change_of_appearance(trained):
    model, clip = RunFolder.open(trained).model(), render(21, 150)[::2]
    segments = [Segment(i, (0.4 * clip[i : i + 5]).astype(np.uint8)) for i in range(0, 70, 2)]
    assert score_segments(model, segments).evidence[:, 1].max() < 0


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


def test_calibration_never_compares_a_still_with_its_neighbours_in_time(
    trained, scene, monkeypatch
):
    run, hidden = RunFolder.open(trained), []
    model, data = run.model(), prepare(find_dataset(scene, 10).train, run.config)
    score = calibration.score_segments
    monkeypatch.setattr(
        calibration,
        "score_segments",
        lambda m, s: hidden.append(m.variables["memory"]["hidden"]) or score(m, s),
    )
    calibration.calibrate_appearance(model, data)
    # The last 3.6 s of the 36 are held out, and 8 s count as close.
    times = np.array(model.variables["memory"]["times"])
    assert hidden[0][times > 24.5].all() and not hidden[0][times < 23.5].any()
    assert 0 < hidden[0].sum() < len(times)
    assert not np.any(model.variables["memory"]["hidden"])


def test_a_brief_peak_is_removed_and_a_masked_logit_is_ignored():
    logits, valid = np.float32([5, 5, 0, 9, 0, 7, -9, 8, 8]), np.arange(9) != 6
    found = StillMaker(2, 12, None, persist=2).lasting(jnp.asarray(logits), jnp.asarray(valid))
    assert found[valid].tolist() == [5, 5, 0, 0, 0, 0, 8, 8]


def test_an_appearance_event_joins_its_neighbours_at_the_same_place():
    def event(start, strength=1.0, cue="appearance", left=0):
        box = (left, 0, left + 8, 8)
        return Event("a", start, start + 5, start, start + 5, start, 0.9, strength, "", cue, box)

    (whole,) = join_events([event(1), event(20, 3.0, left=4), event(50)], 30)
    assert (whole.start_frame, whole.end_s, whole.strength, whole.box[0]) == (1, 55, 3, 4)
    (whole,) = join_events([event(1, 9.0, "motion"), event(8)], 30)
    assert (whole.start_frame, whole.cue) == (1, "appearance")
    moving = [event(1, cue="motion"), event(8, cue="motion")]
    for apart in ([event(1), event(40)], [event(1), event(20, left=8)], moving):
        assert join_events(apart, 30) == apart


def test_the_cue_can_be_turned_off():
    assert tiny_detector().appearance
    for setting in ({"appearance.enabled": False}, {"training.synthesis": False}):
        assert "memory" not in jax.eval_shape(tiny_detector(setting).init, jax.random.key(0))
