import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from htsnet_jax.data.holdout import hold_out
from htsnet_jax.data.layout import find_dataset
from htsnet_jax.data.scene import SIZE
from htsnet_jax.training import sampling
from htsnet_jax.training.material import prepare
from htsnet_jax.training.reel import first_rows, load_reel
from htsnet_jax.training.synthesis import lucas_kanade, synthesise, warp
from tests.helpers import tiny


def spot(y, x, height=4.0, width=4.0):
    ys, xs = np.mgrid[:48, :48] + 0.5
    return 150 * np.exp(-(((ys - y) / height) ** 2 + ((xs - x) / width) ** 2) / 2)


@pytest.mark.parametrize("velocity", [(0, 0), (1.5, 0), (-1, 2)])
def test_lucas_kanade_finds_a_known_velocity(velocity):
    frames = jnp.array([spot(24 + t * velocity[0], 24 + t * velocity[1]) for t in (-1, 0, 1)])
    found = lucas_kanade(frames, jnp.array([24.0, 24.0]), jnp.array([12.0, 12.0]))
    np.testing.assert_allclose(found, velocity, atol=0.2)


def test_warp_moves_and_scales_about_the_point():
    layers = jnp.asarray(spot(20, 25))[None, None]
    moved = warp(
        layers, jnp.array([[20.0, 25.0]]), jnp.array([[28.3, 22.0]]), jnp.array([0.8, 2.0])
    )
    np.testing.assert_allclose(moved[0, 0], spot(28.3, 22, 3.2, 8), atol=2)


@pytest.fixture(scope="module")
def drawn(scene):
    config = tiny({"training.batch": 640})
    material = prepare(find_dataset(scene, 10).train, config)

    @jax.jit
    def draw(reel):
        plan = sampling.plan_batch(
            jax.random.key(0), jnp.array(0), material.catalogue, config, SIZE
        )
        return plan, synthesise(jax.random.key(1), plan, sampling.cut(reel, plan, 32))

    return material, *jax.device_get(draw(load_reel(material.videos)))


def test_anomalous_kinds_alone_have_positive_cells(drawn):
    _, plan, crops = drawn
    assert crops.negative[~plan.kind.anomalous].all()
    assert crops.positive[plan.kind.anomalous].any(axis=(1, 2)).mean() > 0.9
    assert not (crops.positive & crops.negative).any()


def test_no_crop_shows_held_out_footage_or_spans_two_videos(drawn):
    material, plan, _ = drawn
    starts = first_rows(material.videos)
    held = np.concatenate(
        [s + np.flatnonzero(h) for s, h in zip(starts, material.held, strict=False)]
    )
    assert len(held) > 0
    assert not np.isin(plan.rows, held).any()
    for rows in (
        plan.rows[:, :5],
        plan.rows[:, [*range(5, 10), 15]],
        plan.rows[:, [*range(10, 15), 16]],
    ):
        assert not np.ptp(np.searchsorted(starts, rows, "right"), axis=1).any()


@given(st.lists(st.integers(50, 3000), min_size=1, max_size=30))
def test_about_the_asked_share_is_held_out(lengths):
    held = hold_out(lengths, 0.1, span=5, stride=2)
    assert [len(flags) for flags in held] == lengths
    assert 0.05 < np.concatenate(held).mean() < 0.19


def test_patches_that_a_reader_may_skip_change_no_crop(drawn):
    _, plan, _ = drawn
    patches = np.random.default_rng(0).integers(0, 255, (*plan.rows.shape, 32, 32), np.uint8)
    blanked, make = patches * sampling.patches_used(plan)[..., None, None], jax.jit(synthesise)
    assert (blanked != patches).any()
    crops = (make(jax.random.key(0), plan, given) for given in (patches, blanked))
    jax.tree.map(np.testing.assert_array_equal, *crops)
