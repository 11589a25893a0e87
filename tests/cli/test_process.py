"""The command sets its process up, and the Python functions leave theirs as it is."""

import os
import subprocess
import sys
from functools import partial

import platformdirs
import pytest

import htsnet_jax
from htsnet_jax import UserError
from tests.helpers import QUICK, ROOT, tiny, write_features

AS_A_LIBRARY = """
import logging, multiprocessing, sys, warnings
import htsnet_jax

def predict(*_):
    try:
        return len(model.predict(sys.argv[2] + "/cart2", 10).scores)
    except htsnet_jax.UserError as error:
        return str(error)

assert set(dir(htsnet_jax)) >= {"Model", "Trainer", "predict", "train"}
hook, filters = sys.unraisablehook, list(warnings.filters)
# Leaving this block restores the filters, also over what another thread has done meanwhile.
enter, users = warnings.catch_warnings.__enter__, set()
warnings.catch_warnings.__enter__ = lambda self: (
    users.add(sys._getframe(1).f_globals["__name__"].partition(".")[0]) or enter(self)
)
model = htsnet_jax.Model.open(sys.argv[1])
htsnet_jax.predict(*sys.argv[1:], fps=10, report=False)
assert sys.unraisablehook is hook and not logging.root.handlers
assert "htsnet_jax" not in users
assert not [f for f in warnings.filters if f not in filters and f[1:4] == (None, Warning, None)]
assert predict() == 120
if "fork" in multiprocessing.get_all_start_methods():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert "spawn" in pool.apply_async(predict).get(60)
"""


def test_as_a_library_it_changes_nothing_and_refuses_a_fork(trained, scene, tmp_path):
    command = [sys.executable, "-c", AS_A_LIBRARY, trained, scene / "test", tmp_path / "out"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_home_that_cannot_be_written_does_not_stop_training(tmp_path, monkeypatch):
    # No folder can be made below a file, even by root, who may write to a read-only folder.
    (tmp_path / "home").touch()
    monkeypatch.setattr(platformdirs, "user_cache_dir", lambda name: tmp_path / "home" / name)
    data, quick = write_features(tmp_path / "data"), {"weak.rounds": 1}
    assert htsnet_jax.train(tiny(QUICK | quick), data, tmp_path / "run").metrics["auc"] > 0.9
    with pytest.raises(UserError, match=r"machine\.cache.*cannot be written"):
        htsnet_jax.train(tiny({"machine.cache": str(tmp_path / "home/c")}), data, tmp_path / "b")


def test_a_truncated_entry_in_the_compilation_cache_is_replaced_without_a_warning(tmp_path):
    code = (
        "import jax; from htsnet_jax.cli.process import Machine, cache_compilations;"
        "cache_compilations(Machine()); print(jax.jit(jax.numpy.sin)(0.0))"
    )
    cache = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path)}
    env = os.environ | cache | {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    command = partial(subprocess.run, [sys.executable, "-c", code], cwd=ROOT, env=env, check=True)
    command()
    (entry,) = tmp_path.glob("jit_sin-*")
    entry.write_bytes(cut := entry.read_bytes()[:50])
    assert b"cache" not in command(capture_output=True).stderr
    assert len(entry.read_bytes()) > len(cut)
