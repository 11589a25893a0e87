"""Stages a lying figure, and changes of light, in real footage. It writes labelled data sets.

python benchmarks/staged_scenes.py DATA OUT

DATA holds the scenes of docs/results.md. None of those has a small body under changing light, so
these stand in for it. Each figure is a real person, cut out of another scene and laid on its side.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

WORKING_ROWS = 160
FALLEN = [(0.02, 1), (0.06, 0.91), (0.2, 0.8), (0.33, 0.79), (0.58, 0.73), (0.6, 0.77), (0.18, 1)]
"""The outline of the man in frame 171 of falls/test/fall2_12.mp4, in fractions of the frame."""


class Body(NamedTuple):
    figure: str
    length: int
    """In working pixels. It is 5/12 as high."""
    x: float
    y: float
    start_s: float
    stop_s: float


class Clip(NamedTuple):
    frames: np.ndarray
    fps: int


def read(path: Path) -> Clip:
    with av.open(str(path)) as file:
        frames = np.stack([frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)])
        return Clip(frames, round(float(file.streams.video[0].average_rate)))


def write(path: Path, clip: Clip) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as file:
        stream = file.add_stream("libx264", clip.fps, options={"preset": "ultrafast", "crf": "16"})
        stream.codec_context.height, stream.codec_context.width = clip.frames.shape[1:3]
        for frame in clip.frames:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        file.mux(stream.encode())


def cut_out(frame: np.ndarray, mask: np.ndarray) -> Image.Image:
    image = Image.fromarray(np.dstack([frame, 255 * mask.astype(np.uint8)]))
    return image.crop(image.getbbox())


def figures(data: Path) -> dict[str, Image.Image]:
    def walker(
        path: str, number: int, contrast: int, empty: np.ndarray | None = None
    ) -> Image.Image:
        frames = read(data / path).frames
        empty = np.median(frames[::20], axis=0) if empty is None else empty
        changed = abs(frames[number] - empty.astype(float)).max(axis=2) > contrast
        regions, _ = ndimage.label(ndimage.binary_closing(changed, iterations=2))
        largest = np.bincount(regions[regions > 0]).argmax()
        return cut_out(frames[number], regions == largest).rotate(90, expand=True)

    fall = read(data / "falls/test/fall2_12.mp4").frames[170]
    outline = Image.new("1", fall.shape[1::-1])
    ImageDraw.Draw(outline).polygon([(x * outline.width, y * outline.height) for x, y in FALLEN], 1)
    office = read(data / "cdnet-office/train/empty.mp4").frames[-1]
    return {
        "grey": cut_out(fall, np.asarray(outline)),
        "dark": walker("cdnet-pedestrians/test/cyclist.mp4", 300, 130),
        "red": walker("cdnet-office/test/intruder.mp4", 400, 35, office),
    }


def with_bodies(clip: Clip, bodies: list[Body], images: dict[str, Image.Image]) -> Clip:
    """A figure gets the light of its place, and whatever passes there passes in front of it."""
    frames, (rows, columns) = clip.frames.copy(), clip.frames.shape[1:3]
    for body in bodies:
        length = round(body.length * max(1, rows / WORKING_ROWS))
        image = np.asarray(images[body.figure].resize((length, round(length * 5 / 12))), float)
        top, left = round(body.y * rows), round(body.x * columns)
        place = frames[:, top : top + len(image), left : left + length]
        during = place[round(body.start_s * clip.fps) : round(body.stop_s * clip.fps)]
        light = during.mean(axis=(1, 2, 3), keepdims=True) / place.mean()
        ground = np.median(during / light, axis=0) * light
        free = abs(during - ground).max(axis=3, keepdims=True) < 40
        cover = image[..., 3:] / 255 * free
        during[:] = (during + cover * (image[..., :3] * light - during)).clip(0, 255)
    return Clip(frames, clip.fps)


def with_shadows(clip: Clip, dappled: bool) -> Clip:
    """Hard, bluish shadows of a house, a pole and a tree. They creep by half a pixel a second."""
    rows, columns = clip.frames.shape[1:3]
    y, x = np.mgrid[:rows, : 2 * columns] / rows
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=x.shape), rows / 50)
    noise /= noise.std()
    house = (x + 0.6 * y < 0.85) & (y > 0.3 * x + 0.25)
    pole = abs(x - 0.8 * y - 0.5) < 0.015
    tree = (noise > 0.5) & (x > 0.9) if dappled else np.hypot(x - 1.3, y - 0.45) < 0.25 + noise / 90
    shade = house | pole | tree
    shade = ndimage.gaussian_filter(shade.astype(np.float32), 0.7)
    frames = []
    for number, frame in enumerate(clip.frames):
        moved = number / clip.fps * 0.5 * rows / WORKING_ROWS
        whole, part = int(moved), moved % 1
        now = (1 - part) * shade[:, whole:][:, :columns] + part * shade[:, whole + 1 :][:, :columns]
        frames.append((frame * (1 - now[..., None] * np.float32([0.6, 0.56, 0.47]))).astype("u1"))
    return Clip(np.stack(frames), clip.fps)


def in_infrared(clip: Clip) -> Clip:
    """No colour, and bright foliage."""
    grey = np.stack([(frame @ np.float32([0.5, 1.0, -0.4])).clip(0, 255) for frame in clip.frames])
    return Clip(grey.astype(np.uint8)[..., None].repeat(3, axis=3), clip.fps)


def in_darkness(clip: Clip) -> Clip:
    rng = np.random.default_rng(0)
    dim = (frame * [0.2, 0.22, 0.27] + rng.normal(3, 2, frame.shape) for frame in clip.frames)
    return Clip(np.stack([frame.clip(0, 255).astype(np.uint8) for frame in dim]), clip.fps)


def looped(clip: Clip, seconds: int, every: int = 1) -> Clip:
    """Played forwards and backwards in turn."""
    there_and_back = np.r_[: len(clip.frames), len(clip.frames) - 1 : -1 : -1]
    numbers = np.resize(there_and_back, seconds * clip.fps)[::every]
    return Clip(clip.frames[numbers], clip.fps // every)


Staged = tuple[str, str, Clip, list[Body]]
"""The data set's name, the scene that it trains on, a test video, and the bodies in that."""


def scenes(data: Path) -> Iterator[Staged]:
    images = figures(data)
    bodies = [
        Body("dark", 14, 0.7, 0.72, 8, 20),
        Body("grey", 20, 0.3, 0.8, 34, 46),
        Body("red", 12, 0.55, 0.68, 60, 72),
        Body("grey", 14, 0.6, 0.9, 90, 102),
    ]
    yield "sun", "clouds", with_bodies(read(data / "clouds/later.mp4"), bodies, images), bodies

    bodies = [Body("red", 14, 0.68, 0.75, 8, 20), Body("grey", 18, 0.2, 0.8, 32, 44)]
    road = with_bodies(looped(read(data / "normal-highway/test/later.mp4"), 52, 3), bodies, images)
    yield "road", "normal-highway", road, bodies
    yield "infrared", "normal-highway", in_infrared(road), bodies

    bodies = [Body("dark", 12, 0.6, 0.8, 8, 20), Body("red", 12, 0.25, 0.62, 32, 44)]
    square = looped(read(data / "shanghaitech-01/train/01_0015_start.mp4"), 52, 3)
    pavement = looped(read(data / "aboda-bag/train/empty.mp4"), 52, 3)
    campus = looped(Clip(read(data / "clouds/later.mp4").frames[:100], 10), 52)
    for name, scene, clip in (
        ("shadows-square", "shanghaitech-01", square),
        ("shadows-pavement", "aboda-bag", pavement),
        ("shadows-campus", "clouds", campus),
        ("dapples", "aboda-bag", pavement),
    ):
        yield (
            name,
            scene,
            with_shadows(with_bodies(clip, bodies, images), name == "dapples"),
            bodies,
        )

    bodies = [Body("dark", 14, 0.45, 0.55, 5, 17), Body("grey", 20, 0.5, 0.8, 42, 54)]
    quiet = read(data / "ucsd-ped1/test/Test015.mp4").frames[:130]
    walkway = Clip(quiet, 10)
    yield "walkway", "ucsd-ped1", with_bodies(looped(walkway, 62), bodies, images), bodies


def main(data: Path, out: Path) -> None:
    for name, scene, clip, bodies in scenes(data):
        write(out / name / "test/staged.mp4", clip)
        (out / name / "train").symlink_to((data / scene / "train").resolve())
        rows = [f"staged,{b.start_s * clip.fps + 1},{b.stop_s * clip.fps}" for b in bodies]
        (out / name / "labels.csv").write_text("\n".join(["video,start_frame,end_frame", *rows]))

    for number, path in enumerate(sorted((data / "falls/test").iterdir())):
        clip = read(path)
        write(out / "dark-falls/test" / path.name, in_darkness(clip) if number % 3 == 0 else clip)
    for name in ("train", "labels.csv"):
        (out / "dark-falls" / name).symlink_to((data / "falls" / name).resolve())


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
