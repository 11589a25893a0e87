"""Reads a label file."""

import re
from pathlib import Path

from htsnet_jax.data.labels import Labels, Range, Truth
from htsnet_jax.data.tables import Row, read_lines, read_table
from htsnet_jax.errors import UserError

MAX_BYTES = 50_000_000
_FORMS = (
    ("video", "start_frame", "end_frame"),
    ("video", "start_s", "end_s"),
    ("video", "start_time", "end_time"),
)
_UCF_CRIME = re.compile(
    r"(?P<name>\S+)\s+(?:(?P<frames>[0-9]{1,9})\s+)?[^\W\d]\w*(?P<ends>(?:\s+-?[0-9]{1,9}){4})"
)


def read_labels(path: Path) -> Labels:
    if not path.exists():
        raise UserError(f"The label file {path} does not exist.")
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is over 50 MB, too large for a label file. Is it the right file?")
    first = next((line for line in read_lines(path) if line.strip()), "")
    return _read_ucf_crime(path) if _UCF_CRIME.fullmatch(first.strip()) else _read_csv(path)


def _read_ucf_crime(path: Path) -> Labels:
    """A name, in some copies a frame count, a class, and two ranges with -1 for none."""
    named: dict[str, Truth] = {}
    for number, line in enumerate(read_lines(path), start=1):
        where = f"{path}, line {number}"
        if not line.strip():
            continue
        if not (match := _UCF_CRIME.fullmatch(line.strip())):
            raise UserError(f"{where} must hold a name, a class and two ranges, as the first does.")
        ends = [int(end) for end in match["ends"].split()]
        pairs = [pair for pair in zip(ends[::2], ends[1::2], strict=True) if pair != (-1, -1)]
        truth = Truth(where, frames=int(match["frames"]) if match["frames"] else None)
        named.setdefault(match["name"], truth).ranges += [Range(*pair, where) for pair in pairs]
    return Labels(path, named, complete=True)


def _read_csv(path: Path) -> Labels:
    """A row for each anomalous range. A row with a name alone says that the video is normal."""
    named: dict[str, Truth] = {}
    for row in read_table(path, *_FORMS):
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
