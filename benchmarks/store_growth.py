"""Times adding one night to a result folder that already holds many days, and a look at a tree.

python benchmarks/store_growth.py RUN SCRATCH [DAYS...]

The camera writes a file of 250 frames every 10 s, and has an event each hour. Nothing is decoded or
scored: the night's scores are made up, and go through the store, the CSV files and the report as
real ones do. The earlier days' videos have all of their rows in the store, but no arrays, and no
rows in scores.csv. Adding a night reads neither. Each night runs in a process of its own.
"""

import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import psutil

from htsnet_jax.results.archive.archive import Archive
from htsnet_jax.results.archive.entry import ON, Entry, Origin, fragments_to_json
from htsnet_jax.results.archive.folder import open_store
from htsnet_jax.results.score_files import SCORES, SCORES_HEADER
from htsnet_jax.runs.folder import RunFolder
from htsnet_jax.scoring.fragments import Place, find_fragments
from htsnet_jax.scoring.frames import FrameScores
from htsnet_jax.video.recorder import TimeOptions
from htsnet_jax.video.sources import has_video_suffix
from htsnet_jax.video.tree import Tree

FILES, FRAMES, SEGMENTS, EVENT_EVERY = 8640, 250, 25, 360
FIRST, WATCHED_DAYS = datetime(2024, 1, 1), 30


def name_of(number: int) -> str:
    return f"{FIRST + timedelta(seconds=10 * number):%Y-%m-%d/%H/yard/%M.%S}"


def entry_of(number: int) -> Entry:
    origin = Origin("0" * 64, f"/mnt/nvr/{name_of(number)}.mp4", "0" * 16, None, 10.0)
    start, previous = FIRST + timedelta(seconds=10 * number), name_of(number - 1)
    return Entry(name_of(number), origin, "yard", start, 10.0, previous, 0.0, ON, name_of(0))


def video_of(number: int) -> FrameScores:
    rng = np.random.default_rng(number)
    scores = 0.1 * rng.random(FRAMES)
    scores[100:150] += 0.8 * (number % EVENT_EVERY == 0)
    return FrameScores(
        name_of(number),
        np.arange(FRAMES) / 25,
        scores,
        rng.random(FRAMES),
        rng.integers(1000, size=(FRAMES, 2)),
        np.arange(SEGMENTS) * 10,
        rng.random((2, FRAMES)),
        unbroken=np.array([[0, FRAMES]]),
        evidence={"motion": rng.random(SEGMENTS, np.float32)},
        boxes=rng.integers(1000, size=(SEGMENTS, 4)),
    )


def fabricate(run: Path, out: Path, first_day: int, stop_day: int) -> None:
    model = RunFolder.open(run).model()

    def row(number: int) -> tuple:
        place, end = (Place(FRAMES * n, 10.0 * n, SEGMENTS * n) for n in (number, number + 1))
        entry, found = replace(entry_of(number), place=place, end=end), None
        if number % EVENT_EVERY == 0:
            found = fragments_to_json(find_fragments(model, video_of(number), place))
        names = number + 1, entry.name, entry.name, entry.begins, entry.previous
        return *names, entry.to_json(), found, len(SCORES_HEADER)

    with open_store(out, model) as store:
        numbers = range(first_day * FILES, stop_day * FILES)
        store.database.executemany(
            "INSERT INTO videos VALUES "
            f"(?, ?, ?, 'yard', ?, ?, 0, 1, ?, {FRAMES}, 0.1, '[0.1]', ?, NULL, NULL, ?)",
            map(row, numbers),
        )
        new = f"FROM videos WHERE id > {numbers.start}"
        store.rows(f"INSERT INTO files SELECT '/mnt/nvr/' || name || '.mp4', '', id {new}")
        store.rows(
            f"INSERT OR IGNORE INTO hours SELECT 'yard', CAST(begins / 3600 AS INT), NULL {new}"
        )
        store.rows("UPDATE videos SET csv_end = ? WHERE id = ?", len(SCORES_HEADER), numbers.start)
        (out / SCORES).write_bytes(SCORES_HEADER)
        Archive(out, store, TimeOptions()).write(report=False)


def add_night(run: Path, out: Path, day: int) -> str:
    def size() -> int:
        return sum(path.stat().st_size for path in out.rglob("*") if path.is_file())

    model, process = RunFolder.open(run).model(), psutil.Process()
    began, kept, written = time.monotonic(), size(), process.io_counters().write_chars
    with open_store(out, model) as store:
        archive = Archive(out, store, TimeOptions())
        for number in range(day * FILES, (day + 1) * FILES):
            entry = entry_of(number)
            assert not store.stamp_at(entry.origin.path) and store.latest("yard", entry.begins)
            store.add(entry)
            store.put(video_of(number))
            store.commit(now=False)
        events = archive.write(report=True, run=run.name).events
    seconds, kept = time.monotonic() - began, size() - kept
    written, memory = (
        process.io_counters().write_chars - written,
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
    )
    return (
        f"After {day} days: {seconds:.1f} s, {memory / 1024:.0f} MiB of memory, {kept / 1e6:.0f} "
        f"MB kept and {written / kept:.2f} times that written, {len(events)} events in all"
    )


def time_a_look(root: Path) -> str:
    def touch(number: int) -> None:
        (path := root / f"{name_of(number)}.mp4").parent.mkdir(parents=True, exist_ok=True)
        path.touch()

    for number in range(WATCHED_DAYS * FILES):
        touch(number)
    time.sleep(3)
    tree, seconds = Tree(root, has_video_suffix), []
    for number in range(WATCHED_DAYS * FILES, WATCHED_DAYS * FILES + 20):
        touch(number)
        began = time.monotonic()
        assert tree.changed_files()
        seconds.append(time.monotonic() - began)
    first, slowest = seconds[0], max(seconds[1:])
    return f"A look at {WATCHED_DAYS} days: the first {first:.1f} s, then at most {slowest:.2f} s"


def main(run: Path, scratch: Path, days: list[int]) -> None:
    stored, spawn = 0, multiprocessing.get_context("spawn")
    for day in days:
        for step, arguments in ((fabricate, (stored, day)), (add_night, (day,))):
            with ProcessPoolExecutor(1, spawn) as pool:
                if line := pool.submit(step, run, scratch / "results", *arguments).result():
                    print(line, flush=True)
        stored = day + 1
    print(time_a_look(scratch / "nvr"))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), [*map(int, sys.argv[3:])] or [1, 30, 365])
