import os
import shutil
import tempfile
from pathlib import Path

import jax
import pytest
from filelock import FileLock
from hypothesis import settings

import htsnet_jax
from htsnet_jax.messages import log
from htsnet_jax.runs.folder import RunFolder
from htsnet_jax.scoring.tracker import score_video
from htsnet_jax.video.sources import Source
from tests.helpers import ROOT, tiny, write_small_scene

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


SLOW_FIRST = ("test_weak", "test_hosts", "test_fit", "test_folder", "test_formats")
QUICK_XLA = [
    "--xla_backend_optimization_level=1",
    "--xla_llvm_disable_expensive_passes=true",
    "--xla_cpu_parallel_codegen_split_count=1",
    "--xla_gpu_autotune_level=0",
    # Some tests compare runs bit for bit.
    "--xla_gpu_deterministic_ops=true",
]
# XLA aborts on a flag that it does not know, and newer versions may lack this one.
if jax.__version_info__ < (0, 11):
    QUICK_XLA.append("--xla_cpu_use_fusion_emitters=false")


def pytest_configure(config):
    """Compiling is most of the tests' time, so all processes share a cache and optimise less."""
    if not hasattr(config, "workerinput"):
        scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        config.add_cleanup(scratch.cleanup)
        os.environ.setdefault("HF_HOME", str(Path.home() / ".cache" / "huggingface"))
        os.environ["XDG_CACHE_HOME"] = os.environ["HTSNET_TEST_FOLDER"] = scratch.name
        os.environ["XLA_FLAGS"] = " ".join([*QUICK_XLA, os.getenv("XLA_FLAGS", "")])
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        for name, value in (
            ("jax_compilation_cache_dir", f"{scratch.name}/xla"),
            ("jax_persistent_cache_min_compile_time_secs", 0.1),
            # The references are exact, and an accelerator would round its products.
            ("jax_default_matmul_precision", "highest"),
        ):
            os.environ[name.upper()] = str(value)
            jax.config.update(name, value)


def pytest_collection_modifyitems(items):
    """The slow files start first, so that the workers finish together."""
    items.sort(key=lambda item: (*SLOW_FIRST, item.path.stem).index(item.path.stem))


def made_once(name, make):
    """A folder that the first worker to need it makes, and all share."""
    path = Path(os.environ["HTSNET_TEST_FOLDER"]) / name
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            make(path)
    return path


@pytest.fixture(autouse=True)
def _log_to_caplog():
    log.handlers, log.propagate = [], True


@pytest.fixture
def unoptimised():
    """For a test that compiles much and computes little."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
    # Its code rounds differently, so the tests that compare bit for bit must not reuse it.
    jax.clear_caches()


@pytest.fixture(scope="session")
def scene():
    return made_once("scene", write_small_scene)


@pytest.fixture(scope="session")
def trained(scene):
    """A finished tiny run on the small scene. Tests must not change it."""
    return made_once("trained", lambda out: htsnet_jax.train(tiny(), scene, out))


@pytest.fixture(scope="session")
def score(trained):
    """Gives a video's scores and events under that run."""
    model = RunFolder.open(trained).model()
    return lambda path, fps=None: score_video(model, Source("clip", path, fps=fps))


@pytest.fixture
def run_copy(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "copy")


@pytest.fixture
def real_data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip(f"the real data sets are not in {folder}")
    return folder
