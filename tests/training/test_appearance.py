"""Training the appearance cue: its synthetic objects, its memory and its calibration."""

import jax
import numpy as np

from htsnet_jax.datasets.demo import render, write_frames
from htsnet_jax.datasets.layout import find_dataset
from htsnet_jax.model.appearance.cue import AppearanceCue
from htsnet_jax.runs.folder import RunFolder
from htsnet_jax.training import calibration
from htsnet_jax.training.appearance.objects import add_objects
from htsnet_jax.training.appearance.phase import choose_stills
from htsnet_jax.training.data.training_set import prepare
from tests.helpers import tiny


def test_positive_cells_are_where_a_synthetic_object_is():
    stripes = np.broadcast_to(np.float32(120 + 20 * (np.arange(41) // 9 % 2)), (200, 25, 41))
    keys = jax.random.split(jax.random.key(0), len(stripes))
    made = jax.device_get(jax.jit(jax.vmap(add_objects))(keys, stripes, stripes))
    assert 0.45 < made.positive.any(axis=(1, 2)).mean() < 0.7
    assert not (made.positive & made.negative).any()
    # Light and shading are smooth and the stripes are vertical, so only objects make rows differ.
    steps = abs(np.diff(made.pixels, axis=1)).max(axis=(1, 2))
    # The steepest shading and the most noise make a step of 26 grey levels.
    assert steps[made.negative.all(axis=(1, 2)) & ~made.accepted].max() < 26
    assert made.accepted.any() and made.negative[made.accepted].all()
    assert np.median(steps[made.positive.any(axis=(1, 2))]) > 30


def test_the_memory_is_bounded_and_keeps_a_rare_state(tmp_path):
    clip = render(0, 1500)
    clip[700:760, :, :40] = 20  # A door that is open for 4% of the time.
    write_frames(tmp_path / "train/day", clip)
    config = tiny({"appearance.memory": 4})
    data = prepare(find_dataset(tmp_path, 10).train, config)
    memory, _, times = choose_stills(data, AppearanceCue.build(config, data.spec), 0)
    assert len(memory["stills"]) == 4
    assert (memory["stills"][:, :, :8].mean(axis=(1, 2)) < 30).any()
    assert not np.isin(times, np.float32(data.clocks[0][data.held_out[0]])).any()


def test_calibration_never_compares_a_still_with_its_neighbours_in_time(
    trained, scene, monkeypatch
):
    run, hidden = RunFolder.open(trained), []
    model, data = run.model(), prepare(find_dataset(scene, 10).train, run.config)
    score, cue = calibration.score_segments, model.detector.cue("appearance")
    monkeypatch.setattr(
        calibration,
        "score_segments",
        lambda m, s: hidden.append(cue.memory(m.variables)["hidden"]) or score(m, s),
    )
    calibration.calibrate_cue(model, data, cue.name)
    # The first piece is the first clip of 12 s, and an eighth of 36 s counts as close.
    times = np.array(cue.memory(model.variables)["times"])
    assert hidden[0][times < 16].all() and not hidden[0][times > 17].any()
    assert 0 < hidden[0].sum() < len(times)
    assert not np.any(cue.memory(model.variables)["hidden"])
