import shutil
import signal
from dataclasses import replace
from functools import partial
from itertools import islice

import jax
import numpy as np
import optax
import pytest

import htsnet_jax
from htsnet_jax import UserError
from htsnet_jax.config import with_settings
from htsnet_jax.datasets import demo as generated
from htsnet_jax.datasets.layout import find_dataset
from htsnet_jax.model.cue import with_params
from htsnet_jax.model.head import with_centre
from htsnet_jax.runs.folder import RunFolder
from htsnet_jax.training import calibration
from htsnet_jax.training.data.training_set import prepare
from htsnet_jax.training.sharding import Devices
from htsnet_jax.training.state import Schedule
from htsnet_jax.training.synthetic.phase import synthetic_losses
from htsnet_jax.training.synthetic.sampling import CropSampler
from tests.helpers import STREAMED, initial_variables, saved_step, tiny, weights


def test_a_tiny_run_learns_the_built_in_scene(tmp_path):
    outcome = htsnet_jax.train(htsnet_jax.load_config("tiny", STREAMED), out=tmp_path / "run")
    assert outcome.metrics["auc"] > 0.97
    assert outcome.metrics["ranges_hit"] == 1
    assert "demonstration" in outcome.metrics["note"]
    assert any((tmp_path / "run" / "tensorboard").iterdir())


def test_the_head_learns_to_score_sequences_that_it_has_not_seen(trained, scene):
    run, trainer = RunFolder.open(trained), htsnet_jax.Trainer(tiny({"seed": 1}), scene)
    state, batches = trainer.phases[0].begin(trainer.initial_state())
    batches, learnt = list(islice(batches, 80)), with_centre(run.variables(), 0.0)
    losses = jax.jit(partial(synthetic_losses, run.detector))

    def loss_with(**layers):
        variables = with_params(learnt, head=learnt["params"]["head"] | layers)
        each = (losses(variables, b, state.schedule.key(i))[0] for i, b in enumerate(batches))
        return np.array([found["graph"] for found in each])

    def is_worse_with(**layers):
        """By over three standard errors, on the same sequences."""
        rise = loss_with(**layers) - loss_with()
        return rise.mean() > 3 * rise.std() / len(rise) ** 0.5

    initial = initial_variables(run.detector)["params"]["head"]
    assert is_worse_with(**initial)
    moved = jax.tree.map(lambda a, b: abs(a - b).max(), initial, learnt["params"]["head"])
    del moved["centre"]  # Set from the held-out footage.
    assert min(jax.tree.leaves(moved)) > 1e-4


def test_test_videos_and_labels_do_not_reach_training(trained, scene, tmp_path):
    shutil.copytree(scene / "train", tmp_path / "data" / "train")
    assert htsnet_jax.train(tiny(), tmp_path / "data", tmp_path / "run") is None
    assert weights(tmp_path / "run") == weights(trained)
    assert RunFolder.open(tmp_path / "run").threshold() == RunFolder.open(trained).threshold()


def test_the_learning_rate_equals_optaxs_schedule():
    for steps in (3, 300):
        expected = optax.warmup_cosine_decay_schedule(0.02, 0.5, steps // 10, steps, 0.0002)
        done = np.arange(steps)
        np.testing.assert_allclose(Schedule(0, 7, steps, 0.5).rate(done), expected(done), 0, 1e-6)


def test_a_centre_moves_from_its_floor_to_the_footages_level_as_that_gets_longer(trained, scene):
    run = RunFolder.open(trained)
    model = run.model().with_cues(["motion"])
    data = prepare(find_dataset(scene, 10).train, run.config)
    assert run.threshold() == 0.5

    def centre(bias, trust_s):
        """Every segment gets this logit."""
        last = {"kernel": np.zeros((16, 1), np.float32), "bias": np.float32([bias])}
        encoder = model.variables["params"]["encoder"] | {"Dense_3": last}
        config = with_settings(run.config, {"alarm.trust_s": trust_s})
        changed = replace(
            model, config=config, variables=with_params(model.variables, encoder=encoder)
        )
        return calibration.calibrate_cue(changed, data, "motion")["params"]["head"]["centre"]

    # The three clips last 36 s.
    found = [centre(-5, 36), centre(4.3, 1e6), centre(4.3, 108), centre(4.3, 36), centre(4.3, 1e-6)]
    np.testing.assert_allclose(found, [0.9, 1.2, 1.975, 2.75, 4.3], atol=1e-3)


@pytest.mark.usefixtures("unoptimised")
def test_the_step_traces_once_on_videos_of_any_length_and_moves_no_data(tmp_path, monkeypatch):
    for frames in (31, 64, 150):
        generated.write_frames(tmp_path / "train" / f"{frames}", generated.render(frames, frames))
    traces, choose, make_step = [], CropSampler.choose, Devices.jit

    def guarded(*arguments, **options):
        step = make_step(*arguments, **options)

        def call(state, *data):
            with jax.transfer_guard("disallow" if traces else "allow"):
                result = step(state, *data)
            assert state.step.is_deleted()
            return result

        return call

    monkeypatch.setattr(CropSampler, "choose", lambda *a: traces.append(1) or choose(*a))
    monkeypatch.setattr(Devices, "jit", guarded)
    htsnet_jax.train(tiny({"steps": 12, "machine.log_every": 5}), tmp_path, tmp_path / "run")
    assert len(traces) == 1


def test_a_loss_that_is_not_finite_keeps_the_last_good_checkpoint(scene, tmp_path, monkeypatch):
    make_step = Devices.jit

    def poisoned(*arguments, **options):
        step = make_step(*arguments, **options)

        def call(state, *data):
            if state.step == 7:
                state = state.replace(variables=jax.tree.map(lambda x: x * np.nan, state.variables))
            return step(state, *data)

        return call

    monkeypatch.setattr(Devices, "jit", poisoned)
    config = tiny({"machine.log_every": 5, "machine.save_every_s": 0})
    with pytest.raises(UserError, match=r"not finite by step 10.*from step 5"):
        htsnet_jax.train(config, scene, tmp_path / "run")
    assert all(
        np.isfinite(x).all() for x in jax.tree.leaves(RunFolder.open(tmp_path / "run").variables())
    )
    with pytest.raises(UserError, match="has not finished"):
        htsnet_jax.evaluate(tmp_path / "run")


def test_footage_that_is_too_short_is_refused_before_a_run_is_made(tmp_path):
    generated.write_frames(tmp_path / "train" / "brief", generated.render(0, 25))
    with pytest.raises(UserError, match="too short"):
        htsnet_jax.train(tiny(), tmp_path, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_test_video_that_is_also_trained_on_is_refused(scene, tmp_path):
    data = shutil.copytree(scene, tmp_path / "data")
    shutil.copytree(data / "train" / "walk1", data / "test" / "again")
    with pytest.raises(UserError, match="again is a copy of"):
        htsnet_jax.train(tiny(), data, tmp_path / "run")


def test_ctrl_c_saves_and_raises_keyboard_interrupt(scene, tmp_path):
    def interrupt(_step, _scalars):
        signal.raise_signal(signal.SIGINT)

    before = signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        htsnet_jax.train(tiny(), scene, tmp_path, callback=interrupt)
    assert saved_step(tmp_path) == tiny().machine.log_every
    assert signal.getsignal(signal.SIGINT) is before


def test_ones_own_loop_must_go_through_the_phases_and_keeps_other_runs(scene, trained, tmp_path):
    trainer = htsnet_jax.Trainer(tiny(), scene)
    state = trainer.initial_state()
    with pytest.raises(UserError, match="appearance phase cannot begin at step 0"):
        trainer.phases[1].begin(state)
    with pytest.raises(UserError, match="not that of a finished run"):
        trainer.save(state, tmp_path / "run")
    with pytest.raises(UserError, match="holds a run already"):
        trainer.save(state.replace(step=saved_step(trained)), trained)
    assert not (tmp_path / "run").exists()
