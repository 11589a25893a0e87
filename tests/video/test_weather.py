"""A shaking, flickering, noisy, frozen or dark camera."""

import jax
import numpy as np
import pytest
from scipy import ndimage

from htsnet_jax.config import Training
from htsnet_jax.datasets.demo import render, write_frames
from htsnet_jax.scoring.events import find_events, threshold_for
from htsnet_jax.training.synthetic.weather import disturb
from htsnet_jax.video.stabilise import Stabiliser
from tests.helpers import read_csv, read_samples, write_video

CALM = render(8, 150)
EMPTY = np.median(CALM, axis=0)


def grey(clip):
    return np.rint(clip).clip(0, 255).astype(np.uint8)


def shaken(clip, pixels, degrees=0.0):
    rng, frames = np.random.default_rng(0), []
    for frame in clip.astype(float):
        turned = ndimage.rotate(
            frame, rng.uniform(-degrees, degrees), reshape=False, mode="nearest"
        )
        frames.append(ndimage.shift(turned, rng.uniform(-pixels, pixels, 2), mode="nearest"))
    return grey(frames)


def flickering(clip, depth=0.15):
    return grey(clip * (1 + depth * np.sin(1.9 * np.arange(len(clip))))[:, None, None])


def banded(clip):
    phases = np.arange(clip.shape[1]) / 12 + 1.3 * np.arange(len(clip))[:, None]
    return grey(clip * (1 + 0.1 * np.sin(phases))[..., None])


def stabilised(clip):
    stabiliser = Stabiliser()
    return np.array([stabiliser(frame, i / 5) for i, frame in enumerate(clip)])


@pytest.mark.parametrize(
    "change",
    [
        lambda clip: shaken(clip, 0.7),
        lambda clip: shaken(clip, 3),
        lambda clip: shaken(clip, 1, degrees=0.7),
        flickering,
        lambda clip: flickering(shaken(clip, 1)),
        banded,
    ],
    ids=["slight", "strong", "rolling", "flicker", "both", "bands"],
)
def test_stabilising_removes_the_cameras_own_change_and_keeps_a_movers(change):
    scene = 120 + 250 * ndimage.gaussian_filter(np.random.default_rng(1).normal(size=(96, 128)), 2)
    clip = grey(np.repeat(scene[None], 30, axis=0))
    for i, frame in enumerate(clip):
        frame[10:30, 10 + 3 * i : 22 + 3 * i] = 10
    before, after = (
        np.diff(x.astype(float), axis=0) for x in (change(clip), stabilised(change(clip)))
    )
    assert after[:, 40:-8, 8:-8].std() < 0.2 * before[:, 40:-8, 8:-8].std()
    assert (abs(after[:, 16:24]) > 40).sum(axis=(1, 2)).min() > 24


def test_a_calm_cameras_frames_pass_unchanged():
    clip = render(7, 80, "cart", (10, 70))[::2]
    np.testing.assert_array_equal(stabilised(clip), clip)


@pytest.mark.parametrize(
    "change",
    [
        lambda clip: shaken(clip, 1.5),
        flickering,
        lambda clip: grey(clip + np.random.default_rng(0).normal(0, 7, clip.shape)),
        lambda clip: grey(0.3 * clip),
    ],
    ids=["shake", "flicker", "noise", "dim"],
)
def test_a_run_from_a_calm_day_holds_on_a_rough_one(score, tmp_path, change):
    write_frames(tmp_path / "a", change(render(7, 150, "runner", (91, 120))))
    video, (event,) = score(tmp_path / "a", 10)
    assert abs(event.start_frame - 91) < 10 and abs(event.end_frame - 120) < 10
    assert video.faults == []


def test_each_disturbance_goes_to_its_share_of_the_crops():
    flat = np.full((400, 5, 16, 16), 100, np.float32)
    make, key = jax.jit(disturb, static_argnums=2), jax.random.key(0)
    found = np.array(make(key, flat, Training(disturbed=0.25, relit=0, shaded=0, snow=0.5)))
    # Only noise makes most pixels differ from both of their neighbours in opposite ways.
    steps = np.diff(found, axis=3)
    assert 0.19 < ((steps[..., 1:] * steps[..., :-1] < -1).mean(axis=(1, 2, 3)) > 0.3).mean() < 0.31
    untouched = (found == 100).all(axis=(1, 2, 3)).mean()
    assert untouched == pytest.approx(0.75**3 * 0.5**2, abs=0.07)
    found = np.array(make(key, flat, Training(disturbed=0, relit=0.25, shaded=0, low_rate=0)))
    assert 0.19 < (found != 100).any(axis=(1, 2, 3)).mean() < 0.31
    found = np.array(make(key, flat, Training(disturbed=0, relit=0, shaded=0.5, low_rate=0)))
    # A small crop may lie wholly in the sun. Shadows only darken, and hardly move.
    assert 0.25 < (found < 100).any(axis=(1, 2, 3)).mean() < 0.55 and found.max() == 100
    assert abs(np.diff(found, axis=1)).mean() < 0.1 * abs(np.diff(found, axis=2)).mean()

    squares = flat * np.arange(5, dtype="f")[:, None, None] ** 2 / 100
    found = np.array(make(key, squares, Training(disturbed=0, relit=0, shaded=0, low_rate=0.5)))[
        :, :, 0, 0
    ]
    rows, counts = np.unique(found, axis=0, return_counts=True)
    assert rows.tolist() == [[0, 1, 4, 9, 16], [0, 1, 5, 9, 16], [0, 2, 4, 10, 16]]
    assert 170 < counts[0] < 230


@pytest.mark.parametrize("busy", [True, False], ids=["in mid-motion", "with its noise"])
@pytest.mark.parametrize("stop", [110, 150])
def test_a_frozen_picture_is_a_fault(score, tmp_path, busy, stop):
    clip = CALM.copy() if busy else grey(EMPTY + np.random.default_rng(0).normal(0, 3, CALM.shape))
    clip[40:stop] = clip[40]
    (fault,) = score(write_video(tmp_path / "a.mp4", clip, crf="14", g="30"))[0].faults
    assert fault.kind == "frozen"
    np.testing.assert_allclose([fault.start_frame, fault.end_frame], [41, stop], atol=2)


@pytest.mark.parametrize("level", [3, 90])
def test_a_dark_or_blank_picture_is_a_fault(score, tmp_path, level):
    clip = CALM.copy()
    clip[40:110] = level
    video, events = score(path := write_video(tmp_path / "a.mp4", clip))
    (fault,) = video.faults
    assert (fault.kind, events, video.other_camera) == ("dark", [], None)
    np.testing.assert_allclose([fault.start_frame, fault.end_frame], [41, 110], atol=2)
    # It sets no threshold, and is not trained on.
    assert threshold_for([video], 1, lambda level: len(find_events(video, level, 2))) < 0.5
    assert not any(sample.trainable for sample in read_samples(path)[0][20:55])

    video, events = score(write_video(path, clip[40:110]))
    assert ([fault.kind for fault in video.faults], events) == (["dark"], [])


def test_an_empty_quiet_room_at_night_is_no_fault(score, tmp_path):
    clip = grey(np.repeat(0.25 * EMPTY[None], 200, axis=0))
    for i in range(30):  # Someone walks out, and later another walks in.
        clip[i, 30:60, 80 + 2 * i : 92 + 2 * i] = clip[
            170 + i, 30:60, max(0, 2 * i - 12) : 2 * i
        ] = 0
    for second in range(20):  # A clock ticks in a corner.
        clip[10 * second :, 2:5, 2:5] = 255 * (second % 2)
    assert score(write_video(tmp_path / "a.mp4", clip))[0].faults == []


def test_a_quiet_room_between_two_switches_of_the_light_is_no_fault(score, tmp_path):
    clip = grey(np.repeat(EMPTY[None], 400, axis=0))
    clip[50:350] //= 3
    assert score(write_video(tmp_path / "a.mp4", clip))[0].faults == []


def test_a_door_that_swings_shut_is_no_freeze(score, tmp_path):
    clip = grey(np.repeat(EMPTY[None], 200, axis=0))
    for i in range(200):
        clip[i, :, : round(60 * np.sin(min(i, 30) / 30 * np.pi / 2))] = 40
    assert score(write_video(tmp_path / "a.mp4", clip))[0].faults == []


def test_faults_csv_is_always_written(trained):
    assert read_csv(trained / "eval/faults.csv") == []
    header = "video,start_frame,end_frame,start_s,end_s,kind,start_time,end_time\n"
    assert (trained / "eval/faults.csv").read_text() == header
