"""Makes an option of every setting, and lists them for --help-settings."""

import argparse
import dataclasses
import json
import textwrap
from collections.abc import Iterator
from typing import Any

import docstring_parser

from htsnet_jax.config import Config, flatten, is_for_users

SETTING = "setting:"
"""Marks the options that are fields of Config."""

_WIDTH = 100


def add_settings(
    parser: argparse.ArgumentParser, main: dict[str, str], table: bool = False
) -> None:
    """`main` has a metavar and a help text for each setting that --help shows."""
    parser.add_argument("--config", metavar="FILE", help="a YAML file, or a shipped config's name")
    names = [name for name in flatten(Config()) if table or not name.startswith("table.")]
    for name in names:
        metavar, _, text = main.get(name, "").partition(" ")
        parser.add_argument(
            f"--{name}",
            dest=SETTING + name,
            default=argparse.SUPPRESS,
            metavar=metavar or "X",
            help=text or argparse.SUPPRESS,
        )
    text = "list the settings, such as --training.batch"
    parser.add_argument(
        "--help-settings",
        action=_ListSettings,
        nargs=0,
        default=argparse.SUPPRESS,
        const=[name for name in names if is_for_users(name)],
        help=text,
    )


class _ListSettings(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any) -> None:  # type: ignore[override]
        print("Each setting is shown with its default. An option overrides --config.")
        print(*_describe(Config(), "", self.const), sep="\n")
        print("\nA config or an option can also set the model's recipe. See docs/usage.md.")
        parser.exit()


def _describe(section: Any, prefix: str, names: list[str]) -> Iterator[str]:
    docs = docstring_parser.parse_from_object(type(section))
    texts = {param.arg_name: param.description for param in docs.params}
    values = {field.name: getattr(section, field.name) for field in dataclasses.fields(section)}
    if own := [name for name in values if prefix + name in names]:
        yield f"\n{docs.short_description}"
    for name in own:
        yield f"  --{prefix}{name} {json.dumps(values[name])}"
        yield from textwrap.wrap(
            texts.get(name) or "", _WIDTH, initial_indent=" " * 6, subsequent_indent=" " * 6
        )
    for name, value in values.items():
        if dataclasses.is_dataclass(value):
            yield from _describe(value, f"{prefix}{name}.", names)
