"""Footage in the forms that people have it, and with the faults that it comes with."""

import numpy as np
import pytest
from PIL import Image

import htsnet_jax
from htsnet_jax import UserError
from htsnet_jax.config import Footage
from htsnet_jax.datasets.demo import SIZE, render, write_frames
from htsnet_jax.runs.folder import RunFolder
from htsnet_jax.video.segments import segments_of
from htsnet_jax.video.sources import Source
from htsnet_jax.video.working_frames import working_size
from tests.helpers import STREAMED, read_samples, tiny, write_video

CLIP = render(7, 80, "runner", (31, 55))


def read(path, fps=None, footage=None, size=SIZE):
    samples, sampler = read_samples(path, fps, footage, size)
    return samples, sampler.times


def assert_is_the_clip(path, fps=None, frames=80, error=3):
    samples, times = read(path, fps)
    assert len(times) == frames
    found = np.stack([sample.pixels for sample in samples]).astype(float)
    # Where the movers are, so that a wrong frame would show.
    assert abs(found - CLIP[::2])[CLIP[::2] < 100].mean() < 3 * error
    assert abs(found - CLIP[::2]).mean() < error


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a b.é.mp4", "libx264"),
        ("a.avi", "libx264"),
        ("a.AVI", "mjpeg"),
        ("a.mkv", "libx264"),
        ("a.mov", "libx264"),
        ("a.webm", "libvpx-vp9"),
        ("a.ts", "libx264"),
    ],
)
def test_containers(tmp_path, name, codec):
    colour = CLIP[..., None].repeat(3, axis=-1)
    assert_is_the_clip(write_video(tmp_path / name, colour, codec=codec, b="2M"))


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_rotation_metadata(tmp_path, turns):
    lying = np.rot90(CLIP, -turns, axes=(1, 2))
    assert_is_the_clip(write_video(tmp_path / "a.mp4", lying, rotation=90 * turns, crf="10"))


def test_a_variable_rate_is_read_by_its_timestamps(tmp_path):
    kept = [i for i in range(80) if i < 30 or i % 2 == 0]
    path = write_video(tmp_path / "a.mp4", CLIP[kept], times=np.array(kept) / 10, crf="10")
    assert_is_the_clip(path, frames=len(kept))


@pytest.mark.parametrize(("suffix", "bits"), [("JPG", 8), ("png", 16), ("TIF", 16), ("bmp", 8)])
def test_frame_folders(tmp_path, suffix, bits):
    for number, frame in enumerate(CLIP, start=1):
        pixels = frame if bits == 8 else frame.astype(np.uint16) * 257
        options = {"quality": 95} if suffix == "JPG" else {}
        Image.fromarray(pixels).save(tmp_path / f"{number}.{suffix}", **options)
    for stray in (".DS_Store", f"._1.{suffix}", "Thumbs.db"):
        (tmp_path / stray).write_bytes(b"\0")
    assert_is_the_clip(tmp_path, 10)
    with pytest.raises(UserError, match="--fps"):
        read(tmp_path)


def test_another_size_and_rate_are_reported_in_the_inputs_own_terms(score, tmp_path):
    write_frames(tmp_path / "plain", CLIP)
    large = [np.asarray(Image.fromarray(f).resize((385, 289), Image.BICUBIC)) for f in CLIP]
    path = write_video(tmp_path / "a.avi", np.repeat(large, 3, axis=0), 30, "mjpeg", b="20M")
    (plain, _), (other, (event,)) = score(tmp_path / "plain", 10), score(path)
    assert len(other.scores) == 240
    assert abs(other.scores[::3] - plain.scores).max() < 0.1
    assert event.start_frame < 3 * 36 < 3 * 50 < event.end_frame
    assert abs(other.peaks[3 * 40] - 3 * plain.peaks[40]).max() <= 15


def test_a_clip_shorter_than_a_segment(score, tmp_path, caplog):
    for frames in (1, 4):
        video, _ = score(write_video(tmp_path / f"{frames}.mp4", CLIP[:frames]))
        assert len(video.scores) == frames
        assert np.isfinite(video.scores).all()
    assert "shorter than a segment" in caplog.text


def test_one_video_is_enough_to_train_on(tmp_path):
    (tmp_path / "train").mkdir()
    write_video(tmp_path / "train/long.mp4", render(0, 800))
    htsnet_jax.train(tiny({"steps": 2, "fps": None} | STREAMED), tmp_path, tmp_path / "run")
    assert 0.5 <= RunFolder.open(tmp_path / "run").threshold() < 1


def test_no_segment_spans_a_gap(tmp_path):
    times = np.arange(80) / 10 + 3600 * (np.arange(80) >= 40)
    samples, found = read(write_video(tmp_path / "a.mkv", CLIP, times=times))
    np.testing.assert_allclose(found, times, atol=1e-3)
    valid = [s.time_s for s in segments_of(samples, Footage()) if s.values is not None]
    assert len(valid) >= 15
    assert all(time < 3.55 or time > 3604.35 for time in valid)


def test_a_broken_or_missing_frame_keeps_its_place_and_raises_no_alarm(score, tmp_path, caplog):
    write_frames(folder := tmp_path / "calm", render(8, 80))
    whole, _ = score(folder, 10)
    (folder / "0021.pgm").write_bytes(b"P5 broken")
    (folder / "0051.pgm").unlink()
    video, events = score(folder, 10)
    assert (len(video.scores), events) == (80, [])
    assert abs(video.scores - whole.scores).max() < 0.1
    assert len(caplog.messages) == 2
    assert "frame 21 is broken (0021.pgm" in caplog.messages[0]
    assert "frame 51 is missing" in caplog.messages[1]
    assert [(f.start_frame, f.end_frame) for f in video.faults] == [(21, 21), (51, 51)]
    for number in (2, 3, 4, 5):
        (folder / f"000{number}.pgm").unlink()
    with pytest.raises(UserError, match=r"5 of 80 frames are missing, first after 0001\.pgm"):
        score(folder, 10)


def test_a_broken_frame_in_a_video_file_keeps_its_place(tmp_path, caplog):
    data = bytearray(write_video(tmp_path / "a.avi", CLIP, codec="mjpeg").read_bytes())
    start = [i for i in range(len(data)) if data[i : i + 3] == b"\xff\xd8\xff"][20]
    end = data.index(b"\xff\xd9", start)
    data[start:end] = bytes(end - start)
    (tmp_path / "a.avi").write_bytes(data)
    samples, sampler = read_samples(tmp_path / "a.avi")
    assert len(sampler.times) == 80
    assert np.flatnonzero(~sampler.readable).tolist() == [20]
    assert all(sample.pixels is not None for sample in samples)
    assert "frame 21 is broken" in caplog.text


@pytest.mark.parametrize("share", [0, 0.6, 0.85])
@pytest.mark.parametrize(
    ("name", "codec", "container"),
    [
        ("a.mp4", "libx264", {}),
        ("a.mp4", "libx264", {"movflags": "faststart"}),
        ("a.avi", "mjpeg", {}),
        ("a.mkv", "libx264", {}),
        ("a.webm", "libvpx", {}),
        ("a.wmv", "wmv2", {}),
    ],
)
def test_a_truncated_file_is_refused(tmp_path, name, codec, container, share):
    path = write_video(tmp_path / name, CLIP, codec=codec, container=container)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(UserError, match=f"{name}.*{'truncated' if share else 'empty'}"):
        read(path)


def test_what_is_not_a_video_is_refused(tmp_path):
    (tmp_path / "text.mp4").write_text("<html>404</html>" * 99)
    Image.fromarray(CLIP[0]).save(tmp_path / "photo.png")
    for name in ("text.mp4", "photo.png"):
        with pytest.raises(UserError, match=name):
            read(tmp_path / name)


def test_frames_over_8k_are_refused(tmp_path):
    wide = np.zeros((2, 16, 8200), np.uint8)
    write_frames(tmp_path / "folder", wide)
    for path in (tmp_path / "folder", write_video(tmp_path / "a.avi", wide, codec="mjpeg")):
        with pytest.raises(UserError, match="larger than 8K"):
            read(path, 10)


def test_resolution_crop_and_ignored_areas(tmp_path):
    write_frames(folder := tmp_path / "a", CLIP[:2])
    source = Source("a", folder, fps=10)
    assert working_size(source, Footage(max_rows=48)) == (48, 64)
    footage = Footage(crop=(0.5, 0.25, 1, 1), ignore=((0.75, 0, 1, 0.5),))
    (sample,), _ = read(folder, 10, footage, working_size(source, footage))
    expected = CLIP[0].copy()
    expected[:50, 94:] = 128  # With a margin, since stabilising may move the area.
    np.testing.assert_array_equal(sample.pixels, expected[24:, 64:])


def test_another_camera_is_told_from_other_light(score, tmp_path, caplog):
    write_frames(tmp_path / "dusk", (CLIP * 0.6).astype(np.uint8))
    assert score(tmp_path / "dusk", 10)[0].other_camera is None
    write_frames(tmp_path / "turned", np.concatenate([CLIP, CLIP[:, ::-1], CLIP[:, ::-1]]))
    assert "another camera" in score(tmp_path / "turned", 10)[0].other_camera
    assert caplog.text.count("another camera") == 1


def test_a_few_seconds_of_another_picture_are_no_other_camera(score, tmp_path):
    clip = render(8, 300)
    clip[100:150] = clip[100:150, ::-1] // 4
    write_frames(tmp_path / "lights", clip)
    assert score(tmp_path / "lights", 10)[0].other_camera is None
