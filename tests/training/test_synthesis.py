from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from htsnet_jax.config import Training
from htsnet_jax.datasets.demo import SIZE
from htsnet_jax.datasets.layout import find_dataset
from htsnet_jax.training.data.frame_buffer import gather_patches
from htsnet_jax.training.data.selection import hold_out
from htsnet_jax.training.data.training_set import prepare
from htsnet_jax.training.synthetic import sampling
from htsnet_jax.training.synthetic.crops import synthesise
from htsnet_jax.training.synthetic.imaging import blob_velocity, warp
from htsnet_jax.training.synthetic.phase import cell_loss
from htsnet_jax.training.synthetic.sequences import make_sequences
from tests.helpers import tiny


def spot(y, x, height=4.0, width=4.0):
    ys, xs = np.mgrid[:48, :48] + 0.5
    return 150 * np.exp(-(((ys - y) / height) ** 2 + ((xs - x) / width) ** 2) / 2)


@pytest.mark.parametrize("velocity", [(0, 0), (1.5, 0), (-1, 2)])
def test_lucas_kanade_finds_a_known_velocity(velocity):
    frames = jnp.array([spot(24 + t * velocity[0], 24 + t * velocity[1]) for t in (-1, 0, 1)])
    found = jax.jit(blob_velocity)(frames, jnp.array([24.0, 24.0]), jnp.array([12.0, 12.0]))
    np.testing.assert_allclose(found, velocity, atol=0.2)


def test_warp_moves_and_scales_about_the_point():
    layers = [jnp.asarray(spot(20, 25))[None]]
    moved = jax.jit(warp)(
        layers, jnp.array([[20.0, 25.0]]), jnp.array([[28.3, 22.0]]), jnp.array([0.8, 2.0])
    )
    np.testing.assert_allclose(moved[0][0], spot(28.3, 22, 3.2, 8), atol=2)


@pytest.fixture(scope="module")
def drawn(scene):
    config = tiny({"training.batch": 640})
    data = prepare(find_dataset(scene, 10).train, config)

    sampler = sampling.CropSampler(config, SIZE, data.blobs)

    @jax.jit
    def draw(buffer):
        plan = sampler.choose(jax.random.key(0), jnp.array(0), sampler.index)
        return plan, gather_patches(buffer, plan.frames, plan.corners, sampler.size)

    plan, patches = jax.device_get(draw(data.buffer.load()))
    make = jax.jit(
        partial(
            synthesise, settings=Training(occluded=0, disturbed=0, relit=0, shaded=0, low_rate=0)
        )
    )
    return data, plan, jax.device_get(make(jax.random.key(1), plan, patches))


def test_anomalous_augmentations_alone_have_positive_cells(drawn):
    _, plan, crops = drawn
    assert crops.negative[~plan.augmentation.anomalous].all()
    assert crops.positive[plan.augmentation.anomalous].any(axis=(1, 2)).mean() > 0.9
    assert not (crops.positive & crops.negative).any()


def test_no_crop_shows_held_out_footage_or_spans_two_videos(drawn):
    data, plan, _ = drawn
    starts = data.buffer.offsets
    held = np.concatenate(
        [s + np.flatnonzero(h) for s, h in zip(starts, data.held_out, strict=False)]
    )
    assert len(held) > 0
    assert not np.isin(plan.frames, held).any()
    for rows in (
        plan.frames[:, :5],
        plan.frames[:, [*range(5, 10), 15]],
        plan.frames[:, [*range(10, 15), 16]],
    ):
        assert not np.ptp(np.searchsorted(starts, rows, "right"), axis=1).any()


def test_the_cell_loss_equals_a_loop_over_the_crops():
    rng = np.random.default_rng(0)
    heat, label = rng.normal(0, 3, (3, 4, 5)), rng.integers(0, 3, (3, 4, 5))
    label[0][label[0] == 1] = 0  # A normal crop. Label 2 is neither positive nor negative.
    expected = []
    for logits, cells in zip(heat, label, strict=True):
        odds, negative = np.exp(logits[cells == 1]), np.exp(logits[cells == 0])
        loss = 8 * np.log1p(negative).sum() / 20 + np.log1p(negative.sum())
        if len(odds):
            loss += np.log1p(1 / odds).mean() + np.log1p(1 / odds.sum())
        expected.append(loss / 2)
    found = jax.jit(cell_loss)(heat, label == 1, label == 0)
    assert found == pytest.approx(np.mean(expected), rel=1e-5)


def test_synthetic_sequences_show_an_anomalous_crop_only_inside_their_one_event():
    anomalous, keys = np.arange(12) % 3 == 0, jax.random.split(jax.random.key(0), 50)
    logit, number = np.float32(np.arange(12) + 100 * anomalous), np.float32(np.arange(12)[:, None])
    make = jax.jit(jax.vmap(make_sequences, (0, None, None, None)))
    logits, features, labels = (
        np.reshape(x, (200, 24)) for x in jax.device_get(make(keys, logit, number, anomalous))
    )
    crops = features.astype(int)
    np.testing.assert_array_equal(logits, logit[crops])
    assert not anomalous[crops[~labels]].any()
    assert 0.92 < anomalous[crops[labels]].mean() < 0.98
    assert (abs(np.diff(labels.astype(int), prepend=0, append=0)).sum(axis=1) == 2).all()
    assert labels.sum(axis=1).max() <= 16
    assert set(crops[labels]) >= {0, 3, 6, 9}
    # A segment is its highest of four normal crops, which is above the mean of a single one.
    assert crops[~labels].mean() > 8.5 > np.arange(12)[~anomalous].mean()
    assert not make(keys, logit, number, np.zeros(12, bool)).label.any()


@given(st.lists(st.integers(50, 3000), min_size=1, max_size=30))
def test_about_the_asked_share_is_held_out(lengths):
    held = hold_out(lengths, 0.1, span=5, stride=2)
    assert [len(flags) for flags in held] == lengths
    assert 0.05 < np.concatenate(held).mean() < 0.19


def test_patches_that_a_reader_may_skip_change_no_crop(drawn):
    _, plan, _ = drawn
    patches = np.random.default_rng(0).integers(0, 255, (*plan.frames.shape, 32, 32), np.uint8)
    blanked = patches * plan.used[..., None, None]
    make = jax.jit(partial(synthesise, settings=Training()))
    assert (blanked != patches).any()
    crops = (make(jax.random.key(0), plan, given) for given in (patches, blanked))
    jax.tree.map(np.testing.assert_array_equal, *crops)
