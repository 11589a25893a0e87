"""Any frame rate gives the right motion, and what is not examined is listed."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

import htsnet_jax
from htsnet_jax.config import Footage
from htsnet_jax.datasets.demo import render, write_frames
from htsnet_jax.runs.folder import RunFolder
from htsnet_jax.video.input_spec import InputKind, InputSpec
from htsnet_jax.video.readers import VideoReader, whole_video
from htsnet_jax.video.sources import Source
from tests.helpers import STREAMED, Page, read_csv, read_samples, run, tiny, write_video

CLIP = render(7, 120, "runner", (51, 90))


def shown_at(times):
    """A picture whose left half tells the time, and whose right half changes a lot each time."""
    clip = np.random.default_rng(0).integers(40, 220, (len(times), 16, 32)).astype(np.uint8)
    clip[:, :, :16] = (20 + 10 * np.array(times) % 200)[:, None, None].round()
    return clip


@dataclass
class Recording:
    times: np.ndarray
    pictures: np.ndarray
    """For each frame, the frame whose picture it repeats."""
    rate: float


@st.composite
def recordings(draw):
    rate = draw(st.sampled_from([0.5, 1, 2, 3, 5, 6, 7.5, 10, 12, 25]))
    rng, count = np.random.default_rng(draw(st.integers(0, 99))), int(8 * rate) + 3
    jitter = draw(st.sampled_from([0, 0.2])) * (rate > 2)
    times = (np.arange(count) + jitter * rng.uniform(-1, 1, count)) / rate
    times[draw(st.integers(1, count - 1)) :] += draw(st.sampled_from([0, 1, 5, 7 * 3600]))
    kept = (rng.random(count) >= draw(st.sampled_from([0, 0.05, 0.4]))) | (np.arange(count) < 3)
    times = (times[kept] - times[0]).round(3)
    repeats = draw(st.sampled_from([1, 1, 2, 3, 10]))
    return Recording(times, np.arange(len(times)) // repeats * repeats, rate)


@given(recordings())
def test_every_frame_is_examined_or_listed_with_its_number_and_time(tmp_path_factory, recording):
    times, pictures = recording.times, recording.pictures
    path = tmp_path_factory.mktemp("clip") / "a.mkv"
    write_video(path, shown_at(times)[pictures], times=times, qp="0")
    spec, footage = InputSpec(InputKind.FRAMES, 5, (16, 32)), Footage(stabilise=False)
    reader = VideoReader(spec, footage, None)
    segments = whole_video(reader, Source("a", path))
    examined = [s for s in segments if s.values is not None and s.shows_motion]
    np.testing.assert_allclose(reader.times, times, atol=1e-6)

    listed = np.zeros(len(times), bool)
    for fault in reader.faults("a"):
        listed[fault.start_frame - 1 : fault.end_frame] = True
        ends = times[[fault.start_frame - 1, fault.end_frame - 1]]
        np.testing.assert_allclose([fault.start_s, fault.end_s], ends, atol=1e-6)
    centres = np.array([segment.time_s for segment in examined])
    near = abs(times[:, None] - centres).min(axis=1, initial=9) <= 0.8 + 1e-6
    assert (near | listed).all()

    new = times[np.unique(pictures)]
    steps = np.diff(np.append(new, times[-1]))
    if steps.max() <= 0.55:
        assert not listed.any()
        # Each sample shows its own time, so the motion between two is that of 0.2 s.
        for segment in (s for s in examined if s.time_s + 0.4 <= new[-1]):
            wanted = 20 + 10 * (segment.time_s + 0.2 * np.arange(-2, 3))
            np.testing.assert_allclose(segment.values[:, 8, 4], wanted, atol=1.8)
    # The first picture may just be a quiet scene, and so may the last, or one that stays for long.
    for start, end in pairwise(new[1:]):
        assert not 2.1 < end - start < 20 or listed[(times > start) & (times <= end)].all()
    assert listed[1:][np.diff(times) > 2.1].all()


@pytest.mark.parametrize(
    "shown",
    [
        np.arange(120) // 3 * 3,
        np.flatnonzero(np.arange(120) % 4 != 3),
        np.flatnonzero(np.arange(120) % 5 % 2 == 0),
        np.flatnonzero((np.arange(120) < 55) | (np.arange(120) % 3 == 0)),
    ],
    ids=["padded", "7.5 fps", "6 fps", "dusk"],
)
def test_a_lower_rate_loses_no_event_and_raises_none(score, tmp_path, shown):
    times = (np.arange(120) if len(shown) == 120 else shown) / 10
    video, (event,) = score(write_video(tmp_path / "a.mkv", CLIP[shown], times=times, crf="15"))
    assert 4.5 < event.start_s < 6 < event.end_s < 9.5
    assert roc_auc_score((times >= 5) & (times < 9), video.scores) > 0.95
    assert video.faults == []


def test_two_frames_a_second_train_with_no_setting(tmp_path):
    (tmp_path / "train").mkdir()
    write_video(tmp_path / "train/a.mp4", render(0, 400)[::5], fps=2, crf="15")
    assert len(read_samples(tmp_path / "train/a.mp4")[0]) == 198
    htsnet_jax.train(tiny({"steps": 2, "fps": None} | STREAMED), tmp_path, tmp_path / "run")
    assert RunFolder.open(tmp_path / "run").finished


@pytest.mark.parametrize("padded", [False, True])
def test_slower_footage_is_scored_by_appearance_and_says_so(score, tmp_path, padded):
    clip = render(20, 300)[::10]
    clip[8:22, 50:74, 40:70] = 30
    write_frames(tmp_path / "a", clip.repeat(10, axis=0) if padded else clip)
    video, (event,) = score(tmp_path / "a", 10 if padded else 1)
    assert event.cue == "appearance" and 8 < event.start_s < event.end_s < 22
    assert {fault.kind for fault in video.faults} == {"not_examined"}
    assert sum(fault.end_s - fault.start_s for fault in video.faults) > 28


def test_no_event_spans_a_gap_and_the_overlay_survives_it(trained, tmp_path, capsys):
    times = np.arange(120) / 10 + 7 * 3600 * (np.arange(120) >= 70)
    path, out = write_video(tmp_path / "a.mkv", CLIP, times=times, crf="15"), tmp_path / "out"
    assert run("predict", "--run", trained, "--out", out, "--overlay", path) == 0
    first, second = read_csv(out / "events.csv")
    assert int(first["end_frame"]) <= 70 < int(second["start_frame"])
    (fault,) = read_csv(out / "faults.csv")
    assert list(fault.values()) == ["a", "70", "71", "6.9", "25207.0", "not_examined", "", ""]
    assert len(read_samples(out / "a.overlay.mp4")[1].times) == 120
    assert "Motion was not examined in 2 of 120 frames (25,200 s)" in capsys.readouterr().out
    assert "but some footage could not be checked" in Page(out / "report.html").text
    assert 'rect class="fault"' in (out / "report.html").read_text()
