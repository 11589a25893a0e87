import pytest

from htsnet_jax import Config, UserError, load_config
from htsnet_jax.config import recipe
from htsnet_jax.config_files import SHIPPED, dump_config


@pytest.mark.parametrize("name", [path.stem for path in SHIPPED.glob("*.yaml")])
def test_shipped_configs_load_by_name_and_survive_a_round_trip(name, tmp_path):
    config = load_config(name, {"footage.ignore": "[[0, 0, 0.5, 0.1]]"})
    (tmp_path / "config.yaml").write_text(dump_config(config))
    again = load_config(tmp_path / "config.yaml")
    assert (again, hash(again)) == (config, hash(config))


def test_ucsd_ped1_is_the_defaults_and_facts_about_the_data():
    assert recipe(load_config("ucsd_ped1")) == recipe(Config(fps=10, part="UCSDped1"))


def test_options_override_the_file(tmp_path):
    path = tmp_path / "mine.yaml"
    path.write_bytes(b"\xef\xbb\xbfsteps: 7\r\nseed: 3\r\ntraining:\r\n  learning_rate: 1e-3\r\n")
    config = load_config(path, {"steps": "9"})
    assert (config.steps, config.seed, config.training.learning_rate) == (9, 3, 0.001)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("stepz: 3", "stepz is not a setting"),
        ("steps: many", "steps cannot be 'many'"),
        ("steps: 0", "steps is 0; it must be above 0"),
        ("footage: {frames: 4}", "must be odd"),
        ("footage: {crop: [0, 0, 640, 480]}", "fractions"),
        ("steps: [", "not valid YAML"),
        ("steps = 3", "name: value"),
    ],
)
def test_mistakes_are_named(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        load_config(tmp_path / "c.yaml")
