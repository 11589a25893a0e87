"""`htsnet watch` on a pipe, a filling folder and cameras on 127.0.0.1."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import htsnet_jax
from htsnet_jax import UserError
from htsnet_jax.config import with_settings
from htsnet_jax.datasets.demo import render
from htsnet_jax.results.archive.archive import Archive
from htsnet_jax.results.score_files import fields_of
from htsnet_jax.runs.folder import RunFolder
from htsnet_jax.scoring import live
from htsnet_jax.scoring.live import LiveEvents
from htsnet_jax.scoring.stream import TrainedModel
from htsnet_jax.scoring.tracker import score_video
from htsnet_jax.video.arrays import array_source
from htsnet_jax.video.decode import read_frames
from htsnet_jax.video.decode.frame import Frame, ImagePicture
from htsnet_jax.video.decode.streams import Closed, Connection, stream_name
from htsnet_jax.video.sources import Source
from htsnet_jax.watching import folder, stream
from tests.helpers import DAY, ROOT, contents, read_csv, record, run, tables, write_video
from tests.watching.cameras import PASSWORD, camera

pytestmark = pytest.mark.skipif(os.name == "nt", reason="needs named pipes and signals")


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("live") / "a.ts", DAY, bf="0", g="20", crf="16")


def shape(line):
    """What two equal events share, wherever they are."""
    names = "cue", "left", "top", "right", "bottom"
    return (
        line["end_frame"] - line["start_frame"],
        round(line["strength"], 2),
        *map(line.get, names),
    )


def ends(lines):
    return [line for line in lines if line["type"] == "end"]


def test_a_long_stream_gives_a_file_s_events_and_faults_early(trained):
    clips = [
        render(seed, 400, kind, (150, 190))
        for seed, kind in enumerate(["runner", None, "cart"] * 3)
    ]
    frames = np.concatenate(clips)
    frames[900:1700] = 0
    frames[2050:2250, 40:64, 50:80] = 10
    model, source = RunFolder.open(trained).model(), array_source("a", frames, 10)
    expected, events = score_video(model, source)
    found = {"start": [], "end": [], "fault": []}
    for kind, item in (live_events := LiveEvents(model, "a", read_frames(source), None)):
        found[kind].append((item, live_events.tracker.reader.times[-1]))
    assert {event.cue for event in events} == {"motion", "appearance"}
    for (ended, _), event in zip(found["end"], events, strict=True):
        assert fields_of(ended) == pytest.approx(fields_of(event), abs=1e-3)
        assert any(
            now - 5 <= event.start_s <= start.end_s + 2 and now > event.start_s - 3
            for start, now in found["start"]
        )

    def covered(faults):
        return {(f.kind, n) for f in faults for n in range(f.start_frame, f.end_frame + 1)}

    assert covered(fault for fault, _ in found["fault"]) == covered(expected.faults) != set()
    assert found["fault"][0][1] < 170


def entries_in(thing):
    """How many entries all the containers and arrays hold that a scorer's objects refer to."""
    total, seen, waiting = 0, set(), [thing]
    while waiting:
        if id(thing := waiting.pop()) in seen or isinstance(thing, TrainedModel | Source):
            continue
        seen.add(id(thing))
        if isinstance(thing, np.ndarray):
            total += len(np.atleast_1d(thing))
        elif isinstance(thing, list | tuple | deque | dict | set):
            total += len(thing)
            waiting += thing.values() if isinstance(thing, dict) else thing
        elif type(thing).__module__.startswith("htsnet_jax"):
            waiting += vars(thing).values()
    return total


def test_a_stream_s_memory_stops_growing(trained, monkeypatch):
    # Shorter than by default, so that a few minutes show the steady state.
    monkeypatch.setattr(live, "_KEPT_S", 10.0)
    monkeypatch.setattr("htsnet_jax.scoring.tracker._CONTEXT_S", 3.0)
    run = RunFolder.open(trained)
    config = with_settings(run.config, {"appearance.accept_after_s": 10, "appearance.join_s": 5})
    model, lap, held = replace(run, config=config).model(), render(1, 384, "runner", (50, 90)), []
    lap[200:230] = 0

    def frames():
        for number in range(6 * len(lap)):
            if number % len(lap) == 0:
                held.append(entries_in(events))
            yield Frame(number / 10, 0.0, ImagePicture(Image.fromarray(lap[number % len(lap)])))

    events = LiveEvents(model, "a", frames(), None)
    kinds = [kind for kind, _ in events]
    assert min(kinds.count("end"), kinds.count("fault")) >= 6
    # Keeping anything of each segment would add 96 entries in each lap.
    assert np.ptp(held[2:]) < 20


def test_a_pipe_gives_predict_s_events(trained, video, score, tmp_path):
    os.mkfifo(pipe := tmp_path / "gate")
    threading.Thread(target=pipe.write_bytes, args=(video.read_bytes(),), daemon=True).start()
    lines = list(htsnet_jax.watch(trained, pipe, tmp_path / "out"))
    expected = [fields_of(event) for event in score(video)[1]]
    assert [*map(shape, ends(lines))] == [*map(shape, expected)] != []
    assert [line["start_frame"] for line in ends(lines)] == [e["start_frame"] for e in expected]
    assert (lines[0]["type"], lines[0]["video"]) == ("start", "gate")
    assert len(read_csv(tmp_path / "out/events.csv")) == len(expected)
    with pytest.raises(UserError, match="htsnet watch"):
        htsnet_jax.predict(trained, pipe, tmp_path / "other")


@pytest.mark.parametrize("scheme", ["http", "rtsp"])
def test_a_camera_s_frames_have_their_own_times(video, scheme):
    times = []
    with camera(scheme, [video]) as url, closing(Connection(url, None, None)) as connection:
        while not isinstance(item := connection.next(), Closed):
            if item:
                decoder = item.decoder
                times += [frame.time_s for frame in decoder.frames(item.packet)]
    times += [frame.time_s for frame in decoder.frames(None)]
    np.testing.assert_allclose(times, np.arange(len(DAY)) / 10, atol=1e-6)


@pytest.mark.parametrize("scheme", ["http", "rtsp"])
def test_a_camera_that_is_cut_and_restored(trained, video, score, tmp_path, caplog, scheme):
    expected, lines, stop = [shape(fields_of(e)) for e in score(video)[1]], [], threading.Event()
    with camera(scheme, [video, video]) as url:
        for line in htsnet_jax.watch(trained, url, tmp_path, stop=stop):
            lines.append(line)
            if len(ends(lines)) == 2 * len(expected):
                stop.set()
    found = [*map(shape, ends(lines))]
    assert found[: len(expected)] == expected
    gap = next(line for line in lines if line["type"] == "fault")
    assert (gap["kind"], gap["start_frame"], gap["end_frame"]) == ("not_examined", 320, 321)
    first, again = ends(lines)[0], ends(lines)[len(expected)]
    assert again["start_frame"] == pytest.approx(first["start_frame"] + 320, abs=2)
    assert again["start_s"] == pytest.approx(first["start_s"] + gap["end_s"], abs=0.2)
    assert "is lost" in caplog.text
    assert PASSWORD not in f"{lines}{caplog.text}{contents(tmp_path)}"


def test_a_slow_machine_says_so_and_skips_ahead(trained, video, monkeypatch, caplog):
    clock, stop = iter(range(10**6)), threading.Event()
    slow = {"monotonic": clock.__next__, "thread_time": time.thread_time, "time": time.time}
    monkeypatch.setattr(stream, "time", type("Slow", (), slow))
    with camera("http", [video, video]) as url:
        gap = next(x for x in htsnet_jax.watch(trained, url, stop=stop) if x["type"] == "fault")
    assert "s behind" in caplog.text
    assert gap["start_frame"] < 50 and gap["kind"] == "not_examined"


@pytest.mark.parametrize("scheme", ["http", "rtsp"])
def test_no_mistake_shows_the_password(trained, scheme, tmp_path, capsys):
    with camera(scheme, []) as url:
        for arguments in (
            ("watch", "--run", trained, url),
            ("watch", "--run", trained, url.replace("user", "other")),
            ("watch", "--run", trained, url.partition("//")[2]),
            ("watch", "--run", trained, url, url),
            ("watch", "--run", trained, "--fps", url, "-"),
            ("watch", "--run", url, "-"),
            ("predict", "--run", trained, "--out", tmp_path, url),
            (url,),
        ):
            assert run(*arguments) == 2
            assert PASSWORD not in "".join(capsys.readouterr())


@pytest.mark.parametrize(
    "url", ["u:p@ss@a.b:554/x", "u:ss/1@a.b", "u:12/ss@a.b", "a.b/u=1_p=ss", "a.b?p=x@ss", "u:ss"]
)
def test_a_stream_s_name_holds_no_part_of_a_password(url):
    assert stream_name(f"rtsp://{url}") in ("a.b", "a.b:554", "stream")


def test_a_playlist_is_not_followed(trained, video, tmp_path):
    with camera("http", [video]) as listed:
        playlist = tmp_path / "a.m3u8"
        playlist.write_text(f"#EXTM3U\n#EXT-X-TARGETDURATION:32\n#EXTINF:32,\n{listed}.ts\n")
        with camera("http", [playlist]) as url, pytest.raises(UserError, match="cannot be opened"):
            next(htsnet_jax.watch(trained, url))
        assert next(htsnet_jax.watch(trained, listed))["type"] == "start"


def test_a_filling_folder_gives_predict_s_results(trained, tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "_SETTLE_S", 0.1)
    monkeypatch.setattr(folder, "_POLL_S", 0.05)
    out, stop = tmp_path / "out", threading.Event()

    added, add = threading.Semaphore(0), Archive.add
    monkeypatch.setattr(Archive, "add", lambda *arguments: (add(*arguments), added.release()))

    def recorder():
        for part in range(4):
            record(tmp_path / "in", [part])
            added.acquire()
        stop.set()

    (tmp_path / "in").mkdir()
    threading.Thread(target=recorder, daemon=True).start()
    lines = list(htsnet_jax.watch(trained, tmp_path / "in", out, stop=stop))
    expected = htsnet_jax.predict(trained, tmp_path / "in", tmp_path / "whole")
    assert ends(lines) == [{"type": "end"} | fields_of(event) for event in expected.events]
    assert (lines[0]["type"], lines[0]["end_frame"]) == ("start", 80)
    assert tables(out) == tables(expected.out)


def test_a_signal_ends_the_open_event_and_only_json_is_printed(trained, tmp_path):
    clip = write_video(tmp_path / "a.ts", DAY[:100], bf="0", g="20")
    command = [sys.executable, "-m", "htsnet_jax", "watch", "--run", trained, "-"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, cwd=ROOT, **pipes) as process:
        process.stdin.write(clip.read_bytes())
        process.stdin.flush()
        assert json.loads(process.stdout.readline())["type"] == "start"
        process.send_signal(signal.SIGTERM)
        assert [json.loads(line)["type"] for line in process.stdout] == ["end"]
        assert process.wait() == 128 + signal.SIGTERM
        assert b"Traceback" not in process.stderr.read()
