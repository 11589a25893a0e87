"""Devices, hosts, streaming and precision change a run by rounding at most."""

import errno
import json
import shutil
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import jax
import numpy as np
import pytest
from filelock import FileLock

import htsnet_jax
from htsnet_jax import locks
from htsnet_jax.cli.main import main
from htsnet_jax.config import with_settings
from htsnet_jax.datasets.demo import SIZE
from htsnet_jax.datasets.layout import find_dataset
from htsnet_jax.runs.folder import RunFolder
from htsnet_jax.throughput.workloads import synthetic_phase
from htsnet_jax.training import hosts
from htsnet_jax.training.data import cache
from htsnet_jax.training.data.feed import gathering
from htsnet_jax.training.data.training_set import prepare
from htsnet_jax.training.plan import plan_phases
from htsnet_jax.training.sharding import Devices
from htsnet_jax.training.synthetic.phase import crop_sampler
from tests.helpers import assert_within_rounding, saved_step, start, tiny, wait_for

STEPS = 4
FEW_STEPS = "--steps", STEPS, "--appearance.steps", STEPS
QUICK_ON_CPU = {"JAX_PLATFORMS": "cpu", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}


def launch(data, out, *options, env=None):
    given = "--config", "tiny", "--fps", 10, "--data", data, "--out", out
    return start("train", *given, *options, env=QUICK_ON_CPU | (env or {}))


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def two_hosts(data, out, *options):
    team = "--machine.coordinator", free_address(), "--machine.processes", 2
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


@pytest.fixture(scope="module")
def alone(scene, tmp_path_factory):
    out = tmp_path_factory.mktemp("alone") / "run"
    # With the others' compiler options, so that only the devices differ.
    finish(launch(scene, out, *FEW_STEPS))
    return out


def test_four_devices_with_several_steps_a_dispatch(scene, alone, tmp_path):
    options = *FEW_STEPS, "--machine.steps_per_dispatch", 3
    finish(launch(scene, tmp_path, *options, env={"JAX_NUM_CPU_DEVICES": "4"}))
    assert_within_rounding(tmp_path, alone)


def test_two_processes_that_each_stream_their_share(scene, alone, tmp_path):
    finish(*two_hosts(scene, tmp_path, *FEW_STEPS, "--machine.memory_mb", 1))
    assert_within_rounding(tmp_path, alone)
    assert (tmp_path / "eval/metrics.json").exists()


def test_a_run_on_two_processes_resumes_on_one_after_a_kill(scene, tmp_path, caplog):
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
    with caplog.at_level("INFO", "htsnet"):
        htsnet_jax.train(tiny(), scene, tmp_path)
    assert f"Resuming at step {step} of 451" in caplog.text
    assert json.loads((tmp_path / "eval/metrics.json").read_text())["auc"] > 0.9


def held_up(data, out, cache):
    """Two hosts with their own caches, of which the leader's is locked. Also gives the locks."""
    config = tiny({"machine.cache": str(cache / "0")})
    prepare(find_dataset(data, 10).train, config)
    held = [FileLock(path).acquire() for path in (cache / "0").glob("[!.]*.lock")]
    team = "--machine.coordinator", free_address(), "--machine.processes", 2, *FEW_STEPS
    own = (("--machine.process", i, "--machine.cache", cache / str(i)) for i in (0, 1))
    leader, other = (launch(data, out, *team, *options) for options in own)
    assert any("Waiting for another job" in line for line in leader.stdout)
    return leader, other, held


def test_a_leader_that_is_later_than_the_first_collective_s_deadline(scene, alone, tmp_path):
    *processes, held = held_up(scene, tmp_path / "run", tmp_path)
    time.sleep(35)
    for each in held:
        each.lock.release()
    finish(*processes)
    assert_within_rounding(tmp_path / "run", alone)


def test_sigterm_before_training_ends_the_processes(scene, tmp_path):
    *processes, _held = held_up(scene, tmp_path / "run", tmp_path)
    try:
        for process in processes:
            process.terminate()
        assert [process.wait(60) for process in processes] == [-signal.SIGTERM] * 2
    finally:
        for process in processes:
            process.kill()
            process.communicate()


def refused(process, message):
    try:
        output, _ = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == 2, output
    assert message in output and "Traceback" not in output


def test_a_host_that_is_lost_before_training_gives_the_others_a_message(scene, tmp_path):
    leader, other, held = held_up(scene, tmp_path / "run", tmp_path)
    other.terminate()
    other.communicate()
    for each in held:
        each.lock.release()
    refused(leader, "has ended or cannot be reached")


@pytest.mark.parametrize("what", ["settings", "training videos", "--out"])
def test_hosts_that_differ_are_refused(scene, tmp_path, what):
    fewer = shutil.copytree(scene, tmp_path / "fewer")
    shutil.move(min((fewer / "train").iterdir()), tmp_path)
    team = "--machine.coordinator", free_address(), "--machine.processes", 2, "--machine.process"
    leader = launch(scene, tmp_path / "run", *team, 0)
    data, out = fewer if what == "training videos" else scene, "own" if what == "--out" else "run"
    other = launch(data, tmp_path / out, "--seed", int(what == "settings"), *team, 1)
    for process in (leader, other):
        refused(process, f"{what}. Run the same command")
    assert not (tmp_path / "run").exists()


def test_a_folder_that_the_leader_does_not_share_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(hosts, "_VISIBLE_S", 0)
    with pytest.raises(htsnet_jax.UserError, match="is not shared"):
        hosts.require_shared(tmp_path / "run.json")


def test_a_coordinator_s_port_that_is_in_use_is_refused(scene, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        team = "--machine.coordinator", f"127.0.0.1:{taken.getsockname()[1]}"
        refused(launch(scene, tmp_path, *team, "--machine.processes", 2), "cannot listen on")


def test_the_leader_s_error_reaches_the_others_as_a_message(scene, tmp_path):
    with FileLock(tmp_path / "lock"):
        for process in two_hosts(scene, tmp_path):
            refused(process, "in use by another job")


def test_without_flock_a_killed_job_s_lock_expires_and_a_live_one_s_holds(tmp_path, monkeypatch):
    def no_flock(*_):
        raise OSError(errno.ENOSYS, "no flock")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", no_flock)
    monkeypatch.setattr(locks, "_LEASE_S", 1.0)
    with locks.lock_or_refuse(tmp_path / "lock", "busy"), ThreadPoolExecutor() as pool:
        left = {path: path.read_bytes() for path in tmp_path.glob(".*")}
        with pytest.raises(htsnet_jax.UserError, match="busy"):
            pool.submit(locks.lock_or_refuse, tmp_path / "lock", "busy").result()
    for path, marker in left.items():
        path.write_bytes(marker.replace(socket.gethostname().encode(), b"another-node"))
    with locks.lock_or_refuse(tmp_path / "lock", "busy"):
        assert left and RunFolder.find(tmp_path) is None


def test_the_cache_decodes_once_and_notices_a_change(scene, tmp_path, monkeypatch):
    data = shutil.copytree(scene / "train", tmp_path / "train")
    config = tiny({"machine.cache": str(tmp_path / "c")})
    sources, decoded, write = find_dataset(tmp_path, 10).train, [], cache._write_frames

    def cached(sources):
        entries = [cache.video_entry(source, config, SIZE) for source in sources]
        return cache.open_entries(entries, config.machine)

    def dying(sampler, file):
        file.write(b"half")
        raise KeyboardInterrupt

    monkeypatch.setattr(cache, "_write_frames", dying)
    with pytest.raises(KeyboardInterrupt):
        cached(sources[:1])
    monkeypatch.setattr(
        cache, "_write_frames", lambda s, f: decoded.append(s.source.name) or write(s, f)
    )
    cached(sources * 2)
    assert sorted(decoded) == ["walk1", "walk2", "walk3"]
    shutil.copy(data / "walk1/0003.pgm", data / "walk1/0001.pgm")
    changed = cached(find_dataset(tmp_path, 10).train)[0]
    assert decoded[3:] == ["walk1"]
    np.testing.assert_array_equal(*changed.read(0, 2))


@pytest.mark.usefixtures("unoptimised")
def test_bfloat16_scores_stay_close(trained, scene):
    run, segments = (
        RunFolder.open(trained),
        htsnet_jax.read_segments(trained, scene / "test/runner1"),
    )
    half = replace(
        run, config=with_settings(run.config, {"encoder.precision": "bfloat16"})
    ).detector
    exact, rounded = (
        jax.jit(d.score)(run.variables(), segments.values) for d in (run.detector, half)
    )
    assert rounded.dtype == np.float32
    assert 0 < abs(exact - rounded).max() < 0.03


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_steps_lower_for_accelerators(scene, platform):
    config = tiny({"encoder.precision": "bfloat16"})
    data, devices = prepare(find_dataset(scene, 10).train, config), Devices.all(jax.devices()[:1])
    phase, state = synthetic_phase(config, data, devices)
    assert {leaf.dtype for leaf in jax.tree.leaves(state.variables)} == {np.dtype("float32")}
    step, buffer = gathering(phase.step, [crop_sampler(phase.setup)]), data.buffer.load()
    appearance = plan_phases(phase.setup)[1]
    for function, arguments in (
        (devices.jit(step, several=True), (state, 5, phase.schedule, [data.blobs], buffer)),
        (jax.jit(phase.setup.detector.score), (state.variables, buffer[:10].reshape(2, 5, *SIZE))),
    ):
        exported = jax.export.export(function, platforms=[platform])(*arguments)
        assert exported.platforms == (platform,)
        assert "bf16" in exported.mlir_module()
    jax.export.export(devices.jit(appearance.step), platforms=[platform])(state, *appearance.data)


@pytest.mark.usefixtures("unoptimised")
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
