"""The command line's options, help and messages."""

import subprocess
import sys

import pytest

from htsnet_jax import Config
from htsnet_jax.cli.main import main
from htsnet_jax.cli.options import build_parser
from htsnet_jax.config import USER_SETTINGS, flatten
from tests.helpers import ROOT, run


@pytest.mark.parametrize("script", ["train.py", "eval.py"])
def test_a_mistake_gets_one_line_and_status_2(script):
    done = subprocess.run([sys.executable, ROOT / script, "--nope"], capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stderr.startswith("Error: ")
    assert done.stderr.count("\n") == 1


def help_of(capsys, *arguments):
    with pytest.raises(SystemExit):
        main(list(arguments))
    return capsys.readouterr().out


@pytest.mark.parametrize(
    "command", ["train", "eval", "predict", "calibrate", "table", "bench", "download"]
)
def test_help_fits_a_screen_and_its_example_parses(command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    lines = help_of(capsys, command, "--help").splitlines()
    assert len(lines) <= 26
    program, *example = lines[-1].split()
    assert (program, build_parser().parse_args(example).command) == ("htsnet", command)


def test_help_settings_describes_what_users_need_and_the_recipe_can_still_be_set(capsys):
    text = " ".join(help_of(capsys, "table", "--help-settings").split())
    assert "--footage.gap_s 0.2 Seconds between the frames of a segment." in text
    shown = {name for name in flatten(Config()) if f"--{name} " in text}
    assert shown >= {section + name for section, names in USER_SETTINGS.items() for name in names}
    assert 40 <= len(shown) <= 50 and "graph.decay" not in shown
    for name in flatten(Config()):
        options = build_parser().parse_args(["table", "--data=a", "--out=b", f"--{name}=1"])
        assert vars(options)[f"setting:{name}"] == "1"


def test_an_option_without_its_section_gets_the_right_suggestion(capsys):
    assert run("train", "--learning-rate=0.1") == 2
    sections = " or ".join(f"--{s}.learning_rate" for s in ("appearance", "training", "weak"))
    assert f"try {sections}." in capsys.readouterr().err


def test_options_take_hyphens_and_underscores_alike():
    parse = build_parser().parse_args
    assert parse(["train", "--footage.max-rows=9", "--frames-per-row", "2"]) == parse(
        ["train", "--footage.max_rows", "9", "--frames_per_row", "2"]
    )
    given = parse(["predict", "--run=a_b", "--out", "c-d", "--no_report", "--", "--no_report"])
    assert (given.run, given.out, given.report, given.inputs) == (
        "a_b",
        "c-d",
        False,
        ["--no_report"],
    )


@pytest.mark.parametrize(
    "arguments",
    [
        "train --out gs://bucket/run",
        "train --data s3://bucket/data",
        "train --machine.cache gs://bucket/cache",
        "train --config gs://bucket/c.yaml",
        "table --data . --out gs://bucket/table",
        "predict --run r --out o rtsp://me:secret@127.0.0.1/live",
    ],
)
def test_a_url_in_place_of_a_path_is_refused(arguments, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert run(*arguments.split()) == 2
    message = capsys.readouterr().err
    assert "is a URL" in message and "Mount the bucket" in message and "secret" not in message
    assert not any(tmp_path.iterdir())
