import jax
import jax.numpy as jnp
import numpy as np
import pytest

import htsnet_jax
from htsnet_jax.model.detector import Detector
from htsnet_jax.model.encoder import places_of
from tests.helpers import read_csv, tiny


def shaken(detector):
    """Weights with nothing left at zero, so that every path counts."""
    rng = np.random.default_rng(0)
    variables = jax.jit(detector.init)(jax.random.key(0))
    params = jax.tree.map(lambda p: p + rng.normal(0, 0.1, p.shape), variables["params"])
    params["encoder"]["Dense_3"]["bias"] = jnp.zeros(1)
    return {**variables, "params": params}


def noise(count, seed=0):
    rng = np.random.default_rng(seed)
    return (
        128 + rng.normal(size=(count, 5, 16, 16)) * rng.uniform(0, 20, (count, 1, 1, 1))
    ).astype(np.uint8)


@pytest.mark.parametrize("graph", [{}, {"graph.reach": None, "graph.anchored": False}])
def test_padding_and_other_videos_change_no_score(graph):
    detector = Detector(tiny(graph))
    variables, video, score = shaken(detector), noise(9), jax.jit(detector.score)
    alone = score(variables, video)
    assert np.ptp(alone) > 1e-3

    padded, mask = np.concatenate([video, noise(5, 1)]), np.arange(14) < 9
    np.testing.assert_allclose(score(variables, padded, mask)[:9], alone, atol=1e-5)
    batch = jax.vmap(score, (None, 0, 0))(
        variables, np.stack([noise(14, 2), padded]), np.stack([np.ones(14, bool), mask])
    )
    np.testing.assert_allclose(batch[1, :9], alone, atol=1e-5)


def test_windows_give_the_scores_of_one_graph():
    small, large = Detector(tiny({"graph.window": 48})), Detector(tiny({"graph.window": 128}))
    variables, video = shaken(small), noise(100)
    whole = jax.jit(large.score)(variables, video)
    np.testing.assert_allclose(jax.jit(small.score)(variables, video), whole, atol=1e-5)


def test_a_crop_has_the_heat_of_its_place_in_the_frame():
    detector = Detector(tiny())
    variables = shaken(detector)
    frame = jnp.asarray(np.random.default_rng(0).integers(0, 255, (1, 5, 100, 120)))
    places = places_of(jnp.array([[8, 20]]), (48, 48), (100, 120))
    crop = detector.encode(variables, frame[..., 8:56, 20:68], places).heat
    whole = detector.encode(variables, frame).heat
    np.testing.assert_allclose(crop[0, 4:-4, 4:-4], whole[0, 6:10, 9:13], atol=1e-3)


def test_load_gives_the_commands_scores_under_jit_vmap_and_grad(trained, scene):
    variables, score = htsnet_jax.load(trained)
    segments = htsnet_jax.read_segments(trained, scene / "test" / "runner1", fps=10)
    rows = [row for row in read_csv(trained / "eval" / "scores.csv") if row["video"] == "runner1"]
    expected = [float(rows[round(10 * time)]["score"]) for time in segments.times]

    np.testing.assert_allclose(jax.jit(score)(variables, segments.values), expected, atol=1e-4)
    pair = np.stack([segments.values[::-1], segments.values])
    batched = jax.jit(jax.vmap(score, (None, 0)))(variables, pair)
    np.testing.assert_allclose(batched[1], expected, atol=1e-4)

    gradient = jax.jit(jax.grad(lambda v, x: score(v, x).sum(), (0, 1)))
    by_weight, by_pixel = gradient(variables, segments.values.astype(np.float32))
    for leaf in (*jax.tree.leaves(by_weight["params"]), by_pixel):
        assert np.isfinite(leaf).all()
        assert np.any(leaf)
