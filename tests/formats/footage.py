"""Generates the footage and features that the pinned folders are made from."""

from fractions import Fraction

import av
import numpy as np

FPS, SIZE = 10, (56, 72)
RECORDER = "recorder/site/building/cameras/yard/main/2024-03-05"
"""It is deep enough that the camera's name does not depend on where the folder is."""


def film(seed, seconds, intruder=None, during=(0, 0), fps=FPS, shake=(0, 0), walkers=2):
    """Dark spots that walk. The intruder is one that is "fast" or "wide", or a "box" that stays."""
    rng = np.random.default_rng(seed)
    lanes, starts = rng.uniform(10, 46, 3), rng.uniform(0, SIZE[1], 3)
    for frame in range(round(seconds * fps)):
        time = frame / fps
        shift = rng.uniform(-1.5, 1.5, 2) if shake[0] <= time < shake[1] else (0, 0)
        ys, xs = np.mgrid[: SIZE[0], : SIZE[1]] + np.reshape(shift, (2, 1, 1))
        picture = 150 + 25 * (3 * np.sin(ys / 3.1) * np.sin(xs / 4.3)).clip(-1, 1)
        spots = [(lanes[i], starts[i] + speed * time, 3) for i, speed in enumerate((8, -7))]
        spots = spots[:walkers]
        if during[0] <= time < during[1]:
            speed, width = {"fast": (30, 3), "wide": (10, 9), "box": (0, 10)}[intruder]
            spots.append((lanes[2], SIZE[1] / 2 + speed * time, width))
        for y, x, width in spots:
            radius = np.hypot((ys - y) / 6, (xs - x % SIZE[1]) / width)
            picture -= (picture - 50) * (3 - 3 * radius).clip(0, 1)
        yield time, picture


def rough_film():
    """One trouble after another, for every part of the stabiliser and of the resampling."""
    rng, held = np.random.default_rng(0), None
    for frame, (time, picture) in enumerate(film(7, 64, "fast", (56, 62), shake=(2, 8))):
        if 10 <= time < 15:  # Flicker.
            picture = picture * rng.uniform(0.85, 1.15) + rng.uniform(-5, 5)
        elif 16 <= time < 21:  # Flicker in bands.
            picture = picture * (1 + 0.15 * np.sin(np.arange(SIZE[0]) / 6 + 2 * frame))[:, None]
        elif 22 <= time < 27:  # Dim light.
            picture = picture / 5
        elif 28 <= time < 34:  # A slow camera, padded with repeats.
            picture = held if frame % 3 else picture
        elif 34 <= time < 38:  # One that is too slow to show motion.
            picture = held if frame % 10 else picture
        elif 39 <= time < 41:  # Darkness.
            picture = picture / 40
        elif 43 <= time < 48:  # A freeze.
            picture = held
        elif 50 <= time < 53:  # A gap.
            continue
        held = picture
        yield time, picture


def long_film():
    """A box that stays for longer than the appearance cue takes to accept it."""
    yield from film(8, 20, "box", (10, 20), fps=5)
    empty = next(film(8, 1, "box", (0, 1), walkers=0))[1]
    yield from ((frame / 5, empty) for frame in range(100, 2400))


def write_video(path, frames, offset_s=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as file:
        # Lossless and in full range, so that every decoder gives the same pixels.
        stream = file.add_stream("libx264", FPS, options={"qp": "0"})
        stream.height, stream.width, stream.pix_fmt = *SIZE, "gray"
        stream.color_range = av.video.reformatter.ColorRange.JPEG
        for time, picture in frames:
            frame = av.VideoFrame.from_ndarray(picture.clip(0, 255).astype(np.uint8), "gray")
            frame.pts, frame.time_base = round((time - offset_s) * FPS), Fraction(1, FPS)
            file.mux(stream.encode(frame))
        file.mux(stream.encode())


def write_labels(folder, *rows):
    (folder / "labels.csv").write_text("\n".join(["video,start_frame,end_frame", *rows, ""]))


def write_data(data):
    for name, normal in (("normal", "train"), ("classes", "train/normal")):
        for seed in (0, 1):
            write_video(data / name / normal / f"walk{seed}.mkv", film(seed, 20))
    write_video(data / "normal/test/rough.mkv", rough_film())
    write_video(data / "normal/test/long.mkv", long_film())
    write_labels(data / "normal", "rough,531,590", "long,51,1550")

    for seed, kind in enumerate(("fast", "wide"), start=3):
        write_video(data / f"classes/train/{kind}/{kind}.mkv", film(seed, 8, kind, (2, 6)))
    # More segments than one window of the graphs holds.
    write_video(data / "classes/test/runner.mkv", film(2, 33, "fast", (11, 22)))
    write_labels(data / "classes", "runner,111,220")

    write_video(data / "false-alarms/fast.mkv", film(7, 12, "fast", (2, 10)))
    write_video(data / "false-alarms/box.mkv", film(8, 12, "box", (0, 12)))

    # The box arrives in the first file, and is accepted in the last.
    whole = list(film(9, 45, "box", (8, 45)))
    for start in (0, 15, 30):
        frames = whole[start * FPS : (start + 15) * FPS]
        write_video(data / RECORDER / f"13-00-{start:02}.mkv", frames, start)

    rng = np.random.default_rng(0)
    short = {f"train/{kind}/{kind}{i}": 24 for kind in ("normal", "odd", "even") for i in range(4)}
    for name, count in (short | {"test/long": 201}).items():
        rows = rng.normal(size=(count, 2, 12))
        if "normal" not in name:
            first = 2 if "even" in name else 0
            rows[count // 3 : 2 * count // 3, :, first : first + 2] += 4
        (data / "features" / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(data / "features" / name, rows.astype(np.float16))
    write_labels(data / "features", "long,135,268")
