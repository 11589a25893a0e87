"""Small cameras on 127.0.0.1. Each connection gets the next of its videos, and is then cut."""

import socketserver
import struct
import threading
from base64 import b64encode
from contextlib import contextmanager

import pytest

PASSWORD = "s3cret-word"
_SDP = (
    "v=0\r\no=- 0 0 IN IP4 127.0.0.1\r\ns=-\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\n"
    "a=rtpmap:96 H264/90000\r\na=fmtp:96 packetization-mode=1\r\na=control:video\r\n"
)


def rtp_packets(path):
    """An MPEG-TS file's H.264, as RTP packets for an RTSP connection."""
    av, number = pytest.importorskip("av"), 0
    with av.open(str(path)) as file:
        for packet in (p for p in file.demux(video=0) if p.size):
            units = [unit.rstrip(b"\0") for unit in bytes(packet).split(b"\0\0\1")[1:]]
            for i, unit in enumerate(units, start=1):
                header = struct.pack(
                    "!BBHII", 0x80, 96 | 128 * (i == len(units)), number, packet.pts, 1
                )
                yield b"$\0" + struct.pack("!H", 12 + len(unit)) + header + unit
                number += 1


class _Camera(socketserver.StreamRequestHandler):
    def handle(self):
        while request := self._request():
            method, headers = request
            version = "HTTP/1.0" if method == "GET" else "RTSP/1.0"
            sequence = f"CSeq: {headers.get('cseq')}"
            if (
                headers.get("authorization")
                != f"Basic {b64encode(f'user:{PASSWORD}'.encode()).decode()}"
            ):
                self._answer(f"{version} 401 No", sequence, 'WWW-Authenticate: Basic realm="a"')
            elif not self.server.videos:
                self._answer(f"{version} 503 Busy", sequence)
            elif method == "GET":
                self._answer("HTTP/1.0 200 OK")
                self.wfile.write(self.server.videos.pop(0).read_bytes())
            else:
                body = _SDP * (method == "DESCRIBE")
                transport = "Transport: RTP/AVP/TCP;unicast;interleaved=0-1"
                lines = sequence, "Session: 1", transport, f"Content-Length: {len(body)}"
                self._answer("RTSP/1.0 200 OK", *lines, body=body)
                if method == "PLAY":
                    self.wfile.write(b"".join(rtp_packets(self.server.videos.pop(0))))
            if method in ("GET", "PLAY"):
                return

    def _request(self):
        lines = []
        while line := self.rfile.readline().decode().strip():
            lines.append(line)
        headers = (line.partition(": ") for line in lines[1:])
        return lines and (lines[0].split()[0], {name.lower(): v for name, _, v in headers})

    def _answer(self, *lines, body=""):
        self.wfile.write("\r\n".join([*lines, "", body]).encode())


@contextmanager
def camera(scheme, videos, tls=None):
    """Yields its URL. `tls` is the server's SSL context."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Camera) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.videos, server.daemon_threads = list(videos), True
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"{scheme}://user:{PASSWORD}@127.0.0.1:{server.server_address[1]}/live"
        server.shutdown()
