"""Against a server on 127.0.0.1. The real address is never used."""

import hashlib
import http.server
import io
import tarfile
import threading
from functools import partial

import pytest

from htsnet_jax import UserError
from htsnet_jax.cli.main import main
from htsnet_jax.datasets.download import DOWNLOADS, Download, download


@pytest.fixture
def serve(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    server = http.server.HTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()

    def publish(*names, sha256=None, as_name="a.tar.gz"):
        with tarfile.open(tmp_path / "a.tar.gz", "w:gz") as tar:
            for name in names:
                tar.addfile(tarfile.TarInfo(name), io.BytesIO())
        digest = sha256 or hashlib.sha256((tmp_path / "a.tar.gz").read_bytes()).hexdigest()
        url = f"http://127.0.0.1:{server.server_port}/{as_name}"
        monkeypatch.setitem(DOWNLOADS, "ucsd", Download(url, digest, "set"))

    yield publish
    server.shutdown()
    server.server_close()


def test_it_fetches_and_unpacks(serve, tmp_path):
    serve("set/Train/001.tif", "._set")
    assert main(["download", "ucsd", "--out", str(tmp_path / "out")]) == 0
    assert (tmp_path / "out/set/Train/001.tif").exists()
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["a.tar.gz", "set"]


def test_a_wrong_hash_leaves_nothing(serve, tmp_path):
    serve("set/a", sha256="0" * 64)
    with pytest.raises(UserError, match="SHA-256 does not match"):
        download("ucsd", tmp_path / "out")
    assert not any((tmp_path / "out").iterdir())


def test_a_member_outside_the_folder_is_refused(serve, tmp_path):
    serve("set/a", "set/../../../escaped")
    with pytest.raises(UserError, match="cannot be unpacked safely"):
        download("ucsd", tmp_path / "out")
    assert not (tmp_path / "escaped").exists()
    assert not (tmp_path / "out/set").exists()


def test_without_the_host_a_copy_fetched_by_hand_serves(serve, tmp_path):
    serve("set/a", as_name="gone.tar.gz")
    with pytest.raises(UserError, match=r"save it as .*out/gone\.tar\.gz"):
        download("ucsd", tmp_path / "out")
    (tmp_path / "a.tar.gz").rename(tmp_path / "out/gone.tar.gz")
    assert (download("ucsd", tmp_path / "out") / "a").exists()
