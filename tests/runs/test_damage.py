"""Damaged runs, caches and inputs, and what killed jobs leave behind."""

import resource
import shutil
import subprocess
import sys
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import htsnet_jax
from htsnet_jax import UserError
from htsnet_jax.runs.checkpoints import Checkpoints
from htsnet_jax.runs.folder import RunFolder
from htsnet_jax.scoring.tracker import score_video
from htsnet_jax.video.sources import Source
from tests.helpers import ROOT, run, saved_step, write_features, zero


@pytest.mark.parametrize("start", [0.1, 0.4, 0.7])
def test_zeroed_weights_are_refused_by_name(run_copy, scene, tmp_path, capsys, start):
    last = run_copy / f"checkpoints/{saved_step(run_copy)}"
    zero(max(last.glob("variables/**/d/*"), key=lambda path: path.stat().st_size), start)
    assert run("predict", "--run", run_copy, "--out", tmp_path / "o", scene / "test") == 2
    assert f"{last} is damaged" in capsys.readouterr().err
    assert not (tmp_path / "o").exists()


def test_weights_that_read_well_but_are_not_the_saved_ones_are_refused(run_copy):
    before, last = sorted(run_copy.glob("checkpoints/*"), key=lambda path: int(path.name))
    shutil.rmtree(last / "variables")
    shutil.copytree(before / "variables", last / "variables")
    with pytest.raises(UserError, match="does not hold what was saved"):
        htsnet_jax.load(run_copy)


@pytest.mark.parametrize("old", [False, True])
def test_a_missing_last_checkpoint_is_refused(run_copy, tmp_path, old):
    folder = shutil.copytree(ROOT / "tests/formats/1/weak", tmp_path / "old") if old else run_copy
    step = saved_step(folder)
    (folder / f"checkpoints/{step}").rename(folder / f"checkpoints/{step - 2}")
    with pytest.raises(UserError, match=f"checkpoints/{step}, is missing"):
        htsnet_jax.load(folder)


@pytest.mark.parametrize("name", ["backgrounds.npy", "hashes.json", "threshold.json"])
def test_another_damaged_file_is_named(run_copy, name):
    zero(run_copy / name, length=8)
    with pytest.raises(UserError, match=f"{name} is damaged"):
        RunFolder.open(run_copy).model()


def test_a_score_that_is_not_finite_is_never_given(trained, scene):
    model = RunFolder.open(trained).model()
    broken = model.with_variables(jax.tree.map(lambda x: x * np.nan, model.variables))
    with pytest.raises(UserError, match="not finite"):
        score_video(broken, Source("a", scene / "test/cart2", fps=10))


def test_a_full_disk_during_a_checkpoint_gives_one_message(tmp_path):
    data, out = write_features(tmp_path / "data"), tmp_path / "run"
    # Only a checkpoint has files as large as the limit.
    limit = f"import resource; resource.setrlimit({resource.RLIMIT_FSIZE}, (20000, 20000))"
    command = f"{limit}; from htsnet_jax.cli.main import main; raise SystemExit(main())"
    arguments = "train", "--data", data, "--out", out, "--steps", "2"
    done = subprocess.run(
        [sys.executable, "-Wignore", "-c", command, *arguments], capture_output=True, text=True
    )
    assert done.returncode == 2
    _, message = done.stderr.splitlines()
    assert "A checkpoint cannot be written" in message and "(File too large)" in message


def test_no_checkpoint_is_begun_on_a_disk_that_is_too_full(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=20_000))
    with (
        Checkpoints.open(tmp_path, True) as checkpoints,
        pytest.raises(UserError, match="No space"),
    ):
        checkpoints.save(1, {"variables": {"weights": np.zeros(5000)}})
    assert not any(tmp_path.iterdir())
