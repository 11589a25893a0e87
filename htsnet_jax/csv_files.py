"""Reads CSV files as spreadsheets save them, and writes ones that spreadsheets open safely."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from htsnet_jax.files import read_lines
from htsnet_jax.messages import UserError

_FORMULA = re.compile(r"'*\s*[=+\-@]|'*[\t\r]")


def escape(text: str) -> str:
    """Puts an apostrophe before text that a spreadsheet would run as a formula."""
    return "'" + text if _FORMULA.match(text) else text


def unescape(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def write_csv(
    path: Path, header: Sequence[str], rows: Iterable[Sequence[object]], append: bool = False
) -> None:
    with path.open("a" if append else "w", encoding="utf-8", newline="") as file:
        plain = csv.writer(file, lineterminator="\n")
        # A spreadsheet that splits at semicolons would split an unquoted name that holds one.
        quoted = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
        if not file.tell():
            plain.writerow(header)
        for row in rows:
            risky = any(isinstance(cell, str) and re.search(r"[;\t\r]", cell) for cell in row)
            cells = [escape(cell) if isinstance(cell, str) else cell for cell in row]
            (quoted if risky else plain).writerow(cells)


@dataclass(frozen=True)
class CsvRow:
    where: str
    """The file and line, to begin a message with."""
    cells: dict[str, str]
    delimiter: str

    def whole_number(self, column: str) -> int:
        # 1.000 and 1,000 are one or a thousand, depending on who saved them.
        if match := re.fullmatch(r"([0-9]{1,12})([.,]00?)?", self.cells[column]):
            return int(match[1])
        raise self.refuse(column, "a whole number in plain digits")

    def number(self, column: str) -> float:
        text = self.cells[column]
        if self.delimiter == "," and re.fullmatch(r"[1-9][0-9]{0,2},[0-9]{3}", text):
            raise self.refuse(column, "a number without a thousands separator")
        if not re.fullmatch(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]{1,3})?", text):
            raise self.refuse(column, "a plain number, with no unit or thousands separator")
        return float(text.replace(",", "."))

    def refuse(self, column: str, wanted: str) -> UserError:
        return UserError(f"{self.where}: {column} is {self.cells[column]!r}; write {wanted}.")


def read_csv_rows(path: Path, *forms: Sequence[str]) -> Iterator[CsvRow]:
    """The rows under the first line that names every column of one of the forms.

    Each row holds that form's columns. Title lines, empty rows and other columns are skipped.
    """
    lines = read_lines(path)
    try:
        for above, line in enumerate(lines, start=1):
            for delimiter in ",;\t":
                header = _column_names(line, delimiter)
                for form in forms:
                    if set(form) <= set(header):
                        yield from _rows(path, lines, above, delimiter, header, form)
                        return
    except csv.Error as error:
        raise UserError(f"{path} is not a valid CSV file: {error}.") from None
    wanted = " or ".join(",".join(f) for f in forms if not any(set(g) < set(f) for g in forms))
    raise UserError(f"{path} has no header line with all of the columns {wanted}.")


def _column_names(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return ["_".join(re.findall(r"[^\W_]+", cell.lower())) for cell in cells]


def _rows(
    path: Path,
    lines: Iterator[str],
    above: int,
    delimiter: str,
    header: list[str],
    form: Sequence[str],
) -> Iterator[CsvRow]:
    for column in form:
        if header.count(column) > 1:
            raise UserError(f"{path}, line {above}: two columns are called {column}. Keep one.")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    for raw in reader:
        where = f"{path}, line {above + reader.line_num}"
        cells = [cell.strip() for cell in raw] + [""] * (len(header) - len(raw))
        if any(cells[len(header) :]):
            raise UserError(f"{where} has more cells than the header. Quote any {delimiter!r}.")
        if any(cells):
            yield CsvRow(where, {c: unescape(cells[header.index(c)]) for c in form}, delimiter)
