"""Reads a label file: picks the reader for its format, and holds the reader for our own CSV."""

import re
from collections.abc import Sequence
from pathlib import Path

from htsnet_jax.csv_files import CsvRow, read_csv_rows
from htsnet_jax.datasets.labels import benchmark_formats as formats
from htsnet_jax.datasets.labels.per_frame import (
    MASK_FILE,
    FlatLabels,
    as_flags,
    labels_from_rows,
    load_array,
    read_npz,
)
from htsnet_jax.datasets.labels.truth import Labels, Range, Truth
from htsnet_jax.files import hash_files
from htsnet_jax.messages import UserError
from htsnet_jax.video.tree import entries

LABEL_FILE = re.compile(
    r".*annotations?(_for_testing_videos)?\.txt|gt(?!_label|_segment)([-_].*)?\.npy"
)
LABEL_FOLDERS = ("gt", "ground_truth", "test_frame_mask")
"""The lower-case names that the benchmarks give their labels."""
MAX_BYTES = 50_000_000
_FORMS = (
    ("video", "start_frame", "end_frame"),
    ("video", "start_s", "end_s"),
    ("video", "start_time", "end_time"),
    ("video", "frame", "label"),
)


def labels_among(paths: Sequence[Path]) -> Path | None:
    """The labels, among a folder's contents. A file with names comes before one without."""
    files = [path for path in paths if LABEL_FILE.fullmatch(path.name.lower())]
    for found in (
        [path for path in paths if path.name.lower() == "labels.csv"],
        [path for path in files if path.suffix.lower() == ".txt"],
        [path for path in paths if path.name.lower() in LABEL_FOLDERS and path.is_dir()][:1],
        files,
        [path for path in paths if path.name == MASK_FILE],
    ):
        if len(found) > 1 and len({hash_files([path]) for path in found}) > 1:
            raise UserError(
                f"{found[0]} and {found[-1].name} could both be the labels. Choose with --labels."
            )
        if found:
            return found[0]
    return None


def read_labels(path: Path) -> Labels:
    """Recognises the format by the extension or, for text, by the first line."""
    if not path.exists():
        raise UserError(f"The label file {path} does not exist.")
    files = entries(path) if path.is_dir() else [path]
    if huge := [file for file in files if file.stat().st_size > MAX_BYTES]:
        raise UserError(
            f"{huge[0]} is over 50 MB, too large for a label file. Is it the right one?"
        )
    if path.is_dir():
        return formats.read_folder(path)
    if (suffix := path.suffix.lower()) in (".m", ".mat"):
        return formats.read_ucsd(path) if suffix == ".m" else formats.read_mat(path)
    if suffix == ".npz":
        return read_npz(path)
    first = "" if suffix == ".npy" else next(formats.lines_of(path), ("", ""))[1]
    if suffix == ".npy" or re.fullmatch(r"[01](\.0*(e\+0+)?)?", first):
        return FlatLabels(path, flags=as_flags(load_array(path), str(path)))
    if suffix != ".csv" and formats.XD_VIOLENCE.fullmatch(first):
        return formats.read_xd_violence(path)
    if suffix != ".csv" and formats.UCF_CRIME.fullmatch(first):
        return formats.read_ucf_crime(path)
    return _read_csv(path)


def _read_csv(path: Path) -> Labels:
    """A row for each anomalous range. A row with a name alone says that the video is normal."""
    named: dict[str, Truth] = {}
    rows = list(read_csv_rows(path, *_FORMS))
    if unnamed := [row for row in rows if not row.cells["video"]]:
        raise unnamed[0].refuse("video", "the video's name on every row")
    if rows and "label" in rows[0].cells:
        return labels_from_rows(path, rows)
    for row in rows:
        _, start, end = row.cells
        truth = named.setdefault(row.cells["video"], Truth(row.where))
        if not row.cells[start] and not row.cells[end]:
            continue
        if start == "start_frame":
            truth.ranges.append(Range(row.whole_number(start), row.whole_number(end), row.where))
        else:
            truth.ranges.append(Range(_seconds(row, start), _seconds(row, end), row.where, True))
    return Labels(path, named)


def _seconds(row: CsvRow, column: str) -> float:
    if ":" not in row.cells[column]:
        return row.number(column)
    clock = r"(?:([0-9]{1,4}):(?=[0-5][0-9]:))?([0-9]{1,5}):([0-5][0-9](?:[.,][0-9]+)?)"
    if not (match := re.fullmatch(clock, row.cells[column])):
        raise row.refuse(column, "seconds, mm:ss or h:mm:ss")
    return 3600 * int(match[1] or 0) + 60 * int(match[2]) + float(match[3].replace(",", "."))
