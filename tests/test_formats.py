"""Folders that a released version stored open whole, and keep their scores.

tests/formats/N holds what tests/formats/pin.py made with the release of format N.
"""

import json
import shutil

import jax
import numpy as np
import pytest

import htsnet_jax
from htsnet_jax import UserError, migrations
from htsnet_jax.auc_table.folder import TableFolder
from htsnet_jax.auc_table.jobs import Job
from htsnet_jax.commands.table import _require_same_model
from htsnet_jax.runs.folder import RunFolder
from tests.formats.backbone import write_backbone
from tests.formats.constants import constants
from tests.formats.footage import RECORDER
from tests.helpers import ROOT, read_csv, tiny

DATA = {
    "one-class": "normal",
    "taught": "normal",
    "weak": "classes",
    "backbone": "classes",
    "features": "features",
}
RUNS = [(1, "one-class"), (1, "weak"), (1, "features"), *((2, name) for name in DATA)]
MEASURED = "score", "label", "strength"
"""The endings of the columns that may differ by rounding."""


@pytest.fixture
def stored(version, tmp_path):
    return shutil.copytree(ROOT / f"tests/formats/{version}", tmp_path / "stored")


def config_of(stored, name, more=None):
    """The settings as the user gave them then, on top of today's defaults."""
    given = json.loads((stored / "settings.json").read_text())[name]
    return htsnet_jax.load_config(None, given | (more or {}))


def assert_same_table(found, expected, tolerance=1e-5):
    """Later releases may add columns."""
    assert len(found) == len(expected)
    for column in expected[0] if expected else ():
        new, old = ([row[column] for row in rows] for rows in (found, expected))
        if column.endswith(MEASURED):
            # A strength is a logit of up to 30, and float32 rounds it more than a score.
            relative = tolerance if column == "strength" else 0
            np.testing.assert_allclose(np.float64(new), np.float64(old), relative, tolerance)
        else:
            assert new == old, column


def tables_in(folder):
    names = "scores.csv", "events.csv", "faults.csv"
    return {name: read_csv(folder / name) for name in names if (folder / name).exists()}


def assert_has_tables(folder, expected):
    for name, rows in expected.items():
        assert_same_table(read_csv(folder / name), rows)


@pytest.mark.parametrize(("version", "name"), RUNS)
def test_a_stored_run_keeps_its_scores(stored, version, name):
    run, data = stored / name, stored / "data" / DATA[name]
    if name == "backbone":
        write_backbone(run / "backbone.safetensors")
    expected = tables_in(run / "eval")
    assert np.ptp([float(row["score"]) for row in expected["scores.csv"]]) > 0.1
    if (version, DATA[name]) == (2, "normal"):
        # That release missed that the long video shows one picture from 20 s on.
        row = "long", "101", "2400", "20.0", "479.8", "frozen", "", ""
        expected["faults.csv"].insert(0, dict(zip(expected["faults.csv"][0], row, strict=True)))
    outcome = htsnet_jax.evaluate(run, data, report=False)
    assert_has_tables(run / "eval", expected)
    if version == 1:
        assert {event.cue for event in outcome.events} <= {"motion", ""}


@pytest.mark.parametrize(
    ("version", "name"), [(1, "one-class"), (1, "weak"), (1, "features"), (2, "taught")]
)
def test_a_stored_run_loads_as_a_function_with_the_same_scores(stored, name):
    run, file = stored / name, max((stored / "data" / DATA[name] / "test").iterdir())
    rows = [row for row in read_csv(run / "eval/scores.csv") if row["video"] == file.stem]
    variables, score = htsnet_jax.load(run)
    segments = htsnet_jax.read_segments(run, file)
    found = np.asarray(jax.jit(score)(variables, segments.values, segments.mask))
    if name == "features":  # A row's middle lies between its two frames.
        found, expected = found[[0, -1]], [float(rows[i]["score"]) for i in (0, -1)]
    else:
        by_time = {float(row["time_s"]): float(row["score"]) for row in rows}
        found = found[segments.mask]
        expected = [by_time[round(time, 4)] for time in segments.times[segments.mask]]
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(("version", "own_config"), [(1, False), (2, True)])
@pytest.mark.usefixtures("unoptimised")
def test_a_stopped_run_resumes_and_learns_as_the_unbroken_one_did(stored, own_config):
    run, unbroken = stored / "stopped", stored / "weak"
    configs = config_of(stored, "weak"), htsnet_jax.load_config(run / "config.yaml")
    assert not any(map(RunFolder.open(run).changes_to, configs))
    before = RunFolder.open(run).variables()["params"]["encoder"]
    htsnet_jax.train(configs[own_config], stored / "data/classes", run)
    after = RunFolder.open(run).variables()["params"]["encoder"]
    assert 0 < abs(after["Conv_0"]["kernel"] - before["Conv_0"]["kernel"]).max() < 0.1

    def both(file, column):
        return [[float(row[column]) for row in read_csv(r / file)] for r in (run, unbroken)]

    # Today's random draws differ from that release's.
    for table in (("eval/scores.csv", "score"), ("cleaned_labels.csv", "first_label")):
        assert np.mean(abs(np.subtract(*both(*table)))) < 0.05
    # Today's rule gives the head another centre, which shifts all of the cleaned labels.
    assert np.corrcoef(*both("cleaned_labels.csv", "cleaned_label"))[0, 1] > 0.95


@pytest.mark.parametrize("version", [1])
def test_stored_results_can_be_written_again(stored):
    expected = read_csv(stored / "results/scores.csv")
    htsnet_jax.predict(stored / "one-class", [stored / "data/normal/test"], stored / "results")
    assert_same_table(read_csv(stored / "results/scores.csv"), expected)


@pytest.mark.parametrize("version", [2])
def test_stored_results_go_on_into_the_next_night(stored):
    run, out, first_night = stored / "weak", stored / "results", tables_in(stored / "results")
    # Another threshold finds the events again, from the stored evidence.
    assert not htsnet_jax.predict(run, [], out, threshold=1, report=False).events
    htsnet_jax.predict(run, [], out, report=False)
    assert_has_tables(out, first_night)

    assert htsnet_jax.predict(run, stored / "data" / RECORDER, out, report=False).reused == 2
    assert_has_tables(out, tables_in(stored / "second-night"))


@pytest.mark.parametrize(("version", "name"), [(1, "one-class"), (2, "weak")])
def test_a_stored_table_is_collected_with_the_same_command(stored, name):
    expected = {row["method"]: row["auc_mean"] for row in read_csv(stored / "table/table.csv")}
    config, data = config_of(stored, name, {"table.seeds": 1}), stored / "data" / DATA[name]
    result = htsnet_jax.table(config, data, stored / "table", collect=True)
    found = {row.method: row.auc_mean for row in result.rows}
    assert found == pytest.approx({method: float(auc) for method, auc in expected.items()})


def test_a_later_format_is_refused(run_copy):
    record = json.loads((run_copy / "run.json").read_text())
    (run_copy / "run.json").write_text(json.dumps(record | {"format": 99}))
    with pytest.raises(UserError, match="format 99"):
        htsnet_jax.load(run_copy)


def test_a_setting_that_a_run_lacks_never_takes_todays_default(run_copy):
    file = run_copy / "config.yaml"
    file.write_text(file.read_text().replace("damping: 5.0", ""))
    with pytest.raises(UserError, match=r"lacks the setting flow\.damping"):
        htsnet_jax.load(run_copy)


def test_a_migration_adds_and_removes_settings(run_copy, monkeypatch):
    file, today = run_copy / "config.yaml", migrations.FORMAT
    file.write_text(file.read_text().replace("damping: 5.0", "retired: 1"))
    change = migrations.Migration(added={"flow.damping": 7.0}, removed={"flow.retired": 1})
    monkeypatch.setitem(migrations.MIGRATIONS, today, change)
    monkeypatch.setattr(migrations, "FORMAT", today + 1)
    run = RunFolder.open(run_copy)
    assert run.config.flow.damping == run.config_to_resume(tiny()).flow.damping == 7
    assert run.changes_to(tiny({"flow.damping": 6})) == ["flow.damping is 7.0, not 6.0"]


def test_a_format_1_backbone_run_gets_its_kind_of_input():
    record, _ = migrations.upgrade_run(1, {"size": [32, 40], "width": 512, "crops": None}, {})
    assert (record["input"], record["crops"]) == ("backbone", 10)


def test_no_number_that_a_run_does_not_store_has_changed():
    pinned = json.loads((ROOT / "tests/formats/constants.json").read_text())
    assert constants() == pinned, (
        "To change one of these numbers, make it a setting, and give it its old value in "
        "migrations.py. If no score depends on it, see tests/formats/constants.py."
    )


@pytest.mark.parametrize("version", [1])
def test_a_table_of_an_earlier_model_takes_new_jobs_only_with_that_model(stored):
    todays, data = config_of(stored, "one-class", {"table.seeds": 2}), stored / "data/normal"
    with pytest.raises(htsnet_jax.UserError, match="with another model"):
        htsnet_jax.table(todays, data, stored / "table")
    own = htsnet_jax.load_config(stored / "one-class/config.yaml")
    assert own == RunFolder.open(stored / "one-class").config != todays
    _require_same_model(TableFolder(stored, 1, {}, False), Job("HTSNet", own, None, None))


def test_a_copy_of_a_stored_config_still_loads(tmp_path):
    run = ROOT / "tests/formats/2/weak"
    copy = shutil.copy(run / "config.yaml", tmp_path / "mine.yaml")
    assert htsnet_jax.load_config(copy, migrations.added_since(2)) == RunFolder.open(run).config


@pytest.mark.parametrize("version", [1])
def test_a_run_whose_files_kept_their_clocks_keeps_its_scores(stored):
    run, data = stored / "one-class", stored / "data/normal"
    file, expected = run / "config.yaml", tables_in(run / "eval")
    file.write_text(file.read_text().replace("fps: null", "fps: 25.0"))
    assert htsnet_jax.load_config(file).fps == 25
    htsnet_jax.evaluate(run, data, report=False)
    assert_has_tables(run / "eval", expected)
    htsnet_jax.train(config_of(stored, "one-class", {"fps": 25}), data, run)
    assert_has_tables(run / "eval", expected)
