"""The run folder: kills, signals, locks and refusals."""

import shutil
import signal
import time

import pytest

import htsnet_jax
from htsnet_jax import UserError
from tests.helpers import saved_step, start, tiny, wait_for, weights


def launch(scene, out):
    often = "--machine.save_every_s", 0, "--machine.log_every", 10
    return start("train", "--config", "tiny", "--fps", 10, "--data", scene, "--out", out, *often)


def half_saved(out):
    return any(out.glob("checkpoints/*tmp*"))


def kill_in_mid_save(process, out):
    while True:
        wait_for(process, lambda: half_saved(out))
        process.send_signal(signal.SIGSTOP)
        time.sleep(0.05)
        if half_saved(out):
            process.kill()
            return
        process.send_signal(signal.SIGCONT)


def test_a_run_that_is_killed_and_stopped_ends_bit_for_bit_as_an_unbroken_one(
    trained, scene, tmp_path
):
    out = tmp_path / "run"
    for ending in ("mid-save", signal.SIGKILL, signal.SIGTERM, signal.SIGINT):
        before = saved_step(out)
        with launch(scene, out) as process:
            wait_for(process, lambda before=before: saved_step(out) > before)
            if ending == "mid-save":
                kill_in_mid_save(process, out)
            elif ending == signal.SIGKILL:
                process.send_signal(signal.SIGSTOP)
                try:
                    with pytest.raises(UserError, match="in use by another job"):
                        htsnet_jax.train(tiny(), scene, out)
                finally:
                    process.kill()
            else:
                process.send_signal(ending)
            output, _ = process.communicate()
        assert ("Resuming" in output) == (before > 0)
        if ending in (signal.SIGTERM, signal.SIGINT):
            assert process.returncode == 128 + ending
            assert f"saved at step {saved_step(out)}." in output

    assert saved_step(out) < tiny().steps
    moved, data = out.rename(tmp_path / "moved"), shutil.copytree(scene, tmp_path / "data")
    htsnet_jax.train(tiny(), data, moved)
    assert weights(moved) == weights(trained)


@pytest.mark.parametrize("setting", [{"seed": 1}, {"steps": 301}, {"encoder.width": 8}])
def test_another_recipe_is_refused(run_copy, scene, setting):
    with pytest.raises(UserError, match=f"other settings: {next(iter(setting))} is"):
        htsnet_jax.train(tiny(setting), scene, run_copy)


def test_other_data_is_refused(run_copy, scene, tmp_path):
    data = shutil.copytree(scene, tmp_path / "data")
    shutil.copy(data / "train/walk1/0002.pgm", data / "train/walk1/0001.pgm")
    with pytest.raises(UserError, match="trained on other data"):
        htsnet_jax.train(tiny(), data, run_copy)


def test_a_folder_that_is_no_run_is_left_alone(scene, tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(UserError, match="is not a run folder"):
        htsnet_jax.train(tiny(), scene, tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_mistyped_run_is_not_created(tmp_path):
    with pytest.raises(UserError, match="is not a run folder"):
        htsnet_jax.load(tmp_path / "typo")
    assert not (tmp_path / "typo").exists()


def test_a_damaged_checkpoint_is_named(run_copy):
    for path in run_copy.glob("checkpoints/*/variables/**/d/*"):
        path.write_bytes(b"")
    with pytest.raises(UserError, match="checkpoints/852 is damaged"):
        htsnet_jax.load(run_copy)


def test_weights_that_do_not_fit_an_edited_config_are_refused(run_copy):
    file = run_copy / "config.yaml"
    file.write_text(file.read_text().replace("blocks: 2", "blocks: 1"))
    with pytest.raises(UserError, match=r"do not fit its config\.yaml"):
        htsnet_jax.load(run_copy)
