"""Devices, hosts, streaming and precision change a run by rounding at most."""

import json
import shutil
import socket
from dataclasses import replace

import jax
import numpy as np
import pytest

import htsnet_jax
from htsnet_jax.cli.main import main
from htsnet_jax.data import store
from htsnet_jax.data.layout import find_dataset
from htsnet_jax.data.scene import SIZE, write_scene
from htsnet_jax.evaluation.throughput import encoder_step
from htsnet_jax.model.detector import Detector
from htsnet_jax.run import Run
from htsnet_jax.training import feed
from htsnet_jax.training.material import prepare
from htsnet_jax.training.reel import load_reel
from htsnet_jax.training.sharding import Devices
from htsnet_jax.training.step import Tables
from tests.helpers import start, tiny, weights
from tests.test_run import saved_step, wait_for

STEPS = 4
ON_CPU = {"JAX_PLATFORMS": "cpu"}


def launch(data, out, *options, env=None):
    given = "--config", "tiny", "--fps", 10, "--data", data, "--out", out
    return start("train", *given, *options, env=ON_CPU | (env or {}))


def two_hosts(data, out, *options):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    team = "--machine.coordinator", address, "--machine.processes", 2
    return [launch(data, out, *options, *team, "--machine.process", i) for i in (0, 1)]


def finish(*processes):
    try:
        for process in processes:
            output, _ = process.communicate(timeout=300)
            assert process.returncode == 0, output
    finally:
        for process in processes:
            process.kill()
    return output


def flat(variables):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(variables)])


@pytest.fixture(scope="module")
def alone(scene, tmp_path_factory):
    out = tmp_path_factory.mktemp("alone") / "run"
    finish(launch(scene, out, "--steps", STEPS))
    return Run.open(out)


def assert_within_rounding(out, alone):
    initial = flat(jax.jit(alone.detector.init)(jax.random.key(0)))
    expected, found = flat(alone.variables()), flat(Run.open(out).variables())
    assert np.median(abs(expected - initial)) > 1e-3
    assert np.quantile(abs(found - expected), 0.99) < 1e-4


def test_four_devices_with_several_steps_a_dispatch(scene, alone, tmp_path):
    options = "--steps", STEPS, "--machine.steps_per_dispatch", 3
    finish(launch(scene, tmp_path, *options, env={"JAX_NUM_CPU_DEVICES": "4"}))
    assert_within_rounding(tmp_path, alone)


def test_two_processes_that_each_stream_their_share(scene, alone, tmp_path):
    finish(*two_hosts(scene, tmp_path, "--steps", STEPS, "--machine.memory_mb", 1))
    assert_within_rounding(tmp_path, alone)
    assert (tmp_path / "eval/metrics.json").exists()


def test_a_run_on_two_processes_resumes_on_one_after_a_kill(scene, tmp_path):
    often = "--machine.save_every_s", 0, "--machine.log_every", 10
    first, second = two_hosts(scene, tmp_path, *often)
    try:
        wait_for(second, lambda: saved_step(tmp_path) > 0)
    finally:
        # A scheduler ends the rest of a job that has lost a process.
        for process in (second, first):
            process.kill()
            process.communicate()
    step = saved_step(tmp_path)
    assert f"Resuming at step {step} of 300" in finish(launch(scene, tmp_path))
    assert json.loads((tmp_path / "eval/metrics.json").read_text())["auc"] > 0.9


def test_a_streamed_weak_run_resumes_exactly_and_equals_a_resident_one(tmp_path, monkeypatch):
    data = tmp_path / "data"
    write_scene(data, 2, [], frames=90, taught=["cart"])
    few = {"steps": 3, "weak.rounds": 1, "weak.classifier_steps": 3, "weak.cleaner_steps": 1}
    htsnet_jax.train(tiny(few), data, tmp_path / "resident")

    monkeypatch.setattr(feed, "load_reel", None)
    streamed = tiny(
        few | {"machine.memory_mb": 1, "machine.log_every": 1, "machine.save_every_s": 0}
    )
    htsnet_jax.train(streamed, data, tmp_path / "streamed")
    assert_within_rounding(tmp_path / "streamed", Run.open(tmp_path / "resident"))

    # A copy that goes back to the checkpoint in mid-phase before the last.
    again = shutil.copytree(tmp_path / "streamed", tmp_path / "again")
    (again / "threshold.json").unlink()
    shutil.rmtree(again / "checkpoints" / str(saved_step(again)))
    htsnet_jax.train(streamed, data, again)
    assert weights(again) == weights(tmp_path / "streamed")


def test_the_store_decodes_once_and_notices_a_change(scene, tmp_path, monkeypatch):
    data, config = (
        shutil.copytree(scene / "train", tmp_path / "train"),
        tiny({"machine.cache": str(tmp_path / "c")}),
    )
    sources, decoded, write = find_dataset(tmp_path, 10).train, [], store._write_frames

    def dying(reader, folder):
        (folder / "rows.bin").write_bytes(b"half")
        raise KeyboardInterrupt

    monkeypatch.setattr(store, "_write_frames", dying)
    with pytest.raises(KeyboardInterrupt):
        store.store_videos(sources[:1], config, SIZE)
    monkeypatch.setattr(
        store, "_write_frames", lambda r, f: decoded.append(r.source.name) or write(r, f)
    )
    store.store_videos(sources * 2, config, SIZE)
    assert sorted(decoded) == ["walk1", "walk2", "walk3"]
    shutil.copy(data / "walk1/0003.pgm", data / "walk1/0001.pgm")
    changed = store.store_videos(sources, config, SIZE)[0]
    assert decoded[3:] == ["walk1"]
    np.testing.assert_array_equal(*changed.read(0, 2))


def test_bfloat16_scores_stay_close(trained, scene):
    run, segments = Run.open(trained), htsnet_jax.read_segments(trained, scene / "test/runner1")
    half = Detector(replace(run.config, encoder=replace(run.config.encoder, precision="bfloat16")))
    exact, rounded = (
        jax.jit(d.score)(run.variables(), segments.values) for d in (run.detector, half)
    )
    assert rounded.dtype == np.float32
    assert 0 < abs(exact - rounded).max() < 0.03


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_steps_lower_for_accelerators(scene, platform):
    config = tiny({"encoder.precision": "bfloat16"})
    material, devices = (
        prepare(find_dataset(scene, 10).train, config),
        Devices.all(jax.devices()[:1]),
    )
    step, state = encoder_step(config, material, devices)
    assert {leaf.dtype for leaf in jax.tree.leaves(state.variables)} == {np.dtype("float32")}
    tables, reel = Tables(material.catalogue, None), load_reel(material.videos)
    for function, arguments in (
        (devices.jit(step, several=True), (state, 5, tables, reel)),
        (jax.jit(step.detector.score), (state.variables, reel[:10].reshape(2, 5, *SIZE))),
    ):
        exported = jax.export.export(function, platforms=[platform])(*arguments)
        assert exported.platforms == (platform,)
        assert "bf16" in exported.mlir_module()


def test_bench_writes_a_row_for_each_measurement(tmp_path, capsys):
    options = ["--config", "tiny", "--footage.max_rows", "48", "--repeats", "1", "--batches", "8"]
    assert main(["bench", *options, "--out", str(tmp_path / "b.json")]) == 0
    rows = json.loads((tmp_path / "b.json").read_text())["rows"]
    assert [row["what"] for row in rows] == [
        "matrix product",
        "train",
        "score, model",
        "score, file to CSV",
    ]
    assert rows[1]["batch"] == 8
    assert "segments/s" in capsys.readouterr().out
