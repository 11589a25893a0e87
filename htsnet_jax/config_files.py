"""Configs as YAML: a user's file, a shipped config, or the copy in a run folder."""

import dataclasses
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import ArgumentError, ArgumentParser

from htsnet_jax.config import Config, Variant, flatten
from htsnet_jax.data.tables import read_lines
from htsnet_jax.errors import UserError

_PACKAGE = Path(__file__).parent
# A wheel carries the configs inside the package; a checkout has them beside it.
SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def load_config(
    file: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    base: Config | None = None,
) -> Config:
    """The defaults or `base`, then a file or a shipped config, then settings by dotted name."""
    parser = ArgumentParser(exit_on_error=False)
    parser.add_class_arguments(Config, "config")
    known = flatten(Config())
    values: dict[str, Any] = {}
    given = [(f"{file}: ", _dotted(_read(file)))] if file else []
    for origin, layer in [*given, ("", settings or {})]:
        for name, value in layer.items():
            if name not in known:
                raise UserError(
                    f"{origin}{name} is not a setting. `htsnet train --help` lists them."
                )
            if name == "table.variants":
                values[name] = _variants(
                    value, origin, Path(file or "").parent if origin else Path()
                )
                continue
            try:
                text = value if isinstance(value, str) else json.dumps(value, default=str)
                values[name] = parser.parse_args([f"--config.{name}={text}"]).config[name]
            except ArgumentError:
                raise UserError(
                    f"{origin}the setting {name} cannot be {value!r}. Its default is "
                    f"{json.dumps(known[name])}; `htsnet train --help` gives its type."
                ) from None
    return _replace(base or Config(), values)


def dump_config(config: Config) -> str:
    return yaml.safe_dump(dataclasses.asdict(config), sort_keys=False, default_flow_style=None)


def _read(file: str | Path) -> dict[str, Any]:
    shipped = {path.stem: path for path in SHIPPED.glob("*.yaml")}
    path = Path(file) if Path(file).is_file() else shipped.get(str(file))
    if path is None:
        raise UserError(f"{file} is not a file or a shipped config ({', '.join(sorted(shipped))}).")
    try:
        content = yaml.safe_load("".join(read_lines(path))) or {}
    except yaml.YAMLError as error:
        raise UserError(
            f"{path} is not valid YAML: {error}".replace('in "<unicode string>", ', "at ")
        ) from None
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold settings as `name: value` lines.")
    return content


def _variants(given: Any, origin: str, folder: Path) -> tuple[Variant, ...]:
    """A variant's config file may lie beside the file that names it."""
    kinds = {"name": str, "config": str, "settings": dict, "protocol": str, "seeds": int}
    with suppress(yaml.YAMLError):
        given = yaml.safe_load(given) if isinstance(given, str) else given or []
    if not isinstance(given, list | tuple) or not all(
        isinstance(entry, dict) and entry.get("name") for entry in given
    ):
        raise UserError(f"{origin}table.variants must be a list whose entries each have a name.")
    variants = []
    for entry in given:
        fields: dict[str, Any] = {key: value for key, value in entry.items() if value is not None}
        fields["name"] = str(entry["name"])
        where = f"{origin}table.variants, {entry['name']}"
        for key, value in fields.items():
            if key not in kinds:
                raise UserError(f"{where}: {key} is not one of {', '.join(kinds)}.")
            if type(value) is not kinds[key] or (key == "seeds" and fields[key] < 1):
                raise UserError(f"{where}: {key} cannot be {value!r}. See `htsnet table --help`.")
        if (beside := folder / fields.get("config", "")).is_file():
            fields["config"] = str(beside)
        fields["settings"] = _dotted(fields.get("settings", {}))
        variants.append(Variant(**fields))
    return tuple(variants)


def _dotted(nested: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        name = f"{prefix}{key}"
        flat |= _dotted(value, name + ".") if isinstance(value, dict) else {name: value}
    return flat


def _replace(section: Any, values: dict[str, Any], prefix: str = "") -> Any:
    changes = {}
    for field in dataclasses.fields(section):
        old, name = getattr(section, field.name), prefix + field.name
        nested = dataclasses.is_dataclass(old)
        changes[field.name] = _replace(old, values, name + ".") if nested else values.get(name, old)
    return dataclasses.replace(section, **changes)
