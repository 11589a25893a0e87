"""Folders that a released version stored open whole, and keep their scores.

tests/formats/N holds what tests/formats/pin.py made with the release of format N.
"""

import json
import shutil

import jax
import numpy as np
import pytest

import htsnet_jax
from tests.helpers import ROOT, read_csv

RELEASED = sorted(path for path in (ROOT / "tests/formats").iterdir() if path.name.isdigit())
DATA = {"one-class": "normal", "weak": "classes", "features": "features"}


@pytest.fixture(params=RELEASED, ids=lambda path: f"format{path.name}")
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def config_of(stored, name, more=None):
    """The settings as the user gave them then, on top of today's defaults."""
    given = json.loads((stored / "settings.json").read_text())[name]
    return htsnet_jax.load_config(None, given | (more or {}))


def assert_same_table(found, expected, tolerance=1e-5):
    """Later releases may add columns."""
    assert len(found) == len(expected) > 0
    for column in expected[0]:
        new, old = ([row[column] for row in rows] for rows in (found, expected))
        if column.endswith(("score", "label")):
            np.testing.assert_allclose(np.array(new, float), np.array(old, float), 0, tolerance)
        else:
            assert new == old, column


@pytest.mark.parametrize("name", DATA)
def test_a_stored_run_keeps_its_scores(stored, name):
    run, data = stored / name, stored / "data" / DATA[name]
    scores, events = (read_csv(run / "eval" / file) for file in ("scores.csv", "events.csv"))
    assert np.ptp([float(row["score"]) for row in scores]) > 0.3
    outcome = htsnet_jax.evaluate(run, data)
    assert_same_table(read_csv(run / "eval/scores.csv"), scores)
    assert_same_table(read_csv(run / "eval/events.csv"), events)
    assert {event.cue for event in outcome.events} <= {"motion", ""}

    variables, score = htsnet_jax.load(run)
    segments = htsnet_jax.read_segments(run, next((data / "test").iterdir()))
    found, (video,) = jax.jit(score)(variables, segments.values, segments.mask), outcome.videos
    if name == "features":  # A row's middle lies between its two frames.
        found, expected = found[np.array([0, -1])], video.scores[[0, -1]]
    else:
        expected = video.scores[video.centres]
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.usefixtures("unoptimised")
def test_a_stopped_run_resumes_with_the_same_command(stored):
    run, unbroken = stored / "stopped", stored / "weak"
    htsnet_jax.train(config_of(stored, "weak"), stored / "data/classes", run)
    # Training magnifies the rounding of another machine or compiler.
    for file in ("eval/scores.csv", "cleaned_labels.csv"):
        scores = (
            [{k: v for k, v in row.items() if not k.startswith("peak")} for row in read_csv(path)]
            for path in (run / file, unbroken / file)
        )
        assert_same_table(*scores, tolerance=2e-3)


def test_stored_results_can_be_written_again(stored):
    expected = read_csv(stored / "results/scores.csv")
    htsnet_jax.predict(stored / "one-class", [stored / "data/normal/test"], stored / "results")
    assert_same_table(read_csv(stored / "results/scores.csv"), expected)


def test_a_stored_table_is_collected_with_the_same_command(stored):
    expected = {row["method"]: row["auc_mean"] for row in read_csv(stored / "table/table.csv")}
    config = config_of(stored, "one-class", {"table.seeds": 1})
    result = htsnet_jax.table(config, stored / "data/normal", stored / "table", collect=True)
    found = {row.method: row.auc_mean for row in result.rows}
    assert found == pytest.approx({method: float(auc) for method, auc in expected.items()})
