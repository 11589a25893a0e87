import numpy as np
import pytest

from htsnet_jax import Config, UserError, load_config
from htsnet_jax.config import deciding_settings, flatten
from htsnet_jax.config_files import SHIPPED, dump_config


@pytest.mark.parametrize("name", [path.stem for path in SHIPPED.glob("*.yaml")])
def test_shipped_configs_load_by_name_and_survive_a_round_trip(name, tmp_path):
    config = load_config(name, {"footage.ignore": "[[0, 0, 0.5, 0.1]]"})
    (tmp_path / "config.yaml").write_text(dump_config(config))
    again = load_config(tmp_path / "config.yaml")
    assert (again, hash(again)) == (config, hash(config))


def test_ucsd_ped1_is_the_defaults_and_facts_about_the_data():
    assert deciding_settings(load_config("ucsd_ped1")) == deciding_settings(
        Config(fps=10, part="UCSDped1")
    )


def test_options_override_the_file(tmp_path):
    path = tmp_path / "mine.yaml"
    path.write_bytes(b"\xef\xbb\xbfsteps: 7\r\nseed: 3\r\ntraining:\r\n  learning_rate: 1e-3\r\n")
    config = load_config(path, {"steps": "9"})
    assert (config.steps, config.seed, config.training.learning_rate) == (9, 3, 0.001)


def test_a_repeated_section_keeps_both_blocks(tmp_path):
    text = "training:\n  batch: 8\nsteps: 7\ntraining:\n  crop: 32\nsteps: 7\n"
    (tmp_path / "c.yaml").write_text(text)
    config = load_config(tmp_path / "c.yaml")
    assert (config.training.batch, config.training.crop, config.steps) == (8, 32, 7)


def test_settings_from_python_may_be_nested_or_from_numpy():
    config = load_config(None, {"training": {"batch": np.int64(8)}, "weak.bag": np.array([2, 3])})
    assert (config.training.batch, config.weak.bag) == (8, (2, 3))


def test_every_number_has_a_limit():
    for name, value in flatten(Config()).items():
        if type(value) in (int, float):
            with pytest.raises(UserError, match=name):
                load_config(None, {name: -1})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("stepz: 3", "stepz is not a setting"),
        ("steps: many", "steps cannot be 'many'"),
        ("steps: 0", "steps is 0; it must be above 0"),
        ("footage: {frames: 4}", "must be odd"),
        ("footage: {crop: [0, 0, 640, 480]}", "fractions"),
        ("steps: 3\nseed: 1\nsteps: 4", "steps is set twice, on lines 1 and 3"),
        ("weak: {keep: 0}\nweak: {keep: 1}", "keep is set twice, on lines 1 and 2"),
        ("weak: {keep: 0}\nweak.keep: 1", "weak.keep is set twice"),
        ("weak: {keep: 2}", "weak.keep is 2.0; it must be from 0 to 1"),
        ("steps: [", "not valid YAML"),
        ("steps = 3", "name: value"),
    ],
)
def test_mistakes_are_named(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        load_config(tmp_path / "c.yaml")
