"""Generates the demo scene, for a first run and for tests: walkers on a plaza, and a few intruders.

Scores on it are a demonstration and say nothing about real footage.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image
from scipy import ndimage

from htsnet_jax.csv_files import write_csv
from htsnet_jax.files import atomic_folder, cached_folder, hash_files
from htsnet_jax.video.sources import NORMAL

FPS = 10
SIZE = (96, 128)
NOTICE = "This is the built-in generated scene: its scores are a demonstration only."
_WALKERS = 4
_SPEED = {"runner": 34.0, "cart": 14.0, "idler": 0.0}
_YS, _XS = np.mgrid[: SIZE[0], : SIZE[1]].astype(np.float32)


def render(
    seed: int,
    frames: int,
    intruder: str | None = None,
    during: tuple[int, int] = (0, 0),
    one_way: bool = False,
) -> UInt8[np.ndarray, "frames rows columns"]:
    """A clip, with an intruder from frame during[0] to during[1], counted from 1.

    With `one_way`, everyone but a "wrong-way" intruder walks to the right.
    """
    rng = np.random.default_rng(seed)
    texture = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=SIZE), 2)
    plaza = (150 + 40 * texture + 0.2 * _YS).astype(np.float32)
    lanes = rng.uniform(14, SIZE[0] - 14, _WALKERS + 1)
    starts, shades = rng.uniform(0, SIZE[1], _WALKERS + 1), rng.uniform(25, 85, _WALKERS + 1)
    speeds = rng.uniform(7, 12, _WALKERS + 1) * rng.choice([-1, 1], _WALKERS + 1)
    if one_way:
        speeds = abs(speeds) * ([1] * _WALKERS + [-1 if intruder == "wrong-way" else 1])
    clip = np.empty((frames, *SIZE), np.uint8)
    for frame in range(frames):
        time, canvas = frame / FPS, plaza.copy()
        present = during[0] <= frame + 1 <= during[1]
        # One who walks as usual takes a walker's place, so that the count gives nothing away.
        walking = present and intruder not in _SPEED
        for i in range(_WALKERS - 1 if walking else _WALKERS):
            x = (starts[i] + speeds[i] * time) % (SIZE[1] + 16) - 8
            _draw(canvas, "walker", lanes[i], x, shades[i], time + i)
        if intruder and walking:
            x = SIZE[1] / 2 + speeds[-1] * (frame - sum(during) / 2) / FPS
            _draw(canvas, intruder, lanes[-1], x, shades[-1], time)
        elif intruder and present:
            # It turns back at the edges, so that it is in view for as long as it is labelled.
            span = SIZE[1] - 20
            travelled = starts[-1] + _SPEED[intruder] * time
            x = 10 + abs(travelled % (2 * span) - span)
            _draw(canvas, intruder, lanes[-1], x, shades[-1], time)
        clip[frame] = (canvas + rng.normal(0, 1.5, SIZE)).clip(0, 255)
    return clip


def _draw(
    canvas: Float[np.ndarray, "rows columns"],
    kind: str,
    y: float,
    x: float,
    shade: float,
    time: float,
) -> None:
    def ellipse(down: float, right: float, height: float, width: float, grey: float) -> None:
        box = np.s_[max(0, int(y) - 16) : int(y) + 16, max(0, int(x) - 16) : max(0, int(x) + 16)]
        radius = np.hypot((_YS[box] - y - down) / height, (_XS[box] - x - right) / width)
        canvas[box] += (grey - canvas[box]) * ((1 - radius) * min(height, width) + 0.5).clip(0, 1)

    if kind == "cart":
        ellipse(0, 0, 6, 12, shade)
        ellipse(6, -7, 2.5, 2.5, 15)
        ellipse(6, 7, 2.5, 2.5, 15)
        return
    step = 2 * np.sin(6 * time)
    ellipse(-8, 0, 2.2, 2.2, shade + 20)
    ellipse(-1, 0, 5.5, 3.2, shade)
    ellipse(6, step, 4, 1.2, shade)
    ellipse(6, -step, 4, 1.2, shade)
    if kind == "vest":
        ellipse(-1, 0, 3.5, 2.2, shade + 80)


def write_frames(folder: Path, clip: UInt8[np.ndarray, "frames rows columns"]) -> None:
    folder.mkdir(parents=True)
    for number, frame in enumerate(clip, start=1):
        Image.fromarray(frame).save(folder / f"{number:04}.pgm")


def write_scene(
    root: Path,
    normal: int = 8,
    intruders: Sequence[str | None] = ("runner", "cart", None, "runner", "cart", "runner"),
    frames: int = 150,
    labelled: Sequence[str] = (),
    one_way: bool = False,
) -> None:
    """A data set of frame folders at FPS. An intruder stays for a third of its clip.

    An intruder is a "runner", a "cart", an "idler" who treads on the spot, or a walker in a light
    "vest", which one-class training does not find. In a `one_way` scene it may go the "wrong-way".
    The intruders in `labelled` get training videos too. All videos are then in class folders,
    and train_truth.csv holds the training videos' true ranges, which training never reads.
    """
    with atomic_folder(root) as folder:
        for part, seed, intruders_here, table in (
            ("train", 0, [None] * normal + list(labelled), "train_truth.csv"),
            ("test", 1000, intruders, "labels.csv"),
        ):
            labels = []
            for i, intruder in enumerate(intruders_here):
                start = 1 + frames * (1 + i % 4) // 8
                during, name = (start, start + frames // 3 - 1), f"{intruder or 'walk'}{i + 1}"
                parent = folder / part / ((intruder or NORMAL) if labelled else "")
                write_frames(parent / name, render(seed + i, frames, intruder, during, one_way))
                if intruder:
                    labels.append((name, *during))
            if labels:
                write_csv(folder / table, ("video", "start_frame", "end_frame"), labels)


def cached_scene(cache: Path) -> Path:
    """The default scene's folder in the cache. It is written on first use."""
    root = cache / f"scene-{hash_files([Path(__file__)])[:12]}"
    return cached_folder(root, write_scene)
