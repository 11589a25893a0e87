"""Decoding in threads, from a time, and copying a clip's packets."""

import numpy as np
import pytest

from htsnet_jax.datasets.demo import render
from htsnet_jax.results.report.h264 import copy_h264
from htsnet_jax.video.decode import files, read_frames
from htsnet_jax.video.sources import Source
from tests.helpers import write_video

CLIP = render(3, 90, "cart", (20, 60))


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
