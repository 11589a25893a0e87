"""The interface for researchers: docs/extending.md, arrays, and their own encoders."""

import re

import flax.linen as nn
import imageio.v3 as iio
import numpy as np
import pytest

import htsnet_jax
from htsnet_jax import Model, UserError
from htsnet_jax.video.sources import Source
from tests.helpers import QUICK, ROOT, contents, run, stop_at, tiny, weights, write_features

FRAMES = np.full((20, 32, 48), 90, np.uint8)


class Plain(nn.Module):
    """It has no batch norm, and no argument for training."""

    width: int = 8
    smooth: bool = False

    @nn.compact
    def __call__(self, x):
        return (nn.tanh if self.smooth else nn.relu)(nn.Dense(self.width)(x))


class Flattening(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(4)(x.reshape(len(x), -1))


class AlwaysTraining(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.BatchNorm(use_running_average=False)(x.mean(axis=(2, 3)))


class Unchanged(nn.Module):
    def __call__(self, x):
        return x[:, 0]


def test_the_page_s_code_runs_and_finds_the_anomaly(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page, names = (ROOT / "docs/extending.md").read_text("utf-8"), {"__name__": __name__}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.S)), names)
    assert min(names["outcome"].metrics["auc"], names["own"].metrics["auc"]) > 0.9
    # The page's own loop takes the same steps as `train`.
    found, expected = (names[name].videos[0].scores for name in ("looped", "outcome"))
    np.testing.assert_allclose(found, expected, atol=0.02)
    assert names["history"]["val/auc"] > 0.9
    (event,) = names["found"].events
    assert (event.start_s, event.end_s) == pytest.approx((4, 8), abs=1)
    assert "frames 1 of every video" in names["result"].rows[-1].note
    assert not any(b"Differences" in x for x in contents(tmp_path / "runs/own").values())
    with pytest.raises(UserError, match="trained on arrays"):
        htsnet_jax.evaluate("runs/arrays")
    again = htsnet_jax.evaluate("runs/arrays", names["data"], names["labels"])
    assert again.metrics["auc"] == names["outcome"].metrics["auc"]


def test_an_array_scores_as_the_command_scores_its_frames(trained, scene, tmp_path):
    pictures = Source("", scene / "test/runner1").pictures()
    frames = np.stack([iio.imread(path, mode="RGB") for path in pictures])
    frames[..., 0] //= 2
    (folder := tmp_path / "frames").mkdir()
    for i, frame in enumerate(frames):
        iio.imwrite(folder / f"{i}.png", frame)
    outcome = htsnet_jax.predict(trained, folder, tmp_path / "out", fps=10, report=False)
    model, before = Model.open(trained), contents(trained)
    for found in (model.predict(frames, 10), model.predict(folder, 10)):
        np.testing.assert_array_equal(found.scores, outcome.videos[0].scores)
        np.testing.assert_array_equal(found.times, outcome.videos[0].times)
        assert [e.box for e in found.events] == [e.box for e in outcome.events] != []
        assert len(found.segment_times) == len(found.heat_maps) == len(found.features)
    hottest = found.segment_times[found.heat_maps.sum(axis=(1, 2)).argmax()]
    assert any(event.start_s <= hottest <= event.end_s for event in found.events)
    assert contents(trained) == before


@pytest.mark.parametrize(
    ("video", "fps", "message"),
    [
        (FRAMES / 255, 10, "holds float64"),
        (FRAMES.astype(np.int32), 10, "holds int32"),
        (FRAMES // 90, 10, "only zeros and ones"),
        (FRAMES[0], 10, "has the shape"),
        (FRAMES[:0], 10, "has the shape"),
        (np.stack([FRAMES] * 3, 1), 10, "has the shape"),
        (np.stack([FRAMES[0]] * 3, -1), 10, "has the shape"),
        (list(FRAMES), 10, "is a list"),
        (None, 10, "is a NoneType"),
        (FRAMES, None, "give its frame rate"),
        (FRAMES, 0, "above 0"),
        (FRAMES, "10", "must be a number"),
        ("rtsp://user:secret@127.0.0.1/a", None, "is a URL"),
    ],
)
def test_wrong_input_is_refused(model, video, fps, message):
    with pytest.raises(UserError, match=message):
        model.predict(video, fps)


@pytest.fixture(scope="module")
def model(trained):
    return Model.open(trained)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"training": [FRAMES]}, "its keys must be"),
        ([FRAMES / 255], "holds float64"),
        ({"train": {"a": FRAMES, "fight": [FRAMES]}}, "mixes videos with classes"),
        ({"train": [FRAMES], "val": [FRAMES]}, "validation video <val-1> is a copy"),
    ],
)
def test_wrong_data_is_refused(tmp_path, data, message):
    with pytest.raises(UserError, match=message):
        htsnet_jax.train(tiny(), data, tmp_path / "run")


@pytest.mark.parametrize(
    ("encoder", "message"),
    [
        (Flattening(), "depend on the size"),
        (Unchanged(), "must give"),
        (AlwaysTraining(), "only while"),
        (Plain, "an instance of"),
    ],
)
def test_an_unsuitable_encoder_is_refused_before_a_run_is_made(scene, tmp_path, encoder, message):
    with pytest.raises(UserError, match=message):
        htsnet_jax.train(tiny(), scene, tmp_path / "run", encoder=encoder)
    assert not (tmp_path / "run").exists()


def test_an_encoder_without_batch_norm_resumes_and_is_recognised(tmp_path, monkeypatch, capsys):
    data, out = write_features(tmp_path / "data"), tmp_path / "run"
    config = tiny(QUICK | {"weak.rounds": 1, "training.learning_rate": 0.03})
    outcome = htsnet_jax.train(config, data, tmp_path / "whole", encoder=Plain())
    assert outcome.metrics["auc_encoder_only"] > 0.9
    stop_at(monkeypatch, [101])
    with pytest.raises(SystemExit):
        htsnet_jax.train(config, data, out, encoder=Plain())
    htsnet_jax.train(config, data, out, encoder=Plain())
    assert weights(out, Plain()) == weights(tmp_path / "whole", Plain())
    for other in (Plain(9), Plain(smooth=True)):
        with pytest.raises(UserError, match="another encoder"):
            Model.open(out, other)
    assert run("eval", "--run", out) == 2
    assert "Pass that Flax module" in capsys.readouterr().err
