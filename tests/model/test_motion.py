import jax
import numpy as np
import pytest
from scipy import ndimage

from htsnet_jax.config import Flow
from htsnet_jax.model.motion.flow import cell_maps, motion_features


def flow(frames, scale):
    maps = jax.jit(cell_maps, static_argnums=1)(frames, Flow(scales=(scale,), damping=5.0))
    down, right, _, residual, texture = (np.moveaxis(x, -1, 0) for x in maps.flow[0])
    return down, right, residual / 2, texture


def drifting(velocity, frames=3, side=48):
    texture = 128 + 400 * ndimage.gaussian_filter(
        np.random.default_rng(0).normal(size=(side, side)), 3, mode="wrap"
    )
    shifts = np.arange(frames)[:, None] * velocity
    return np.array([[ndimage.shift(texture, shift, mode="grid-wrap") for shift in shifts]], "f")


@pytest.mark.parametrize("scale", [1, 2])
def test_flow_finds_a_known_velocity(scale):
    for velocity in ((0, 0), (0.5, 0), (-1, 1.5)):
        down, right, residual, _ = flow(drifting(velocity), scale)
        np.testing.assert_allclose([np.median(down), np.median(right)], velocity, atol=0.2)
        assert np.median(residual) < 0.01 + 0.5 * np.hypot(*velocity)


def test_flow_is_the_damped_least_squares_fit_around_a_cell():
    frames = np.random.default_rng(0).uniform(0, 255, (2, 32, 32)).astype("f")
    first, second = ndimage.uniform_filter(frames, (1, 3, 3))
    window = np.s_[8:20, 12:24]
    slopes = np.stack([slope[window].ravel() for slope in np.gradient((first + second) / 2)], 1)
    change = (second - first)[window].ravel()
    expected = np.linalg.solve(slopes.T @ slopes + 5 * 144 * np.eye(2), -slopes.T @ change)
    down, right, *_ = flow(frames[None], 1)
    np.testing.assert_allclose([down[0, 0, 3, 4], right[0, 0, 3, 4]], expected, atol=1e-4)


def test_bytes_give_the_features_of_floats_even_at_full_contrast():
    frames = (
        np.random.default_rng(0)
        .choice(np.uint8([0, 255]), (2, 3, 3, 9))
        .repeat(12, 2)
        .repeat(12, 3)
    )
    features = jax.jit(motion_features, static_argnums=1)
    np.testing.assert_allclose(
        features(frames, Flow()), features(frames.astype("f"), Flow()), atol=1e-4
    )


def test_a_change_of_light_is_residual_and_a_blank_picture_is_still():
    lit = np.full((1, 3, 48, 48), 90, "f") + 30 * np.arange(3, dtype="f")[:, None, None]
    down, right, residual, _ = flow(lit, 1)
    assert abs(down).max() == abs(right).max() == 0
    assert residual.min() > 5
    assert np.isfinite(
        jax.jit(motion_features, static_argnums=1)(np.zeros((1, 3, 18, 21), np.uint8), Flow())
    ).all()
