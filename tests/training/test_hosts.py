"""Devices, hosts, streaming and precision change a run by rounding at most."""

import io
import json
import shutil
import signal
import socket
import time
from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pytest
from filelock import FileLock

import htsnet_jax
from htsnet_jax.config import Machine, with_settings
from htsnet_jax.datasets.demo import SIZE
from htsnet_jax.datasets.layout import find_dataset
from htsnet_jax.runs.folder import RunFolder
from htsnet_jax.throughput.workloads import plan_for
from htsnet_jax.training import hosts
from htsnet_jax.training.data.training_set import prepare
from htsnet_jax.training.sharding import Devices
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
    assert f"Resuming at step {step} of 851" in caplog.text
    assert json.loads((tmp_path / "eval/metrics.json").read_text())["auc"] > 0.9


def held_up(data, out, cache):
    """Two hosts with their own caches, of which the leader's is locked. Also gives the files."""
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
def test_the_steps_lower_for_accelerators(scene, platform, monkeypatch):
    config = tiny({"encoder.precision": "bfloat16", "machine.steps_per_dispatch": 5})
    data, devices = prepare(find_dataset(scene, 10).train, config), Devices.all(jax.devices()[:1])
    plan = plan_for(config, data, devices)
    state, export = plan.initial_state(), partial(jax.export.export, platforms=[platform])
    assert {leaf.dtype for leaf in jax.tree.leaves(state.variables)} == {np.dtype("float32")}
    modules = []

    def lowering(devices, step, several):
        def call(state, *data):
            leaves, tree = jax.tree.flatten((state, *data))
            flat = jax.jit(
                lambda *x: jax.tree.leaves(jit(devices, step, several)(*tree.unflatten(x)))
            )
            modules.append(export(flat)(*leaves))
            return state, {}

        return call

    jit = Devices.jit
    monkeypatch.setattr(Devices, "jit", lowering)
    for phase in plan.phases:
        state, feed = phase.begin(state.replace(step=np.int32(phase.schedule.start)))
        feed.driver(phase.train_step)(state, phase.schedule.start, 5)
    segments = data.buffer.load()[:10].reshape(2, 5, *SIZE)
    modules.append(export(jax.jit(state.detector.score))(state.variables, segments))
    assert [module.platforms for module in modules] == [(platform,)] * 3
    assert ["bf16" in module.mlir_module() for module in modules] == [True, False, True]


@pytest.mark.parametrize(
    ("host", "resolved", "bound"),
    [
        ("node1", "127.0.1.1", "0.0.0.0"),
        ("node1", "192.0.2.1", "192.0.2.1"),
        ("localhost", "127.0.0.1", "127.0.0.1"),
        ("127.0.0.1", "127.0.0.1", "127.0.0.1"),
    ],
)
def test_the_coordinator_listens_where_the_others_reach_it(monkeypatch, host, resolved, bound):
    """The name service, the socket and JAX are stand-ins, so nothing listens or connects."""
    given, entry = {}, (socket.AF_INET, socket.SOCK_STREAM, 0, "", (resolved, 1234))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: [entry])
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: io.BytesIO())
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **options: given.update(options))
    with hosts.together(Machine(coordinator=f"{host}:1234", processes=2)):
        assert given["coordinator_bind_address"] == f"{bound}:1234"
