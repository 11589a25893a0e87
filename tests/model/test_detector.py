import jax
import jax.numpy as jnp
import numpy as np
import pytest

import htsnet_jax
from htsnet_jax import UserError
from htsnet_jax.model.encoder import positions_of
from htsnet_jax.scoring.stream import SegmentScores, StreamScorer, TrainedModel
from htsnet_jax.video.segments import Segment
from tests.helpers import initial_variables, read_csv, tiny, tiny_detector


def shaken(detector):
    """Weights with nothing left at zero, so that every path counts."""
    rng = np.random.default_rng(0)
    variables = jax.device_get(initial_variables(detector))
    params = jax.tree.map(
        lambda p: np.float32(p + rng.normal(0, 0.1, p.shape)), variables["params"]
    )
    params["encoder"]["Dense_3"]["bias"] = jnp.zeros(1)
    if "memory" in variables:  # Its logit sums all cells, which would saturate every score.
        variables["memory"]["appearance"]["centre"] = np.float32(3)
    return {**variables, "params": params}


def noise(count, seed=0):
    rng = np.random.default_rng(seed)
    return (
        128 + rng.normal(size=(count, 5, 16, 16)) * rng.uniform(0, 20, (count, 1, 1, 1))
    ).astype(np.uint8)


@pytest.mark.parametrize("graph", [{}, {"graph.reach": None, "graph.anchored": False}])
@pytest.mark.usefixtures("unoptimised")
def test_padding_and_other_videos_change_no_score(graph):
    detector = tiny_detector(graph)
    variables, video, score = shaken(detector), noise(9), jax.jit(detector.score)
    alone = score(variables, video)
    assert np.ptp(alone) > 1e-3

    padded, mask = np.concatenate([video, noise(5, 1)]), np.arange(14) < 9
    np.testing.assert_allclose(score(variables, padded, mask)[:9], alone, atol=1e-5)
    batch = jax.jit(jax.vmap(score, (None, 0, 0)))(
        variables, np.stack([noise(14, 2), padded]), np.stack([np.ones(14, bool), mask])
    )
    np.testing.assert_allclose(batch[1, :9], alone, atol=1e-5)


@pytest.mark.parametrize("graph", [{}, {"graph.reach": None, "graph.window": 9}])
@pytest.mark.usefixtures("unoptimised")
def test_pieces_give_the_scores_of_the_head_on_the_whole_video(graph):
    detector = tiny_detector(graph | {"appearance.enabled": False})
    variables, video, mask = shaken(detector), noise(100), np.ones(100, bool)

    @jax.jit
    def whole(variables, video, mask):
        _, logit, feature, _ = detector.encoder.encode(variables, video)
        branches = detector.head.on_video(variables, logit, feature, mask, jnp.array(100))
        return jax.nn.sigmoid(branches.mean(axis=1))

    found = jax.jit(detector.score)(variables, video)
    np.testing.assert_allclose(found, whole(variables, video, mask), atol=1e-5)


@pytest.mark.parametrize(
    "graph", [{}, {"appearance.enabled": False}, {"graph.reach": None, "graph.window": 9}]
)
@pytest.mark.usefixtures("unoptimised")
def test_a_model_with_no_folder_streams_the_scores_of_the_whole_video(graph):
    detector, video, valid = tiny_detector(graph), noise(150), np.arange(150) % 47 != 30
    model = TrainedModel(tiny(graph), detector, shaken(detector))
    scorer, parts, delays = StreamScorer(model), [], []
    for i, values in enumerate(video):
        parts += scorer.push(Segment(i, values if valid[i] else None))
        delays.append(i + 1 - sum(len(part.times) for part in parts))
    found = SegmentScores.of_valid(parts + scorer.flush())
    expected = jax.jit(detector.score)(model.variables, video, valid)
    np.testing.assert_array_equal(found.times, np.flatnonzero(valid))
    np.testing.assert_allclose(found.scores, expected[valid], atol=1e-5)
    # A still reaches into the next batch of 16.
    assert max(delays) < 80 + 16 * (len(detector.cues) > 1)


@pytest.mark.parametrize(
    ("segments", "mask", "message"),
    [
        (np.zeros((3, 5, 48, 64)), None, r"shape .3, 5, 48, 64.*takes .n, 5, 96, 128."),
        (np.zeros((3, 5, 96, 128, 3)), None, "frames, height, width"),
        (np.zeros((0, 5, 96, 128)), None, "n >= 1"),
        (np.zeros((3, 5, 96, 128)), np.ones(4, bool), "mask has the shape"),
        ("monday.mp4", None, "must be an array"),
    ],
)
def test_the_loaded_function_refuses_other_input(trained, segments, mask, message):
    variables, score = htsnet_jax.load(trained)
    with pytest.raises(UserError, match=message):
        score(variables, segments, mask)


@pytest.mark.usefixtures("unoptimised")
def test_a_crop_has_the_heat_of_its_place_in_the_frame():
    detector = tiny_detector()
    variables = shaken(detector)
    frame = jnp.asarray(np.random.default_rng(0).integers(0, 255, (1, 5, 100, 120)))
    places = positions_of(jnp.array([[8, 20]]), (56, 56), (100, 120))
    crop = jax.jit(detector.encoder.encode)(variables, frame[..., 8:64, 20:76], places).heat
    whole = jax.jit(detector.encoder.encode)(variables, frame).heat
    # The flow at a quarter of the size sees three cells around, and the convolutions two more.
    np.testing.assert_allclose(crop[0, 5:-5, 5:-5], whole[0, 7:11, 10:14], atol=1e-3)


@pytest.mark.usefixtures("unoptimised")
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
