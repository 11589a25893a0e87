"""An argument parser that raises UserError, and takes hyphens and underscores alike."""

import argparse
import difflib
from typing import Any, NoReturn

from htsnet_jax.errors import UserError


class Parser(argparse.ArgumentParser):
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
        more = "-settings" if "." in "".join(close) else ""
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
