"""One-way places, and the wrong-way traffic that is made there."""

import jax
import numpy as np
import pytest

from htsnet_jax.datasets.demo import SIZE, write_scene
from htsnet_jax.datasets.layout import find_dataset
from htsnet_jax.training.data.blobs import one_way_cells
from htsnet_jax.training.data.frame_buffer import gather_patches
from htsnet_jax.training.data.training_set import prepare
from htsnet_jax.training.synthetic.crops import synthesise
from htsnet_jax.training.synthetic.sampling import CropSampler
from tests.helpers import tiny


def cells(sign_at, seconds=600):
    rng = np.random.default_rng(0)
    centres = rng.uniform(0, SIZE, (6000, 2))
    velocities = rng.normal(0, 0.2, (6000, 2)) + np.outer(sign_at(centres[:, 0], rng), [0, 2])
    return one_way_cells(centres, velocities, rng.uniform(0, seconds, 6000), SIZE, 10)


def test_each_lane_of_a_road_is_one_way_and_its_pavement_is_not():
    found = cells(lambda y, rng: np.where(y < 64, np.sign(y - 32), rng.choice([-1, 1], len(y))))
    assert found[:16].all() and not found[16:].any()


@pytest.mark.parametrize(("against", "seconds"), [(0.15, 600), (0, 60)])
def test_some_opposite_traffic_or_little_footage_makes_no_place_one_way(against, seconds):
    assert not cells(lambda y, rng: np.sign(rng.random(len(y)) - against), seconds).any()


def test_backwards_crops_are_anomalous_in_a_one_way_scene_only(scene, tmp_path):
    write_scene(tmp_path / "data", 10, [], frames=100, one_way=True)
    config = tiny({"training.batch": 340})
    data = prepare(find_dataset(tmp_path / "data", 10).train, config)
    assert data.blobs.one_way.all()
    assert not prepare(find_dataset(scene, 10).train, config).blobs.one_way.any()
    sampler = CropSampler(config, SIZE, data.blobs)

    @jax.jit
    def draw(buffer, index):
        plan = sampler.choose(jax.random.key(0), 0, index)
        return plan, synthesise(
            jax.random.key(1),
            plan,
            gather_patches(buffer, plan.frames, plan.corners, sampler.size),
            config.training,
        ).positive

    plan, positive = jax.device_get(draw(data.buffer.load(), data.blobs))
    walking = ~plan.augmentation.anomalous & ~plan.augmentation.anywhere
    assert positive[walking & plan.backwards].any(axis=(1, 2)).mean() > 0.9
    assert not positive[walking & ~plan.backwards].any()
