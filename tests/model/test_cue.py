"""A cue that is defined outside the package works through the interface alone."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import optax

import htsnet_jax
from htsnet_jax import Model
from htsnet_jax.config import CELL
from htsnet_jax.datasets.demo import render, write_frames
from htsnet_jax.model import detector
from htsnet_jax.model.cue import Cue, Stage, centre_for
from htsnet_jax.model.operations import average_pool
from htsnet_jax.training import fit
from htsnet_jax.training.data.feed import Batches
from htsnet_jax.training.phase import CueTraining
from tests.helpers import tiny, with_box


@dataclass(frozen=True)
class Glare(Cue):
    """It learns how much brighter than usual a cell must be, and looks at the segment after."""

    name = "glare"
    steps = 100

    def init(self, key, spec):
        usual = jnp.zeros([side // CELL for side in spec.size])
        return {
            "params": {self.name: {"slope": jnp.zeros(()), "bias": jnp.zeros(())}},
            "memory": {self.name: {"usual": usual, "centre": jnp.zeros(())}},
        }

    def encode(self, variables, segments, flow):
        params, usual = variables["params"][self.name], self.memory(variables)["usual"]
        brighter = (average_pool(segments[:, 2], CELL) - usual) / 10
        heat = params["slope"] * brighter + params["bias"]
        return {"brightest": heat.max(axis=(1, 2)), self.heat: heat}

    @property
    def stages(self):
        return [Stage(self.with_the_next, ("brightest",), before=0, after=1)]

    def with_the_next(self, variables, pair, live):
        return {self.name: jnp.where(live, pair["brightest"], pair["brightest"][:, :1]).min(axis=1)}

    def calibrated(self, variables, normal, trust):
        return self.with_memory(variables, centre=centre_for(normal, trust, floor=0.0, margin=3.0))


def glare_training(cue, setup):
    segments = np.stack([s.values for s in setup.data.videos[0].segments()]).astype(np.float32)

    def make(key, segments):
        lit = jax.random.bernoulli(key, shape=(len(segments),))
        return segments.at[..., :CELL, :CELL].add(80 * lit[:, None, None, None]), lit

    def train_step(state, batch):
        def loss(variables):
            logits = cue.encode(variables, batch[0], None)["brightest"]
            return {cue.name: optax.sigmoid_binary_cross_entropy(logits, batch[1]).mean()}, None

        return state.update(loss, (cue.name,))[:2]

    usual = np.asarray(average_pool(jnp.asarray(segments.max(axis=(0, 1))), CELL))
    return CueTraining(lambda: {"usual": usual}, train_step, lambda _: Batches(make, segments), 0.3)


def test_a_third_cue_is_trained_stored_streamed_joined_and_named(scene, tmp_path, monkeypatch):
    monkeypatch.setattr(detector, "CUES", [*detector.CUES, Glare])
    monkeypatch.setitem(fit.CUE_TRAINING, Glare, glare_training)
    result = htsnet_jax.table(tiny({"table.seeds": 1}), scene, tmp_path / "table")
    assert result.rows[1].method == "Without the glare cue"
    run = tmp_path / "table/runs/htsnet-seed0"

    variables, score = htsnet_jax.load(run)
    assert variables["params"]["glare"]["slope"] > 0.5 and variables["memory"]["glare"]["centre"]

    # A small, steady light is no motion, and is gone too soon for the appearance cue.
    clip = with_box(render(7, 400, "runner", (31, 55)), 250)
    clip[130:160, 8:12, 100:104] = 255
    found = Model.open(run).predict(clip, 10)
    assert [event.cue for event in found.events] == ["motion", "glare", "appearance"]
    np.testing.assert_allclose(found.events[1].box, (100, 8, 104, 12), atol=CELL)

    segments = htsnet_jax.read_segments(run, clip, 10)
    whole = jax.jit(score)(variables, segments.values)
    np.testing.assert_allclose(
        whole, np.interp(segments.times, found.times, found.scores), atol=1e-5
    )

    write_frames(tmp_path / "clip", clip)
    htsnet_jax.predict(run, tmp_path / "clip", tmp_path / "out", 10, report=False)
    again = htsnet_jax.predict(run, [], tmp_path / "out", threshold=0.6, report=False)
    assert "glare" in [event.cue for event in again.events]
