"""Times `predict` against what it cannot beat: bare decoding, JAX's import, and real time.

python benchmarks/scoring.py RUN CLIPS [ROW ...]

CLIPS is a folder of small videos from the run's camera, of about 20 s each. The last three are
scaled up to a minute of 1080p, with sensor noise. Each row's two sides are timed in turn, after a
first call that fills the caches. The rows are clips, 1080p, command, report and overlay.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import av
import numpy as np

import htsnet_jax

ROUNDS, SECONDS, FPS = 5, 60, 25
IMPORT = "import av, flax.linen, jax; jax.numpy.zeros(1)"


def write_1080p(clips: Sequence[Path], path: Path) -> Path:
    """As a camera would: 4 Mbit/s, one slice a frame, no B-frames, a key frame every 2 s."""
    noise = np.random.default_rng(0).integers(0, 4, (1080 + 64, 1920), np.uint8)
    pictures = []
    for clip in clips:
        with av.open(str(clip)) as file:
            rate = float(file.streams.video[0].average_rate)
            pictures += [frame.to_ndarray(format="gray") for frame in file.decode(video=0)]
    with av.open(str(path), "w") as file:
        options = {"preset": "veryfast", "bf": "0", "g": str(2 * FPS)}
        stream = file.add_stream(
            "libx264", FPS, options, width=1920, height=1080, bit_rate=4_000_000
        )
        stream.thread_type = "FRAME"
        for i in range(SECONDS * FPS):
            number, share = divmod(i / FPS * rate % (len(pictures) - 1), 1)
            faded = (1 - share) * pictures[int(number)] + share * pictures[int(number) + 1]
            small = av.VideoFrame.from_ndarray(faded.clip(0, 250).astype(np.uint8), "gray")
            large = small.to_ndarray(width=1920, height=1080) + noise[i * 7 % 64 :][:1080]
            file.mux(stream.encode(av.VideoFrame.from_ndarray(large, "gray")))
        file.mux(stream.encode())
    return path


def decode_to_grey(clips: Sequence[Path]) -> None:
    for clip in clips:
        with av.open(str(clip)) as file:
            for frame in file.decode(video=0):
                frame.to_ndarray(format="gray")


def decode_with_threads(clip: Path) -> None:
    with av.open(str(clip)) as file:
        file.streams.video[0].thread_type = "AUTO"
        for _ in file.decode(video=0):
            pass


def seconds(*calls: Callable[[], Any]) -> list[float]:
    """The median of each."""
    rounds = np.zeros((ROUNDS + 1, len(calls)))
    for at in np.ndindex(rounds.shape):
        began = time.perf_counter()
        calls[at[1]]()
        rounds[at] = time.perf_counter() - began
    return [*map(statistics.median, rounds[1:].T)]


def main(run: str, folder: str, *chosen: str) -> None:
    clips = sorted(Path(folder).iterdir())

    def predict(inputs: Any, report: bool = False, overlay: bool = False) -> None:
        with tempfile.TemporaryDirectory() as out:
            htsnet_jax.predict(run, inputs, out, report=report, overlay=overlay)

    def python(*arguments: Any) -> None:
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)

    def command(clip: Path, *options: str) -> None:
        with tempfile.TemporaryDirectory() as out:
            python("-m", "htsnet_jax", "predict", "--run", run, "--out", out, *options, clip)

    with tempfile.TemporaryDirectory() as scratch:
        large = Path(scratch) / "large.mp4"
        rows: dict[str, tuple[str, list[Callable[[], Any]]]] = {
            "clips": (
                "rate over a loop that decodes them to grey",
                [partial(decode_to_grey, clips), partial(predict, clips)],
            ),
            "1080p": (
                "rate over decoding with frame threads",
                [partial(decode_with_threads, large), partial(predict, large)],
            ),
            "command": (
                "time for one clip and its report over JAX's import",
                [partial(command, clips[-1]), partial(python, "-c", IMPORT)],
            ),
            "report": (
                "the command's time for 1080p with it over that without",
                [partial(command, large), partial(command, large, "--no-report")],
            ),
            "overlay": ("rate for 1080p over real time", [partial(predict, large, overlay=True)]),
        }
        for name in chosen or rows:
            if name not in ("clips", "command") and not large.exists():
                write_1080p(clips[-3:], large)
            meaning, calls = rows[name]
            first, second = [SECONDS, *seconds(*calls)][-2:]
            print(
                f"{name}, {meaning}: {first / second:.2f} ({first:.2f} s, {second:.2f} s)",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
