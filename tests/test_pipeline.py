"""What makes scoring quick changes no result: strips, reading ahead, and decoding in threads."""

import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import htsnet_jax
from htsnet_jax.datasets.demo import render
from htsnet_jax.results.report.h264 import copy_h264
from htsnet_jax.scoring.strips import strips_of
from htsnet_jax.video.decode import files, read_frames
from htsnet_jax.video.sources import Source
from tests.helpers import write_video

CLIP = render(3, 90, "cart", (20, 60))


@given(
    st.lists(st.sampled_from(["next", "invalid", "still"]), min_size=1, max_size=8),
    st.integers(1, 7),
)
def test_strips_hold_every_segment_and_share_the_frames_of_an_unbroken_run(kinds, stride):
    segments = [
        {"next": i * stride + np.arange(1, 6), "invalid": None, "still": np.full(5, -i)}[kind]
        for i, kind in enumerate(kinds)
    ]
    strips = list(strips_of(segments, np.zeros(5, int), 8, stride))
    found = [
        frames[start : start + 5] for frames, starts, count in strips for start in starts[:count]
    ]
    for expected, own in zip(segments, found, strict=True):
        assert expected is None or own.tolist() == expected.tolist()
    assert {len(strip.frames) for strip in strips} == {5 + 7 * min(5, stride)}
    assert len(strips) == 1 or set(kinds) != {"next"}


def pictures(path):
    return [f.picture and f.picture.pixels(False) for f in read_frames(Source("a", path))]


@pytest.mark.parametrize("b_frames", ["0", "2"])
@pytest.mark.parametrize("damaged", [(), (30,), (41, 42, 43), (88,)])
def test_frame_threads_give_the_same_frames_and_faults(tmp_path, monkeypatch, b_frames, damaged):
    av, path = pytest.importorskip("av"), tmp_path / "a.mp4"
    with av.open(str(write_video(path, CLIP, bf=b_frames, g="20"))) as file:
        starts = [packet.pos for packet in file.demux(video=0)]
    with path.open("r+b") as file:
        for number in damaged:
            file.seek(starts[number])
            file.write(b"\x7f" * 8)
    expected = pictures(path)
    monkeypatch.setattr(files, "_THREADED_PIXELS", 0)
    found = pictures(path)
    assert [p is None for p in found] == [p is None for p in expected]
    assert any(p is None for p in found) == bool(damaged)
    np.testing.assert_equal(found[:20], expected[:20])


@pytest.mark.parametrize("name", ["a.mp4", "a.ts", "a.mkv"])
@pytest.mark.parametrize("b_frames", ["0", "2"])
def test_a_copied_clip_has_the_footage_s_own_pictures(tmp_path, name, b_frames):
    path = write_video(tmp_path / name, CLIP, bf=b_frames, g="20")
    assert copy_h264(Source("a", path), 3, 7, tmp_path / "clip.mp4", {})
    np.testing.assert_equal(pictures(tmp_path / "clip.mp4")[:41], pictures(path)[30:71])


@pytest.mark.parametrize("refresh", ["0", "1"])
def test_reading_from_a_time_gives_the_pictures_from_that_time(tmp_path, refresh):
    options = {"x264-params": f"bframes=0:keyint=20:scenecut=0:intra-refresh={refresh}"}
    path = write_video(tmp_path / "a.mp4", CLIP.repeat(4, 2), **options)
    expected = pictures(path)
    for first in (26, 46, 58):
        frames = read_frames(Source("a", path), quiet=True, start_s=(first - 0.5) / 10)
        np.testing.assert_equal(
            [f.picture and f.picture.pixels(False) for f in frames], expected[first:]
        )


def test_an_interrupted_predict_leaves_no_reader_running(trained, tmp_path, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    clips = [write_video(tmp_path / f"{i}.mp4", np.tile(CLIP[i:], (12, 1, 1))) for i in range(3)]
    monkeypatch.setattr("htsnet_jax.scoring.stream.StreamScorer.push", interrupted)
    with pytest.raises(KeyboardInterrupt):
        htsnet_jax.predict(trained, clips, tmp_path / "out")
    assert not [thread for thread in threading.enumerate() if "_read" in thread.name]
