"""The appearance cue with pretrained patches. A small, seeded DINOv2 stands in for the real one."""

import shutil

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import htsnet_jax
from htsnet_jax import Model, UserError
from htsnet_jax.config import Patches
from htsnet_jax.datasets.demo import render
from htsnet_jax.datasets.download import find_backbone
from htsnet_jax.model.patches import changes
from htsnet_jax.model.patches.cue import what_lasts
from htsnet_jax.model.patches.dinov2 import DinoV2, from_transformers
from htsnet_jax.video.colour import NEUTRAL
from tests.helpers import STREAMED, tiny
from tests.model import dinov2

GRASS = np.array([0.8, 1.15, 0.6])


def our_tokens(tensors, image, taps):
    weights = from_transformers(tensors, taps, (image.shape[0] // 14, image.shape[1] // 14))
    return jax.jit(DinoV2(taps, weights["first"].shape[1]).apply)({"params": weights}, image)


def test_dinov2_gives_the_tokens_that_transformers_gave():
    found = our_tokens(dinov2.seeded_tensors(), dinov2.IMAGE, dinov2.TAPS)
    np.testing.assert_allclose(found, np.load(dinov2.TOKENS), atol=1e-4)


def test_the_pretrained_dinov2_equals_transformers():
    transformers = pytest.importorskip("transformers", reason="the reference needs it")
    name, taps = Patches().backbone, Patches().taps
    image = render(0, 1)[0, :84, :126, None] * np.float32([0.8, 1, 0.6])
    expected = dinov2.tokens_by_transformers(
        transformers.AutoModel.from_pretrained(name), image, taps
    )
    found = our_tokens(find_backbone(name).tensors, image, taps)
    np.testing.assert_allclose(found, expected, atol=1e-3)


@given(st.lists(st.integers(0, 9), min_size=1, max_size=20), st.data())
def test_what_lasts_equals_a_search_over_all_runs(scores, data):
    n, at = 3, data.draw(st.integers(0, len(scores) - 1))
    starts = range(max(1, len(scores) - n + 1))

    def best(length):
        return max(min(scores[i : i + length]) for i in starts if i <= at < i + length)

    wanted = at + np.arange(1 - 2 * n, 2 * n)
    index = wanted.clip(0, len(scores) - 1)
    found = jax.jit(what_lasts)(
        np.float32(scores)[index][None, :, None, None], (index == wanted)[None]
    )
    assert found.item() == (best(n) + best(2 * n)) / 2


def test_light_is_no_change_and_a_small_thing_is():
    ground = np.random.default_rng(0).uniform(90, 150, (12, 16)).repeat(4, 0).repeat(4, 1)
    colour = np.full((24, 32, 2), NEUTRAL) + np.arange(32)[:, None] // 2
    y, x = np.indices(ground.shape)
    thing, painted = (abs(y - 26) < 2) & (abs(x - 34) < 4), colour.copy()
    painted[12:14, 16:19] += 25
    stills = {
        "dimmer": (0.4 * ground, colour),
        "edge": (np.where(x + 0.6 * y < 40, 0.45, 1) * ground, colour),
        "pole": (np.where(abs(x - 0.8 * y - 10) < 1.3, 0.45, 1) * ground, colour),
        "nudged": (np.pad(ground, [(0, 0), (2, 0)], "edge")[:, :-2], colour),
        "infrared": (ground, 0 * colour + NEUTRAL + 9),
        "dark thing": (np.where(thing, 50, ground), colour),
        "large, plain thing": (np.where((y > 19) & (x > 12), 50, ground), colour),
        "coloured thing": (ground, painted),
    }
    normal = jax.device_put(changes.Thumbnail(ground[None], colour[None]))

    @jax.jit
    def change(new):
        return changes.change(new, normal, changes.index_of(normal), jax.numpy.zeros(1, bool), None)

    found = np.asarray(
        change(changes.Thumbnail(*map(np.stack, zip(*stills.values(), strict=True))))
    )
    assert found[:5].max() < Patches().min_change
    assert found[5:, 6:8, 8].max(axis=1).min() > 1.5 * Patches().min_change
    assert found[5:, :3].max() < 0.01


def empty_garden(frames):
    """Nothing moves here. The lower half is green."""
    picture = render(0, 1)[0, ..., None] * np.where(np.arange(96)[:, None, None] > 48, GRASS, 1)
    noise = np.random.default_rng(frames).normal(0, 1, (frames, *picture.shape))
    return (picture + noise).clip(0, 255).astype(np.uint8)


def with_red_coat(clip, left=60):
    """From 6 s to 18 s. It is as bright as the grass, so it shows only in colour."""
    place = clip[60:180, 64:80, left : left + 24]
    place[:] = (place @ [0.299, 0.587, 0.114])[..., None] * [1.75, 0.68, 0.68]
    return clip


@pytest.fixture(scope="module")
def garden(tmp_path_factory):
    folder = tmp_path_factory.mktemp("garden")
    weights = dinov2.write_weights(folder / "weights")
    patches = {"backbone": str(weights), "taps": dinov2.TAPS, "frames": 8, "relit": 4, "width": 64}
    settings = {f"patches.{name}": value for name, value in patches.items()}
    htsnet_jax.train(tiny(STREAMED | settings), [empty_garden(100)], folder / "run")
    shutil.rmtree(weights)
    return folder / "run"


def test_an_empty_scene_trains_and_finds_what_stays_by_its_colour(garden):
    model = Model.open(garden)
    (event,) = model.predict(with_red_coat(empty_garden(240)), 10).events
    assert event.cue == "appearance"
    np.testing.assert_allclose([event.start_s, event.end_s], [6, 18], atol=1.3)
    np.testing.assert_allclose(event.box, [60, 64, 84, 80], atol=10)
    infrared = (empty_garden(240) @ [0.299, 0.587, 0.114]).astype(np.uint8)
    assert not model.predict(infrared, 10).events


def test_load_gives_the_commands_scores_and_padding_changes_none(garden):
    clip = with_red_coat(empty_garden(170))
    found, (variables, score) = Model.open(garden).predict(clip, 10), htsnet_jax.load(garden)
    values, _, times = htsnet_jax.read_segments(garden, clip, 10)
    padded = np.concatenate([values, 255 - values[:7]])
    scores = jax.jit(score)(variables, padded, np.arange(len(padded)) < len(values))
    assert found.scores.min() < 0.1 < 0.8 < found.scores.max()
    np.testing.assert_allclose(scores[:-7], np.interp(times, found.times, found.scores), atol=1e-4)
    # Without its colour, the coat cannot be seen.
    assert jax.jit(score)(variables, values[..., 0]).max() < 0.5


def test_from_teaches_one_thing_and_leaves_another(garden, tmp_path):
    coat = with_red_coat(empty_garden(240))
    htsnet_jax.train(htsnet_jax.Config(fps=10), [coat[70:170]], tmp_path, from_run=garden)
    model, bag = Model.open(tmp_path), empty_garden(240)
    bag[60:180, 20:36, 20:44] = 20, 30, 200
    assert not model.predict(coat, 10).events
    assert [event.cue for event in model.predict(bag, 10).events] == ["appearance"]


def test_without_the_hub_the_message_names_both_ways_out(scene, tmp_path, monkeypatch):
    def unreachable(*_):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.hf_hub_download", unreachable)
    with pytest.raises(UserError, match=r"folder.*--patches\.backbone.*--config offline"):
        htsnet_jax.train(htsnet_jax.Config(fps=10), scene, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_other_weights_are_refused(scene, tmp_path):
    config = tiny({"patches.backbone": str(dinov2.write_weights(tmp_path / "weights"))})
    with pytest.raises(UserError, match="not a DINOv2 model with over 9 blocks"):
        htsnet_jax.train(config, scene, tmp_path / "run")
