"""Video files and frame folders as recorders write them."""

import struct
from fractions import Fraction

import numpy as np
import pytest
from PIL import Image

import htsnet_jax
from htsnet_jax import UserError
from htsnet_jax.config import Footage
from htsnet_jax.datasets.demo import render
from htsnet_jax.video.decode import read_frames
from htsnet_jax.video.decode.frame import size_within
from htsnet_jax.video.sources import Source
from htsnet_jax.video.working_frames import working_size
from tests.helpers import read_csv, read_samples, remux, write_video

CLIP = render(7, 80, "runner", (31, 55))
TIMES = np.arange(80) / 10
SIMPLE = {"g": "20", "bf": "0", "crf": "12", "sc_threshold": "0"}


def frames_of(path, fps=None):
    """Each frame's time, and the number of the clip's frame that it shows, or -1."""
    frames = list(read_frames(Source("clip", path, fps=fps)))
    shown = [
        abs(CLIP[:, ::2, ::2] - f.picture.pixels(False)[::2, ::2].astype(float))
        .sum((1, 2))
        .argmin()
        if f.picture
        else -1
        for f in frames
    ]
    return np.array([frame.time_s for frame in frames]), np.array(shown)


def assert_whole(path, fps=None, times=TIMES):
    found, shown = frames_of(path, fps)
    np.testing.assert_array_equal(shown, np.arange(80))
    np.testing.assert_allclose(found, times, atol=0.012)


def restamped(tmp_path, times):
    def change(number, packet):
        packet.pts = packet.dts = round(1000 * times[number])
        packet.time_base, packet.duration = Fraction(1, 1000), 0
        return [packet]

    return remux(write_video(tmp_path / "b.mkv", CLIP, **SIMPLE), tmp_path / "a.mkv", change)


@pytest.mark.parametrize(("name", "codec"), [("a.mjpeg", "mjpeg"), ("a.h264", "libx264")])
def test_a_raw_stream_needs_a_rate_unless_it_states_one(tmp_path, name, codec):
    path = write_video(tmp_path / name, CLIP, codec=codec, b="2M")
    if codec == "libx264":
        assert_whole(path)
        # The same parameter set, without its optional part that holds the rate.
        path = write_video(path, CLIP, profile="baseline", **SIMPLE)
        units = path.read_bytes().split(b"\0\0\1")
        path.write_bytes(b"\0\0\1".join(map(without_rate, units)))
    with pytest.raises(UserError, match=f"{name} states no frame rate.*--fps"):
        frames_of(path)
    assert_whole(path, 10)


def without_rate(unit):
    if not unit or unit[0] & 31 != 7:
        return unit
    bits, at = "".join(f"{byte:08b}" for byte in unit[4:]), 0
    for field in "nnnnbnnbbb":  # Exp-Golomb numbers and single bits, up to the VUI flag.
        at += 2 * (bits.index("1", at) - at) + 1 if field == "n" else 1
    kept = bits[:at] + "01" + "0" * (-(at + 2) % 8)
    return unit[:4] + int(kept, 2).to_bytes(len(kept) // 8) + b"\0"


def test_fps_replaces_a_files_clock_and_identifies_the_data(trained, tmp_path, caplog):
    path = write_video(tmp_path / "a.mp4", CLIP, fps=25, crf="12")
    assert_whole(path, 10)
    assert "its clock gives 25 frames a second" in caplog.text
    htsnet_jax.predict(trained, path, tmp_path / "out", 10, report=False)
    assert read_csv(tmp_path / "out/scores.csv")[-1]["time_s"] == "7.9"
    htsnet_jax.predict(trained, path, tmp_path / "out", report=False)
    assert [row["time_s"] for row in read_csv(tmp_path / "out/scores.csv")[79:]] == ["3.16"]


@pytest.mark.parametrize(
    ("times", "named"),
    [
        (np.minimum(TIMES, 4.5 + (TIMES - 4.5).clip(0) / 100), "frames 47-80"),
        (np.floor(TIMES + 1e-6), "frames 2-10, 12-20"),
        (TIMES // 0.4999 * 0.5 + np.arange(80) % 5 * 0.004, "frames 2-5, 7-10"),
        (np.where((TIMES > 2) & (TIMES < 3), 3, TIMES), "frames 23-31"),
    ],
    ids=["clamped", "whole seconds", "bursts", "a stall and a burst"],
)
def test_crowded_frames_are_spread_out_with_a_warning(tmp_path, caplog, times, named):
    assert_whole(restamped(tmp_path, times))
    assert named in caplog.text


def test_a_clock_with_no_possible_rate_is_refused(tmp_path):
    path = restamped(tmp_path, TIMES / 100)
    with pytest.raises(UserError, match=r"impossible clock.*--fps"):
        frames_of(path)
    assert_whole(path, 10)


def test_a_clock_that_is_set_back_runs_on(tmp_path, caplog):
    parts = [
        write_video(tmp_path / "b.ts", half, crf="12").read_bytes() for half in np.split(CLIP, 2)
    ]
    (tmp_path / "a.ts").write_bytes(b"".join(parts))
    found, shown = frames_of(tmp_path / "a.ts")
    np.testing.assert_allclose(found, TIMES, atol=0.012)
    np.testing.assert_array_equal(shown, np.arange(80))
    assert "jumps back at frame 41" in caplog.text


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts", "avi"])
@pytest.mark.parametrize("b_frames", ["0", "2"])
def test_frames_before_the_first_key_frame_keep_their_place(tmp_path, suffix, b_frames):
    headers = {"x264-params": "repeat-headers=1"}
    whole = write_video(tmp_path / f"b.{suffix}", CLIP, **SIMPLE | {"bf": b_frames} | headers)
    path = remux(whole, tmp_path / f"a.{suffix}", lambda n, packet: [packet] * (n >= 5))
    _, shown = frames_of(path)
    np.testing.assert_array_equal(shown, [-1] * 15 + list(range(20, 80)))


def test_frames_that_are_dropped_after_a_loss_keep_their_number(score, tmp_path, caplog):
    options = {"x265-params": "keyint=20:min-keyint=20:bframes=0:open-gop=0:log-level=none"}
    whole = write_video(tmp_path / "b.mp4", CLIP, codec="libx265", crf="12", **options)
    path = remux(whole, tmp_path / "a.mp4", lambda n, packet: [packet] * (n not in (28, 29)))
    times, shown = frames_of(path)
    np.testing.assert_allclose(times, np.delete(TIMES, [28, 29]))
    np.testing.assert_array_equal(shown[38:], np.arange(40, 80))
    # Some versions of FFmpeg conceal the loss in place of dropping what depends on it.
    if (shown < 0).any():
        (fault,) = score(path)[0].faults
        assert (fault.start_frame, fault.end_frame) == (28, 39)
        assert "frames 29-38 are broken" in caplog.text


@pytest.mark.parametrize("suffix", ["avi", "mkv"])
def test_a_packet_with_no_picture_is_no_frame(tmp_path, suffix):
    av, note = pytest.importorskip("av"), b"\x06\x05\x10recorder-channel\x80"
    stamps = iter(range(999))

    def change(number, packet):
        prefix = b"\0\0\0\1" if suffix == "avi" else len(note).to_bytes(4)
        packets = [packet, av.Packet(prefix + note)][: 1 + packet.is_keyframe]
        for own in packets:
            own.pts = own.dts = next(stamps) if suffix == "avi" else number
            own.time_base = Fraction(1, 10)
        return packets

    whole = write_video(tmp_path / f"b.{suffix}", CLIP, **SIMPLE)
    _, shown = frames_of(remux(whole, tmp_path / f"a.{suffix}", change))
    np.testing.assert_array_equal(shown, np.arange(80))


@pytest.mark.parametrize("count", [0, 79, 81, 9999, 2**30, 2**32 - 1])
def test_a_wrong_count_in_the_header_is_no_truncation(tmp_path, count):
    data = bytearray(write_video(tmp_path / "a.avi", CLIP, codec="mjpeg", b="5M").read_bytes())
    for header, offset in ((b"avih", 24), (b"strh", 40)):
        struct.pack_into("<I", data, data.index(header) + offset, count)
    (tmp_path / "a.avi").write_bytes(data)
    assert_whole(tmp_path / "a.avi")
    (tmp_path / "a.avi").write_bytes(data[: data.index(b"00dc", len(data) // 2)])
    with pytest.raises(UserError, match="truncated"):
        frames_of(tmp_path / "a.avi")


@pytest.mark.parametrize(
    ("name", "codec", "sound"),
    [("a.wmv", "wmv2", "wmav2"), ("a.mkv", "libx264", "mp2"), ("a.flv", "libx264", "aac")],
)
def test_sound_that_runs_longer_is_no_truncation(tmp_path, name, codec, sound):
    av = pytest.importorskip("av")
    with av.open(str(tmp_path / name), "w") as file:
        video = file.add_stream(codec, 10, {"b": "3M"}, width=128, height=96)
        audio = file.add_stream(sound, 16000, layout="mono", bit_rate=32000)
        for frame in CLIP:
            file.mux(video.encode(av.VideoFrame.from_ndarray(frame, "gray")))
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 12 * 16000), "f"), "fltp", "mono")
        silence.sample_rate, silence.pts = 16000, 0
        file.mux(video.encode() + audio.encode(silence) + audio.encode())
    assert_whole(tmp_path / name)


@pytest.mark.parametrize("turns", range(4))
def test_a_mirrored_display_matrix_is_honoured(tmp_path, turns):
    stored = np.rot90(CLIP[:, :, ::-1], -turns, axes=(1, 2))
    data = bytearray(write_video(tmp_path / "a.mp4", stored, crf="12").read_bytes())
    # The matrix shows (x, y) at (ax + cy, bx + dy).
    a, b, c, d = [(-1, 0, 0, 1), (0, -1, -1, 0), (1, 0, 0, -1), (0, 1, 1, 0)][turns]
    matrix = [x << 16 for x in (a, b, 0, c, d)]
    struct.pack_into(">5i", data, data.rindex(b"tkhd") + 44, *matrix)
    (tmp_path / "a.mp4").write_bytes(data)
    assert_whole(tmp_path / "a.mp4")


def test_pixels_that_are_not_square_set_the_working_size_and_the_pictures(tmp_path):
    path = write_video(tmp_path / "a.mkv", CLIP[:, :, ::2], **{"x264-params": "sar=2/1"})
    source = Source("a", path)
    assert working_size(source, Footage()) == (96, 128)
    assert size_within(next(read_frames(source)).picture, 360) == (128, 96)


@pytest.mark.parametrize(
    ("white", "dtype"), [(1023, "u2"), (4095, "u2"), (4095, "i4"), (1, "f4"), (255, "f4")]
)
def test_deep_pictures_keep_their_range(tmp_path, white, dtype):
    for number, frame in enumerate(CLIP[:9]):
        Image.fromarray((frame / 255 * white).astype(dtype)).save(tmp_path / f"{number}.tif")
    samples, _ = read_samples(tmp_path, 5)
    np.testing.assert_array_equal([sample.pixels for sample in samples], CLIP[:9])


@pytest.mark.parametrize(
    "name",
    [
        lambda i: f"frame_{5 * i:06}",
        lambda i: f"{1709668653000 + round(i * 100.3)}",
        lambda i: f"cam1_20270102_{(115956 if i < 40 else 119996) + i // 10}_{i % 10:02}",
        lambda i: f"{1709668653 + i // 10}.{i % 10 * 100 + i // 10:03}",
        lambda i: f"{(235956 if i < 40 else -4) + i // 10:06}_{i % 10}",
    ],
    ids=["steps", "milliseconds", "restarting", "restarting milliseconds", "midnight"],
)
def test_frame_numbers_may_count_in_steps_or_restart_each_second(tmp_path, name):
    for number, frame in enumerate(CLIP):
        Image.fromarray(frame).save(tmp_path / f"{name(number)}.pgm")
    assert_whole(tmp_path, 10)
    for number in (24, 50):
        (tmp_path / f"{name(number)}.pgm").unlink()
    _, shown = frames_of(tmp_path, 10)
    assert (len(shown), np.flatnonzero(shown < 0).tolist()) == (80, [24, 50])


def test_two_videos_in_one_folder_are_not_joined(tmp_path):
    for name in ("cam1_1", "cam1_2", "cam2_1", "cam2_2"):
        Image.fromarray(CLIP[0]).save(tmp_path / f"{name}.png")
    with pytest.raises(UserError, match=r"frames of 2 videos.*a folder of its own"):
        frames_of(tmp_path, 10)


@pytest.mark.parametrize(
    ("name", "frames", "broken"),
    [
        ("video/clamped.mp4", 200, 0),
        ("video/late-keyframe.mp4", 195, 15),
        ("video/late-keyframe-2.mkv", 195, 15),
        ("video/one-too-many.avi", 200, 0),
        ("video/empty-chunks.avi", 200, 0),
        ("video/no-rate.h264", 200, 0),
        ("frames/every-fifth", 30, 0),
        ("frames/milliseconds", 30, 0),
    ],
)
def test_reported_cases(real_data, name, frames, broken):
    found = list(read_frames(Source("a", real_data / "cases" / name, fps=10)))
    assert (len(found), sum(frame.picture is None for frame in found)) == (frames, broken)
