"""Reads a label file: picks the reader for its format, and holds the reader for our own CSV."""

import re
from pathlib import Path

from htsnet_jax.csv_files import Row, read_csv_rows
from htsnet_jax.datasets.labels import benchmark_formats as formats
from htsnet_jax.datasets.labels.truth import Labels, Range, Truth
from htsnet_jax.errors import UserError
from htsnet_jax.video.sources import entries

MAX_BYTES = 50_000_000
_FORMS = (
    ("video", "start_frame", "end_frame"),
    ("video", "start_s", "end_s"),
    ("video", "start_time", "end_time"),
)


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
        return formats.read_masks(path)
    if (suffix := path.suffix.lower()) in (".m", ".mat"):
        return formats.read_ucsd(path) if suffix == ".m" else formats.read_mat(path)
    _, first = next(formats.lines_of(path), ("", ""))
    if suffix != ".csv" and formats.XD_VIOLENCE.fullmatch(first):
        return formats.read_xd_violence(path)
    if suffix != ".csv" and formats.UCF_CRIME.fullmatch(first):
        return formats.read_ucf_crime(path)
    return _read_csv(path)


def _read_csv(path: Path) -> Labels:
    """A row for each anomalous range. A row with a name alone says that the video is normal."""
    named: dict[str, Truth] = {}
    for row in read_csv_rows(path, *_FORMS):
        _, start, end = row.cells
        if not row.cells["video"]:
            raise row.refuse("video", "the video's name on every row")
        truth = named.setdefault(row.cells["video"], Truth(row.where))
        if not row.cells[start] and not row.cells[end]:
            continue
        if start == "start_frame":
            truth.ranges.append(Range(row.whole_number(start), row.whole_number(end), row.where))
        else:
            truth.ranges.append(Range(_seconds(row, start), _seconds(row, end), row.where, True))
    return Labels(path, named)


def _seconds(row: Row, column: str) -> float:
    if ":" not in row.cells[column]:
        return row.number(column)
    clock = r"(?:([0-9]{1,4}):(?=[0-5][0-9]:))?([0-9]{1,5}):([0-5][0-9](?:[.,][0-9]+)?)"
    if not (match := re.fullmatch(clock, row.cells[column])):
        raise row.refuse(column, "seconds, mm:ss or h:mm:ss")
    return 3600 * int(match[1] or 0) + 60 * int(match[2]) + float(match[3].replace(",", "."))
