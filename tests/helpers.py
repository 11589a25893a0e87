import csv
import os
import subprocess
import sys
import time
from datetime import datetime, timedelta
from fractions import Fraction
from html.parser import HTMLParser
from pathlib import Path
from tempfile import TemporaryDirectory

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

import htsnet_jax
from htsnet_jax.cli.main import main
from htsnet_jax.config import Footage
from htsnet_jax.datasets import demo
from htsnet_jax.datasets.demo import render
from htsnet_jax.model.detector import Detector
from htsnet_jax.runs.checkpoints import Checkpoints, hash_weights
from htsnet_jax.runs.folder import RunFolder
from htsnet_jax.video.input_spec import InputKind, InputSpec
from htsnet_jax.video.resample import FrameSampler
from htsnet_jax.video.sources import Source

ROOT = Path(__file__).parent.parent

STREAMED = {"machine.memory_mb": 1}
"""A streamed step does not depend on the footage's length, so tests share its compiled code."""


def tiny(settings=None):
    return htsnet_jax.load_config("tiny", {"fps": demo.FPS, **(settings or {})})


def tiny_detector(settings=None, size=(16, 16)):
    return Detector.build(tiny(settings), InputSpec(InputKind.FRAMES, 5, size))


def initial_variables(detector, seed=0):
    return jax.jit(Detector.init, static_argnums=0)(detector, jax.random.key(seed))


def run(*arguments):
    """The command, in this process. Gives its exit status."""
    return main([str(argument) for argument in arguments])


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def write_small_scene(root):
    demo.write_scene(root, normal=3, intruders=("runner", "cart", None), frames=120)
    return root


def weights(run, encoder=None):
    return hash_weights(RunFolder.open(run, encoder).variables())


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def start(*arguments, env=None):
    """The command, in a process of its own."""
    return subprocess.Popen(
        [sys.executable, "-m", "htsnet_jax", *map(str, arguments)],
        cwd=ROOT,
        env=os.environ | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def wait_for(process, condition):
    while not condition():
        assert process.poll() is None, process.communicate()[0]
        time.sleep(0.005)


def saved_step(out):
    return max((int(p.name) for p in out.glob("checkpoints/*") if p.name.isdigit()), default=0)


def stop_at(monkeypatch, steps):
    """Makes training exit right after it saves each of these steps, once each."""
    save, left = Checkpoints.save, list(steps)

    def save_and_exit(self, step, items):
        save(self, step, items)
        if step in left:
            left.remove(step)
            raise SystemExit(step)

    monkeypatch.setattr(Checkpoints, "save", save_and_exit)


def assert_within_rounding(found, expected):
    """Compares every array of two runs' variables, after a few steps from the same start."""
    found, expected = (RunFolder.open(path) for path in (found, expected))
    initial = initial_variables(expected.detector)
    new, old, start = (
        flatten_dict(jax.device_get(v)) for v in (found.variables(), expected.variables(), initial)
    )
    assert np.median(np.concatenate([abs(old[k] - start[k]).ravel() for k in start])) > 1e-3
    for name in old:
        np.testing.assert_allclose(new[name], old[name], rtol=1e-4, atol=1e-4, err_msg=str(name))


def write_video(
    path, clip, fps=10, codec="libx264", times=None, rotation=0, container=None, **options
):
    """Encodes grey or RGB frames, at `times` in seconds if given. `exact` keeps each grey level."""
    av, exact = pytest.importorskip("av"), options.pop("exact", False)
    with av.open(str(path), "w", options=container or {}) as file:
        stream = file.add_stream(codec, rate=fps, options=options)
        stream.codec_context.height, stream.codec_context.width = clip[0].shape[:2]
        stream.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if exact:
            stream.codec_context.pix_fmt = "gray"
            stream.codec_context.color_range = av.video.reformatter.ColorRange.JPEG
        stream.codec_context.time_base = Fraction(1, fps if times is None else 1000)
        if rotation:
            stream.set_display_rotation(rotation)
        for i, pixels in enumerate(clip):
            form = "gray" if pixels.ndim == 2 else "rgb24"
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), form)
            frame.pts = i if times is None else round(1000 * times[i])
            frame.time_base = stream.codec_context.time_base
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


def remux(source, path, change=lambda number, packet: [packet], **options):
    """Copies a video's packets. `change` gives the packets to write in place of each."""
    av = pytest.importorskip("av")
    with av.open(str(source)) as old, av.open(str(path), "w", options=options) as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        for number, packet in enumerate(p for p in old.demux(video=0) if p.size):
            for own in change(number, packet):
                own.stream = stream
                new.mux(own)
    return path


def read_samples(path, fps=None, footage=None, size=demo.SIZE):
    sampler = FrameSampler(Source("clip", path, fps=fps), footage or Footage(), size)
    return list(sampler), sampler


def write_features(root, width=12, crops=None):
    """Two classes that each shift their own columns in rows 9 to 16 of 24. A row is 8 frames."""
    rng, lines = np.random.default_rng(0), []
    for part, count in (("train", 8), ("test", 3)):
        for category, columns in (("Normal", []), ("Fight", [0, 1]), ("Fire", [2, 3])):
            (root / part / category).mkdir(parents=True)
            for i in range(count):
                rows = rng.normal(size=(24, *([crops] if crops else []), width))
                rows[8:16, ..., columns] += 4
                np.save(root / part / category / f"{category}{part}{i}.npy", rows)
                ranges = "65 128 -1 -1" if columns else "-1 -1 -1 -1"
                if part == "test":
                    lines.append(f"{category}/{category}test{i}.mp4 192 {category} {ranges}")
    (root / "Test_Annotation.txt").write_text("\n".join(lines))
    return root


def tree(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


DAY = np.concatenate([render(7, 200, "runner", (66, 92)), render(8, 120, "cart", (45, 85))])
TABLES = ("scores.csv", "events.csv", "faults.csv")


def record(folder, parts, frames=DAY, length=80):
    """Writes some of the files of 8 s that a recorder would make from 23:59:44 on."""
    for part in parts:
        start = datetime(2024, 3, 5, 23, 59, 44) + timedelta(seconds=part * length / 10)
        path = folder / start.strftime("%Y-%m-%d/%H/yard/%M.%S.mp4")
        path.parent.mkdir(parents=True, exist_ok=True)
        # A watcher in a test waits only briefly, so the file must appear whole.
        with TemporaryDirectory(dir=folder.parent) as scratch:
            own = frames[part * length : (part + 1) * length]
            write_video(Path(scratch, path.name), own, crf="10").replace(path)
    return folder


def tables(out):
    return [(out / name).read_bytes() for name in TABLES]


QUICK = {"steps": 100, "weak.classifier_steps": 40, "weak.cleaner_steps": 20, "fps": None}


def with_box(clip, start, stop=None):
    clip[(slice(start, stop), *np.s_[50:74, 40:70])] = 30
    return clip


def zero(path, start=0.5, length=4096):
    data = bytearray(path.read_bytes())
    start = int(start * len(data))
    data[start : start + length] = bytes(len(data[start : start + length]))
    path.write_bytes(data)
