"""Each command's options and help."""

import argparse
from typing import Any

from htsnet_jax import __version__
from htsnet_jax.cli.parser import Parser, add_settings
from htsnet_jax.config import PRECISIONS
from htsnet_jax.datasets.splits import PROTOCOLS
from htsnet_jax.video.recorder import DATE_ORDERS

_FPS = "the frame rate; it replaces a video file's own"
_CAMERA = "take this camera's files from a recorder's tree"
_RUN = "a trained run's folder"


def build_parser() -> argparse.ArgumentParser:
    parser = Parser(
        prog="htsnet",
        description="Video anomaly detection in JAX.",
        epilog="`htsnet COMMAND --help` shows a command's options and an example.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, usage: str, summary: str, example: str) -> argparse.ArgumentParser:
        return commands.add_parser(
            name,
            prog=f"htsnet {name}",
            usage=f"%(prog)s {usage}",
            help=summary,
            description=summary,
            epilog=f"example:\n  htsnet {name} {example}",
        )

    _train(
        command(
            "train",
            "[--data DIR] [--out RUN] [options]",
            "Train a model, or resume one, and evaluate it on any labelled test videos.",
            "--data mycamera --out runs/mine",
        )
    )
    _evaluate(
        command(
            "eval",
            "(--run RUN | --scores FILE...) [options]",
            "Measure a run, or another method's scores, against labels.",
            "--run runs/mine --data other-day --out results",
        )
    )
    _predict(
        command(
            "predict",
            "--run RUN --out DIR [options] INPUT...",
            "Score videos, and write their scores, events and a report.",
            "--run runs/mine --out results monday.mp4",
        )
    )
    _watch(
        command(
            "watch",
            "--run RUN [--out DIR] [options] SOURCE",
            "Score a live camera, and print a JSON line as each event starts and ends.",
            "--run runs/mine rtsp://camera.local/stream",
        )
    )
    info = command("info", "RUN", "Say what a run was trained on, and how it scores.", "runs/mine")
    info.add_argument("run", metavar="RUN", help=_RUN)
    _calibrate(
        command(
            "calibrate",
            "--run RUN (--false-alarms-per-hour R [options] INPUT... | --restore)",
            "Set a run's alarm threshold from normal footage that it has not seen.",
            "--run runs/mine --false-alarms-per-hour 2 tuesday.mp4",
        )
    )
    _table(
        command(
            "table",
            "--data DIR --out DIR [options]",
            "Train several seeds and variants, and write a table of their AUCs.",
            "--config ucsd_ped1 --data PED1 --out runs/table",
        )
    )
    _bench(
        command(
            "bench",
            "[options]",
            "Measure training and scoring speed on this machine. It needs no data.",
            "--batches 48 192 --precisions float32 bfloat16",
        )
    )
    download = command(
        "download", "NAME --out DIR", "Download, verify and unpack a benchmark.", "ucsd --out data"
    )
    download.add_argument("name", choices=["ucsd"], help="UCSD Ped1 and Ped2")
    download.add_argument("--out", metavar="DIR", required=True, help="where to unpack it")
    return parser


def _train(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--data", metavar="DIR", help="the folder that holds train/ (default: a demo scene)")
    add("--out", metavar="RUN", default="runs/default", help="the run folder (%(default)s)")
    add(
        "--from", dest="from_run", metavar="RUN", help="add the normal videos in --data to this run"
    )
    add("--camera", metavar="NAME", help=_CAMERA)
    _add_labels(parser)
    add("--protocol", choices=PROTOCOLS, metavar="NAME", help=", ".join(PROTOCOLS))
    add("--fold", type=int, metavar="K", help="which of the protocol's folds, from 1")
    add("--split", metavar="FILE", help="use the folds in another run's split.csv")
    main = {"seed": "N the random seed (0)", "steps": "N training steps (default: up to 4,000)"}
    add_settings(parser, main | {"fps": f"R {_FPS}"})


def _evaluate(parser: argparse.ArgumentParser) -> None:
    add, what = parser.add_argument, parser.add_mutually_exclusive_group(required=True)
    what.add_argument("--run", help=_RUN)
    what.add_argument("--scores", metavar="FILE", nargs="+", help="CSV files of video,frame,score")
    add("--data", metavar="DIR", help="the folder that holds test/ (default: the run's data)")
    add("--out", metavar="DIR", help="the results folder (default: RUN/eval)")
    _add_labels(parser)
    add("--threshold", type=float, metavar="T", help="with --scores: find events at this score")
    _add_rates(parser)
    _add_outputs(parser)


def _predict(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--run", required=True, help=_RUN)
    parser.add_argument("--out", metavar="DIR", required=True, help="the results folder to add to")
    _add_inputs(parser, "*")
    _add_alarms(parser)
    _add_outputs(parser)


def _watch(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="SOURCE", help="an RTSP or HTTP URL, a pipe, -, or a recorder's folder")
    add("--run", required=True, help=_RUN)
    add("--out", metavar="DIR", help="also add the results to this folder")
    add("--fps", type=float, metavar="R", help=_FPS)
    add("--certificate", metavar="FILE", help="trust this PEM file, for a self-signed camera")
    _add_alarms(parser)


def _add_alarms(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--threshold", type=float, metavar="T", help="find events at this score, not at the run's")
    add("--date-order", choices=DATE_ORDERS, help="whether the day or the month is first in a date")
    add("--timezone", metavar="NAME", help="the zone to show times in, such as Europe/Berlin")
    add("--names-in", metavar="NAME", help="the zone of the files' names, if another, such as UTC")
    add("--camera", metavar="NAME", help=_CAMERA)
    add("--keep-days", type=float, metavar="N", help="remove older results and clips")


def _calibrate(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--run", required=True, help=_RUN)
    what = parser.add_mutually_exclusive_group(required=True).add_argument
    what("--false-alarms-per-hour", type=float, metavar="R", help="how many false events to allow")
    what("--restore", action="store_true", help="go back to the threshold before the last")
    _add_inputs(parser, "*")


def _table(parser: argparse.ArgumentParser) -> None:
    add, only = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add("--data", metavar="DIR", required=True, help="the folder that holds train/ and test/")
    add("--out", metavar="DIR", required=True, help="the folder for the runs and the table")
    _add_labels(parser)
    add("--split", metavar="FILE", help="use the folds in a split.csv, or in SH_Train.txt")
    add("--on", choices=("test", "val"), default="test", help="the videos to measure (%(default)s)")
    add(
        "--row",
        dest="scores",
        nargs=2,
        action="append",
        metavar=("NAME", "FILE"),
        help="add a row from another method's CSV of video,frame,score",
    )
    only(
        "--list", dest="list_jobs", action="store_true", help="only list the jobs, one for each run"
    )
    only("--job", type=int, metavar="K", help="only train this job, counted from 1")
    only("--collect", action="store_true", help="only write the table, from the finished jobs")
    add_settings(
        parser, {"fps": f"R {_FPS}", "table.seeds": "N the number of seeds (3)"}, table=True
    )


def _bench(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    each: dict[str, Any] = {"nargs": "+", "default": ()}
    add("--out", metavar="FILE", help="also write the figures as JSON")
    add("--batches", type=int, metavar="N", **each, help="the batch sizes to time")
    add("--precisions", choices=PRECISIONS, metavar="P", **each, help=" or ".join(PRECISIONS))
    add("--devices", type=int, metavar="N", **each, help="the device counts to time")
    add("--repeats", type=int, default=5, metavar="N", help="timings of each row (%(default)s)")
    add("--trace", metavar="DIR", help="write a profiler trace; this slows the run")
    add_settings(parser, {})


def _add_inputs(parser: argparse.ArgumentParser, count: str = "+") -> None:
    text = "video files, frame folders, feature files, or folders of these"
    parser.add_argument("inputs", nargs=count, metavar="INPUT", help=text)
    _add_rates(parser)


def _add_rates(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--fps", type=float, metavar="R", help=_FPS)
    text = "the frames that one row of features covers"
    parser.add_argument("--frames-per-row", type=int, metavar="N", help=text)


def _add_outputs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--no-report", dest="report", action="store_false", help="skip the report and its clips"
    )
    parser.add_argument("--overlay", action="store_true", help="write each video with its heat map")


def _add_labels(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--labels", metavar="PATH", help="the test videos' labels (default: the data's own)")
    add("--subset", action="store_true", help="ignore the labels of videos that are not there")
