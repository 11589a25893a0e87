"""The command line's options."""

import argparse
import dataclasses
import difflib
import json
import math
from typing import Any, NoReturn

import docstring_parser

from htsnet_jax import __version__
from htsnet_jax.config import PRECISIONS, Config
from htsnet_jax.data.splits import PROTOCOLS
from htsnet_jax.errors import UserError

SETTING = "setting:"
"""Marks the options that are fields of Config."""


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Refuses an unknown option here, where the command's own options are known."""
        options, unknown = super().parse_known_args(args, namespace)
        if hasattr(options, "inputs"):  # They may stand on both sides of an option.
            options.inputs += [word for word in unknown if not word.startswith("-")]
            unknown = [word for word in unknown if word.startswith("-")]
        if unknown:
            close = difflib.get_close_matches(unknown[0], self._option_string_actions, 1)
            self.error(f"{unknown[0]} is not an option" + (f"; try {close[0]}" if close else ""))
        return options, unknown

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="htsnet", description="Video anomaly detection in JAX.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    train = command("train", "Train or resume a run, then evaluate it if there are labels.")
    train.add_argument("--data", metavar="DIR", help="default: a built-in generated scene")
    train.add_argument("--out", metavar="RUN", default="runs/default", help="default: %(default)s")
    train.add_argument(
        "--labels", metavar="PATH", help="of the test videos; default: the data's own"
    )
    train.add_argument("--protocol", choices=PROTOCOLS, help="default: as the data is laid out")
    train.add_argument("--fold", type=int, metavar="K", help="the protocol's fold or draw, from 1")
    train.add_argument("--split", metavar="FILE", help="another run's split.csv, to use its folds")
    _add_subset(train)
    _add_settings(train)

    evaluate = command("eval", "Measure a run, or any method's scores, against labels.")
    what = evaluate.add_mutually_exclusive_group(required=True)
    what.add_argument("--run", help="a trained run")
    what.add_argument("--scores", metavar="FILE", nargs="+", help="CSVs of video,frame,score")
    evaluate.add_argument("--data", metavar="DIR", help="default: the run's own")
    evaluate.add_argument("--labels", metavar="PATH", help="default: the data's own")
    evaluate.add_argument("--out", metavar="DIR", help="default: RUN/eval")
    evaluate.add_argument("--threshold", type=finite, help="with --scores, to find events")
    _add_subset(evaluate)
    _add_fps(evaluate)
    _add_outputs(evaluate)

    predict = command("predict", "Score videos. Needs no labels.")
    predict.add_argument("--run", required=True, help="a trained run")
    predict.add_argument("--out", metavar="DIR", required=True, help="where the results go")
    _add_inputs(predict)
    _add_outputs(predict)

    calibrate = command("calibrate", "Set a run's threshold again from normal footage.")
    calibrate.add_argument("--run", required=True, help="a trained run")
    calibrate.add_argument(
        "--false-alarms-per-hour", type=positive, required=True, metavar="R", help="events to allow"
    )
    _add_inputs(calibrate)

    table = command("table", "Run a config's seeds, folds and ablations, and write the AUC table.")
    table.usage = "%(prog)s [--config FILE] --data DIR --out DIR [--job K | --collect | --list] ..."
    table.add_argument("--data", metavar="DIR", required=True, help="with labelled test videos")
    table.add_argument("--out", metavar="DIR", required=True, help="for the runs and the table")
    table.add_argument("--labels", metavar="PATH", help="default: the data's own")
    only = table.add_mutually_exclusive_group()
    only.add_argument("--job", type=int, metavar="K", help="run just this job, from 1")
    only.add_argument("--collect", action="store_true", help="only gather the finished jobs")
    only.add_argument("--list", dest="list_jobs", action="store_true", help="only list the jobs")
    _add_subset(table)
    _add_settings(table, with_table=True)

    bench = command("bench", "Measure throughput on this machine's devices. Needs no data.")
    bench.add_argument("--out", metavar="FILE", help="also write the figures as JSON")
    sweep: dict[str, Any] = {"nargs": "+", "default": (), "help": "values to sweep over"}
    bench.add_argument("--batches", type=count, metavar="N", **sweep)
    bench.add_argument("--precisions", choices=PRECISIONS, **sweep)
    bench.add_argument("--devices", type=count, metavar="N", **sweep)
    bench.add_argument("--repeats", type=count, default=5, metavar="N", help="default: %(default)s")
    bench.add_argument("--trace", metavar="DIR", help="write a profiler trace, which slows it")
    _add_settings(bench)

    download = command("download", "Fetch, verify and unpack a benchmark.")
    download.add_argument("name", choices=["ucsd"])
    download.add_argument("--out", metavar="DIR", required=True, help="where to unpack it")
    return parser


def finite(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise ValueError(text)
    return value


def positive(text: str) -> float:
    if (value := finite(text)) <= 0:
        raise argparse.ArgumentTypeError(f"must be above 0, not {text}")
    return value


def count(text: str) -> int:
    positive(text)
    return int(text)


def _add_inputs(parser: argparse.ArgumentParser) -> None:
    text = "video files, frame folders, feature files, or folders of these"
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help=text)
    _add_fps(parser)


def _add_fps(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--fps", type=positive, help="the frame rate, where the input has no clock")
    parser.add_argument("--frames_per_row", type=count, metavar="N", help="of feature files")


def _add_outputs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--no-report", dest="report", action="store_false", help="skip report.html")
    parser.add_argument("--overlay", action="store_true", help="draw the heat map on each video")


def _add_subset(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--subset", action="store_true", help="allow labels for absent videos")


def _add_settings(parser: argparse.ArgumentParser, with_table: bool = False) -> None:
    parser.add_argument("--config", metavar="FILE", help="a YAML file, or a shipped config's name")

    def add(section: Any, prefix: str) -> None:
        docs = docstring_parser.parse_from_object(type(section))
        group = parser.add_argument_group(prefix.rstrip(".") or "settings", docs.short_description)
        texts = {param.arg_name: param.description for param in docs.params}
        for field in dataclasses.fields(section):
            value, name = getattr(section, field.name), prefix + field.name
            if dataclasses.is_dataclass(value):
                if with_table or name != "table":
                    add(value, name + ".")
                continue
            text = f"{texts.get(field.name) or ''} [{json.dumps(value)}]".replace("%", "%%")
            group.add_argument(
                f"--{name}", dest=SETTING + name, default=argparse.SUPPRESS, metavar="X", help=text
            )

    add(Config(), "")
