import os
import shutil
import tempfile
from pathlib import Path

import jax
import pytest
from hypothesis import settings

import htsnet_jax
from htsnet_jax.console import log
from tests.helpers import ROOT, tiny, write_small_scene

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


def pytest_configure(config):
    """Workers and commands share what they compile, which is most of the tests' time."""
    if not hasattr(config, "workerinput"):
        scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        config.add_cleanup(scratch.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = scratch.name
        jax.config.update("jax_compilation_cache_dir", scratch.name)


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ.setdefault("HF_HOME", str(Path.home() / ".cache" / "huggingface"))
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _log_to_caplog():
    log.handlers, log.propagate = [], True


@pytest.fixture(scope="session")
def scene(tmp_path_factory):
    return write_small_scene(tmp_path_factory.mktemp("data") / "scene")


@pytest.fixture(scope="session")
def trained(tmp_path_factory, scene):
    """A finished tiny run on the small scene. Tests must not change it."""
    out = tmp_path_factory.mktemp("runs") / "trained"
    htsnet_jax.train(tiny(), scene, out)
    return out


@pytest.fixture
def run_copy(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "copy")


@pytest.fixture
def real_data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip(f"the real data sets are not in {folder}")
    return folder
