"""The `htsnet` command."""

import json
import os
import re
import signal
import sys
import threading
from collections.abc import Sequence
from typing import Any

import htsnet_jax as api
from htsnet_jax.cli import output
from htsnet_jax.cli.options import build_parser
from htsnet_jax.cli.parser import SETTING
from htsnet_jax.cli.process import cache_compilations, set_up
from htsnet_jax.config import Config, Machine
from htsnet_jax.messages import LostHostError, UserError, log, progress_lines
from htsnet_jax.system import handling_signals

MISTAKE = 2
_URL = re.compile(r"\b((?:rtsps?|rtmps?|https?)://)(?:\S*[@?=]\S*)", re.IGNORECASE)
"""A URL that may hold a password. A message about a misplaced argument would repeat it."""


def main(arguments: Sequence[str] | None = None) -> int:
    set_up()
    try:
        options = vars(build_parser().parse_args(arguments))
        if (command := options.pop("command")) == "watch":
            return _watch(options)
        with progress_lines():
            return _run(command, options)
    except LostHostError as error:
        log.error(str(error))
        os._exit(MISTAKE)  # In a usual exit, JAX would wait for the lost host and then abort.
    except UserError as error:
        log.error(_URL.sub(r"\1...", str(error)))
    except OSError as error:
        log.error(f"{error.filename}: {error.strerror}." if error.filename else f"{error}.")
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return MISTAKE


def _run(command: str, options: dict[str, Any]) -> int:
    if "config" in options:
        names = [name for name in options if name.startswith(SETTING)]
        settings = {name.removeprefix(SETTING): options.pop(name) for name in names}
        options["config"] = api.load_config(options["config"], settings)
    if command == "bench":
        # No compilation cache here, since compile time is among the figures.
        output.show_bench(api.bench(**options))
        return 0
    if command == "info":
        output.show_info(api.info(**options))
        return 0
    cache_compilations(options.get("config", Config()).machine)
    if command == "calibrate":
        print(f"Threshold: {api.calibrate(**options):.6f}")
        return 0
    if command == "table":
        rows = options.pop("scores") or []
        if len(dict(rows)) < len(rows):
            raise UserError("Give each --row a name of its own.")
        options["scores"] = dict(rows)
        output.show_table(api.table(**options), options["list_jobs"])
        return 0
    if command == "download":
        print(f"The data is in {api.download(**options)}")
        return 0
    outcome = _evaluate(**options) if command == "eval" else getattr(api, command)(**options)
    if outcome is None:
        return 0
    output.summarise(outcome)
    return MISTAKE if outcome.failures or outcome.unwritten else 0


def _watch(options: dict[str, Any]) -> int:
    """Prints a JSON line for each notice. On SIGINT or SIGTERM it ends the open events first."""
    stop, received = threading.Event(), []

    def on_signal(number: int, _frame: Any) -> None:
        received.append(number)
        stop.set()

    with handling_signals(on_signal):
        cache_compilations(Machine())
        try:
            for notice in api.watch(**options, stop=stop):
                print(json.dumps(notice, allow_nan=False), flush=True)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise UserError("The program that read the output has ended.") from None
    return 128 + received[0] if received else 0


def _evaluate(
    run: str | None,
    scores: list[str] | None,
    data: str | None,
    threshold: float | None,
    **rest: Any,
) -> Any:
    if run is not None:
        if threshold is not None:
            raise UserError("--threshold goes with --scores. `htsnet predict` takes one too.")
        return api.evaluate(run, data, **rest)
    if (
        scores is None
        or data
        or rest.pop("frames_per_row")
        or rest.pop("overlay")
        or not (rest["labels"] and rest["out"])
    ):
        raise UserError(
            "--scores needs --labels and --out, and takes no --data, --overlay or --frames-per-row."
        )
    return api.evaluate_scores(scores, threshold=threshold, **rest)
