"""`htsnet train --from`, and `htsnet info`."""

import json
import shutil

import pytest

import htsnet_jax
from htsnet_jax import Model, UserError
from htsnet_jax.datasets.demo import render
from tests.helpers import ROOT, contents, run, tiny, write_video


def with_object(seed, where):
    frames = render(seed, 160)
    frames[40:, where[0] : where[0] + 24, where[1] : where[1] + 30] = 10
    return frames


def learnt_from(parent, videos, folder):
    """A run that has been given the clips of these videos' events, as `predict` cut them."""
    for i, frames in enumerate(videos):
        write_video(folder / f"{i}.mp4", frames, crf="12")
    htsnet_jax.predict(parent, folder, folder / "results")
    clips = shutil.copytree(folder / "results/clips", folder / "false")
    assert run("train", "--from", parent, "--data", clips, "--out", folder / "new") == 0
    return folder / "new"


def cues(run, frames):
    return {event.cue for event in Model.open(run).predict(frames, 10).events}


def test_false_alarms_stop_and_other_anomalies_stay(trained, tmp_path):
    before = contents(trained)
    (tmp_path / "a").mkdir(), (tmp_path / "b").mkdir()
    runners = [render(seed, 120, "runner", (40, 80)) for seed in range(20, 25)]
    cart, later = render(30, 120, "cart", (40, 80)), with_object(32, (40, 50))
    assert "motion" in cues(trained, runners[-1]) and "appearance" in cues(trained, later)

    first = learnt_from(trained, runners[:-1], tmp_path / "a")
    assert contents(trained) == before
    assert not cues(first, runners[-1])
    assert "motion" in cues(first, cart)
    old, new = (Model.open(r).predict(cart, 10).heat_maps.max() for r in (trained, first))
    assert new > 0.9 * old
    old, new = (Model.open(r).predict(cart, 10).events for r in (trained, first))
    assert sum(e.end_s - e.start_s for e in new) > 0.9 * sum(e.end_s - e.start_s for e in old)

    second = learnt_from(first, [with_object(31, (40, 50))], tmp_path / "b")
    assert "appearance" not in cues(second, later)
    assert not cues(second, runners[-1])
    assert "appearance" in cues(second, with_object(33, (10, 10)))
    assert "added to new (" in htsnet_jax.info(second)["Footage"]

    (tmp_path / "data/test").mkdir(parents=True)
    shutil.copy(tmp_path / "a/0.mp4", tmp_path / "data/test")
    with pytest.raises(UserError, match="was used to train"):
        htsnet_jax.evaluate(second, tmp_path / "data", out=tmp_path / "e")


def test_what_from_cannot_do_is_refused(trained, scene, tmp_path):
    stored = ROOT / "tests/formats/1"
    other = write_video(tmp_path / "other.mp4", render(1, 40)[:, ::-1].copy())
    for config, data, parent, message in (
        (tiny({"steps": 7}), scene, trained, "Leave out steps"),
        (None, stored / "data/classes", stored / "weak", "only normal footage"),
        (None, stored / "data/features", stored / "features", "takes features"),
        (None, other.parent, trained, "looks like the scene"),
        (None, None, trained, "needs --data"),
    ):
        with pytest.raises(UserError, match=message):
            htsnet_jax.train(config, data, tmp_path / "new", from_run=parent)
    with pytest.raises(UserError, match="trained on other data"):
        htsnet_jax.train(tiny(), scene, trained, from_run=trained)
    assert not (tmp_path / "new").exists()


def test_info(trained, capsys):
    assert run("info", trained) == run("info", ROOT / "tests/formats/1/weak") == 0
    text, auc = capsys.readouterr().out, htsnet_jax.info(trained)["On its test videos"]
    for part in ("0.6 minutes of normal video", "128x96", "fast, wide", "format 1", "jax ", auc):
        assert part in text
    assert f"{Model.open(trained).threshold:.4f}" in text
    stored = json.loads((trained / "eval/metrics.json").read_text())["auc"]
    assert stored > 0.9 and auc.startswith(f"auc {stored:.4f}")
