"""Reads and writes settings as YAML."""

import dataclasses
import json
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, get_type_hints

import yaml
from jsonargparse import ArgumentError, ArgumentParser

from htsnet_jax.checks import PathArgument, checked
from htsnet_jax.config import Config, Variant, flatten, with_settings
from htsnet_jax.files import read_lines
from htsnet_jax.messages import UserError
from htsnet_jax.migrations import upgrade_file

_PACKAGE = Path(__file__).parent
# A wheel carries the configs inside the package; a checkout has them beside it.
SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


@checked
def load_config(
    file: PathArgument | None = None,
    settings: Mapping[str, Any] | None = None,
    base: Config | None = None,
) -> Config:
    """Builds a config from `base` or the defaults, then `file`, then `settings`.

    `file` is a YAML file or the name of a shipped config. `settings` are nested or dotted.
    """
    values = {}
    if file:
        path = _find(file)
        values = parse_settings(
            upgrade_file(path, read_settings(path)), f"{file}: ", Path(file).parent
        )
    return with_settings(base or Config(), values | parse_settings(_dotted(dict(settings or {}))))


def parse_settings(
    settings: Mapping[str, Any], where: str = "", folder: Path = Path()
) -> dict[str, Any]:
    """Converts text and YAML values to the settings' types. `where` begins each error message."""
    defaults, values = flatten(Config()), {}
    for given, value in settings.items():
        if (name := str(given).replace("-", "_")) not in defaults:
            raise UserError(
                f"{where}{given} is not a setting. `htsnet train --help-settings` lists most."
            )
        if name == "table.variants":
            values[name] = _variants(value, where, folder)
            continue
        if type(value) is type(defaults[name]) and value == defaults[name]:
            values[name] = value
            continue
        try:
            text = value if isinstance(value, str) else json.dumps(value, default=_plain)
            values[name] = _parser(name).parse_args([f"--value={text}"]).value
        except ArgumentError:
            default = json.dumps(defaults[name])
            raise UserError(
                f"{where}The setting {name} cannot be {value!r}. Its default is {default}."
            ) from None
    return values


def dump_config(config: Config) -> str:
    return yaml.safe_dump(dataclasses.asdict(config), sort_keys=False, default_flow_style=None)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


@cache
def _parser(name: str) -> ArgumentParser:
    annotation: Any = Config
    for part in name.split("."):
        annotation = get_type_hints(annotation)[part]
    parser = ArgumentParser(exit_on_error=False)
    parser.add_argument("--value", type=annotation)
    return parser


def _find(file: PathArgument) -> Path:
    shipped = {path.stem: path for path in SHIPPED.glob("*.yaml")}
    path = Path(file) if Path(file).is_file() else shipped.get(str(file))
    if path is None:
        raise UserError(f"{file} is not a file or a shipped config ({', '.join(sorted(shipped))}).")
    return path


class _Loader(yaml.SafeLoader):
    """Keeps every entry of a key that a file repeats, where PyYAML keeps only the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        entries: list[Any] = []
        for key, value in node.value:
            earlier = next((entry for entry in entries if entry[0].value == key.value), None)
            if earlier is None:
                entries.append([key, value])
            elif isinstance(value, yaml.MappingNode) and isinstance(earlier[1], yaml.MappingNode):
                earlier[1] = yaml.MappingNode(value.tag, earlier[1].value + value.value)
            elif self.construct_object(value, True) != self.construct_object(earlier[1], True):
                first, second = (k.start_mark.line + 1 for k in (earlier[0], key))
                raise UserError(f"{key.value} is set twice, on lines {first} and {second}.")
        merged = yaml.MappingNode(node.tag, [tuple(entry) for entry in entries], node.start_mark)
        return super().construct_mapping(merged, deep)


def read_settings(path: Path) -> dict[str, Any]:
    """A YAML file's settings by dotted name, as they are written."""
    text = "".join(read_lines(path))
    try:
        content = yaml.load(text, _Loader) or {}
        settings = _dotted(content) if isinstance(content, dict) else None
    except UserError as error:
        raise UserError(f"{path}: {error} Keep one.") from None
    except yaml.YAMLError as error:
        raise UserError(
            f"{path} is not valid YAML: {error}".replace('in "<unicode string>", ', "at ")
        ) from None
    if settings is None:
        raise UserError(f"{path} must hold settings as `name: value` lines.")
    return settings


def _variants(given: Any, where: str, folder: Path) -> tuple[Variant, ...]:
    """Parses table.variants. A variant's config file is looked for in `folder` first."""
    kinds = {"name": str, "config": str, "settings": dict, "protocol": str, "seeds": int}
    with suppress(yaml.YAMLError):
        given = yaml.safe_load(given) if isinstance(given, str) else given or []
    if not isinstance(given, list | tuple) or not all(
        isinstance(entry, dict) and entry.get("name") for entry in given
    ):
        raise UserError(f"{where}table.variants must be a list whose entries each have a name.")
    variants = []
    for entry in given:
        fields: dict[str, Any] = {key: value for key, value in entry.items() if value is not None}
        fields["name"] = str(entry["name"])
        entry_where = f"{where}table.variants, {entry['name']}"
        for key, value in fields.items():
            if key not in kinds:
                raise UserError(f"{entry_where}: {key} is not one of {', '.join(kinds)}.")
            if type(value) is not kinds[key] or (key == "seeds" and fields[key] < 1):
                raise UserError(f"{entry_where}: {key} cannot be {value!r}. See docs/table.md.")
        if (beside := folder / fields.get("config", "")).is_file():
            fields["config"] = str(beside)
        fields["settings"] = _dotted(fields.get("settings", {}))
        variants.append(Variant(**fields))
    return tuple(variants)


def _dotted(nested: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        name = f"{prefix}{key}".replace("-", "_")
        inner = _dotted(value, name + ".") if isinstance(value, dict) else {name: value}
        if twice := [k for k in inner if k in flat and flat[k] != inner[k]]:
            raise UserError(f"{twice[0]} is set twice.")
        flat |= inner
    return flat
