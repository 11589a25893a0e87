"""`htsnet watch` on cameras that hang, lie about the time, or need TLS. All are on 127.0.0.1."""

import hashlib
import shutil
import socket
import ssl
import subprocess
import threading
import time
import urllib.request
from contextlib import contextmanager, suppress
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

import htsnet_jax
from htsnet_jax import UserError
from htsnet_jax.video.clock import LiveClock
from htsnet_jax.watching import stream
from tests.helpers import DAY, remux, write_video
from tests.watching.cameras import PASSWORD, camera

PADDING = b"\x47\x1f\xff\x10" + b"\xff" * 184


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return write_video(
        tmp_path_factory.mktemp("live") / "a.ts", DAY[:150], bf="0", g="20", crf="16"
    )


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    """A self-signed one, with its key beside it."""
    if not shutil.which("openssl"):
        pytest.skip("needs openssl to make a certificate")
    path = tmp_path_factory.mktemp("tls") / "camera.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=camera.local"
    files = "-out", path, "-keyout", path.with_suffix(".key")
    subprocess.run([*command.split(), *files], check=True, capture_output=True)
    return path


@contextmanager
def serving(get):
    """Yields the URL of a server that answers with this function."""

    def quietly(handler):
        with suppress(OSError):
            get(handler)

    handler = type("Camera", (BaseHTTPRequestHandler,), {"do_GET": quietly})
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://user:{PASSWORD}@127.0.0.1:{server.server_port}/live"
        server.shutdown()


def send(handler, data, length=False):
    handler.send_response(200)
    if length:
        handler.send_header("Content-Length", str(len(data)))
    handler.end_headers()
    handler.wfile.write(data)


def first_of(kind, lines):
    return next(line for line in lines if line["type"] == kind)


@pytest.mark.parametrize("begins_well", [True, False])
def test_a_stream_of_padding_is_a_fault_and_can_be_stopped(
    trained, video, monkeypatch, begins_well
):
    monkeypatch.setattr(stream, "_STALL_S", 0.5)
    monkeypatch.setattr(stream, "FAULT_EVERY_S", 2.0)
    stop = threading.Event()

    def get(handler):
        send(handler, video.read_bytes() if begins_well else b"")
        while not stop.wait(0.01):
            handler.wfile.write(PADDING * 7)

    with serving(get) as url:
        lines = htsnet_jax.watch(trained, url, stop=stop)
        fault = first_of("fault", lines)
        stop.set()
        list(lines)
    assert fault["kind"] == "no_picture" and fault["end_s"] - fault["start_s"] >= 2


def test_a_stall_that_loses_frames_is_one_fault(trained, video, monkeypatch):
    import av

    monkeypatch.setattr(stream, "_STALL_S", 0.5)
    with av.open(str(video)) as file:
        starts = [packet.pos for packet in file.demux(video=0) if packet.size]
    data, stalled, paced = video.read_bytes(), threading.Event(), stream.StreamWatch._paced

    def until_the_stall(*arguments):
        yield from paced(*arguments)
        stalled.set()

    def get(handler):
        handler.send_response(200)
        handler.send_header("Content-Length", str(len(data) - starts[100] + starts[40]))
        handler.end_headers()
        handler.wfile.write(data[: starts[40]])
        stalled.wait()
        handler.wfile.write(data[starts[100] :])

    monkeypatch.setattr(stream.StreamWatch, "_paced", until_the_stall)
    with serving(get) as url:
        faults = [line for line in htsnet_jax.watch(trained, url) if line["type"] == "fault"]
    assert [fault["kind"] for fault in faults] == ["no_picture"]


def test_only_a_stated_length_ends_a_fragmented_mp4(trained, tmp_path):
    plain = write_video(tmp_path / "a.mp4", DAY[:30], g="5")
    remux(plain, tmp_path / "b.mp4", movflags="frag_keyframe+empty_moov")
    lengths = [False, False, True]
    with serving(lambda h: send(h, (tmp_path / "b.mp4").read_bytes(), lengths.pop(0))) as url:
        faults = [line for line in htsnet_jax.watch(trained, url) if line["type"] == "fault"]
    assert [fault["start_frame"] for fault in faults] == [30, 60]


def test_clock_times_are_this_machine_s_whatever_the_stream_says(trained, video):
    with serving(lambda handler: send(handler, video.read_bytes(), length=True)) as url:
        began = datetime.now().astimezone()
        end = first_of(
            "end", htsnet_jax.watch(trained, url, fps=5, timezone="Asia/Kolkata", threshold=0.01)
        )
    assert end["end_s"] > 20 and end["end_time"].endswith("+05:30")
    assert began <= datetime.fromisoformat(end["end_time"]) <= datetime.now().astimezone()


def test_stamps_that_are_hours_off_do_not_move_a_stream_s_frames():
    stamps = np.arange(60) / 10
    stamps[20] += 7200
    stamps[40:] += 26 * 3600
    clock = LiveClock(10)
    np.testing.assert_allclose([*map(clock.push, stamps)], np.arange(60) / 10, atol=1e-6)


def test_a_digest_with_sha_256_is_answered(trained, video):
    def sha(*parts):
        return hashlib.sha256(":".join(parts).encode()).hexdigest()

    def get(handler):
        answer = handler.headers.get("Authorization", "").partition(" ")[2]
        if given := urllib.request.parse_keqv_list(urllib.request.parse_http_list(answer)):
            # RFC 7616, section 3.4.1.
            counters = "n", given["nc"], given["cnonce"], "auth"
            if given["response"] == sha(sha("user", "r", PASSWORD), *counters, sha("GET", "/live")):
                return send(handler, video.read_bytes(), length=True)
        handler.send_response(401)
        for algorithm in ("SHA-512-256", "SHA-256"):
            challenge = f'Digest realm="r", nonce="n", qop="auth", algorithm={algorithm}'
            handler.send_header("WWW-Authenticate", challenge)
        return handler.end_headers()

    with serving(get) as url:
        assert first_of("end", htsnet_jax.watch(trained, url))
        with pytest.raises(UserError, match="401"):
            next(htsnet_jax.watch(trained, url.replace(PASSWORD, "wrong")))


@pytest.mark.parametrize("scheme", ["https", "rtsps"])
def test_a_camera_s_certificate_is_verified(trained, video, certificate, scheme):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, certificate.with_suffix(".key"))
    with camera(scheme, [video], context) as url:
        with pytest.raises(UserError, match=r"certificate is not trusted .*self.signed.*--certif"):
            next(htsnet_jax.watch(trained, url))
        assert first_of("start", htsnet_jax.watch(trained, url, certificate=certificate))
        with pytest.raises(UserError, match="PEM"):
            htsnet_jax.watch(trained, url, certificate=video)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def publish(path, url, stop):
    """Sends the video again and again, at ten times its speed."""
    import av

    with suppress(av.FFmpegError), av.open(url, "w", "rtsp", {"rtsp_transport": "tcp"}) as out:
        number, track = 0, None
        while not stop.is_set():
            with av.open(str(path)) as file:
                track = track or out.add_stream_from_template(file.streams.video[0])
                for packet in (packet for packet in file.demux() if packet.size):
                    packet.stream, packet.pts, packet.dts = track, number * 9000, number * 9000
                    out.mux(packet)
                    number += 1
                    time.sleep(0.01)


@pytest.mark.skipif(not shutil.which("mediamtx"), reason="needs mediamtx, a real RTSP server")
def test_a_real_rtsp_server_with_and_without_tls(trained, video, certificate, tmp_path):
    plain, secure, stop = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}", threading.Event()
    (tmp_path / "server.yml").write_text(
        f"rtspAddress: {plain}\nrtspsAddress: {secure}\nrtspEncryption: optional\n"
        f"rtspServerCert: {certificate}\nrtspServerKey: {certificate.with_suffix('.key')}\n"
        "rtspTransports: [tcp]\nrtmp: no\nhls: no\nwebrtc: no\nsrt: no\npaths: {yard: }\n"
    )
    with subprocess.Popen(
        ["mediamtx", "server.yml"], cwd=tmp_path, stdout=subprocess.PIPE
    ) as server:
        try:
            assert any(b"[RTSPS]" in line for line in server.stdout)
            arguments = video, f"rtsp://{plain}/yard", stop
            threading.Thread(target=publish, args=arguments, daemon=True).start()
            assert any(b"is publishing" in line for line in server.stdout)
            with pytest.raises(UserError, match="certificate is not trusted"):
                next(htsnet_jax.watch(trained, f"rtsps://{secure}/yard"))
            for url in (f"rtsp://{plain}/yard", f"rtsps://{secure}/yard"):
                lines = htsnet_jax.watch(trained, url, certificate=certificate)
                assert first_of("start", lines)["cue"] == "motion"
                lines.close()
        finally:
            stop.set()
            server.terminate()
