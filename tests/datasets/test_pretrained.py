"""Finding a backbone's weights. The hub is a server on 127.0.0.1."""

import http.server
import threading
import time
from functools import partial

import huggingface_hub
import numpy as np
import pytest

from htsnet_jax import UserError
from htsnet_jax.datasets.download import find_backbone
from htsnet_jax.model.resnet import from_torch


def test_other_weights_are_refused(tmp_path):
    with pytest.raises(UserError, match=r"holds no model\.safetensors"):
        find_backbone(str(tmp_path))
    with pytest.raises(UserError, match="is not a ResNet-18"):
        from_torch({"conv1.weight": np.zeros((64, 3, 3, 3))})


class CutHub(http.server.BaseHTTPRequestHandler):
    """It describes a file properly, and then hangs up in the middle of it."""

    def do_HEAD(self):
        self.send_response(200)
        for name, value in {
            "Content-Length": 9999,
            "ETag": '"a"',
            "X-Repo-Commit": "a" * 40,
        }.items():
            self.send_header(name, value)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()

    def log_message(self, *_):
        pass


def test_a_cut_download_gives_a_message(tmp_path, monkeypatch):
    with http.server.HTTPServer(("127.0.0.1", 0), CutHub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        local = {"endpoint": f"http://127.0.0.1:{server.server_port}", "cache_dir": tmp_path}
        download = partial(huggingface_hub.hf_hub_download, token=False, **local)
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(time, "sleep", lambda _: None)
        with pytest.raises(UserError, match=r"could not be fetched.*RemoteProtocolError"):
            find_backbone("someone/resnet")
        server.shutdown()
