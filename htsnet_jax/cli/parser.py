"""An argument parser that raises UserError, and that has an option for every setting."""

import argparse
import dataclasses
import difflib
import json
import textwrap
from collections.abc import Iterator
from typing import Any, NoReturn

import docstring_parser

from htsnet_jax.config import Config, flatten, is_for_users
from htsnet_jax.messages import UserError

SETTING = "setting:"
"""Marks the options that are fields of Config."""

_WIDTH = 100


class Parser(argparse.ArgumentParser):
    """It takes hyphens and underscores in an option's name alike."""

    def __init__(self, **options: Any) -> None:
        formatter = argparse.RawDescriptionHelpFormatter
        super().__init__(allow_abbrev=False, formatter_class=formatter, **options)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Refuses an unknown option here, where the command's own options are known."""
        options, unknown = super().parse_known_args(args and self._respelled(args), namespace)
        if hasattr(options, "inputs"):  # Inputs may come both before and after an option.
            options.inputs += [word for word in unknown if not word.startswith("-")]
            unknown = [word for word in unknown if word.startswith("-")]
        if unknown and not unknown[0].startswith("-"):
            self.error("there is one argument too many")
        if unknown:
            self._refuse(unknown[0].partition("=")[0])
        return options, unknown

    def _refuse(self, option: str) -> NoReturn:
        """Suggests the settings of that name in any section, or else a similar option."""
        known, ending = self._option_string_actions, "." + option.lstrip("-").replace("-", "_")
        close = [name for name in known if name.endswith(ending)]
        close = close or difflib.get_close_matches(option, known, 1, cutoff=0.7)
        advice = f"; try {' or '.join(close)}" if close else ""
        more = "-settings" if any("." in name for name in close) else ""
        raise UserError(f"{option} is not an option{advice}. See `{self.prog} --help{more}`.")

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")

    def _respelled(self, words: list[str]) -> list[str]:
        """Spells each option as it was declared."""
        declared = {option.replace("_", "-"): option for option in self._option_string_actions}
        end = words.index("--") if "--" in words else len(words)
        parts = [word.partition("=") for word in words[:end]]
        options = [declared.get(name.replace("_", "-"), name) + "".join(r) for name, *r in parts]
        return [*options, *words[end:]]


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
