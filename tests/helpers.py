import csv
import os
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

import htsnet_jax
from htsnet_jax.data import scene
from htsnet_jax.evaluation.record import hash_weights
from htsnet_jax.run import Run

ROOT = Path(__file__).parent.parent


def tiny(settings=None):
    return htsnet_jax.load_config("tiny", {"fps": scene.FPS, **(settings or {})})


def write_small_scene(root):
    scene.write_scene(root, normal=3, intruders=("runner", "cart", None), frames=120)
    return root


def weights(run):
    return hash_weights(Run.open(run).variables())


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


def write_video(
    path, clip, fps=10, codec="libx264", times=None, rotation=0, container=None, **options
):
    """Encodes grey or RGB frames, at `times` in seconds if given."""
    av = pytest.importorskip("av")
    with av.open(str(path), "w", options=container or {}) as file:
        stream = file.add_stream(codec, rate=fps, options=options)
        stream.codec_context.height, stream.codec_context.width = clip[0].shape[:2]
        stream.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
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
