"""Writes the AUC table as CSV, Markdown and LaTeX."""

import re
from collections.abc import Callable, Sequence
from dataclasses import fields
from pathlib import Path

from htsnet_jax.auc_table.published import Published
from htsnet_jax.auc_table.rows import PUBLISHED, Row
from htsnet_jax.csv_files import write_csv
from htsnet_jax.datasets.splits import ONE_CLASS

_TEXT_COLUMNS = 3
_LATEX = {
    **{c: "\\" + c for c in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
}


def notes_for(rows: Sequence[Row], published: Published | None, scored: str) -> list[str]:
    """`scored` says what the AUC is computed over."""
    ours = [row for row in rows if row.source != PUBLISHED]
    notes = [
        f"AUC is in percent, over {scored}, with no rescaling per video. It is the "
        "mean ± the standard deviation over seeds (and draws). The interval comes from resampling "
        "whole videos. It does not include the variation between seeds. Training is the time of "
        "one run, including compiling but not decoding. A difference is from the first row, and "
        "its interval resamples the same videos for both.",
        *(row.note for row in ours if row.note),
    ]
    if _has_normal_videos(rows):
        notes.append(
            "Some videos are normal. The video oracle is the AUC from knowing only which "
            "videos have an anomaly. The AUC in anomalous videos is over just those."
        )
    if published is None:
        return notes
    if published.tuned_on_odd:
        notes.append(
            "Our settings were chosen on the odd-numbered test clips, so the even ones are the "
            "fairer figure."
        )
    notes.append(
        f"The published rows are from {published.source}. They are unchecked, and their protocols "
        "differ or are not stated."
    )
    claim = published.auc_percent.get(published.claim, 0)
    for row in ours:
        if claim and row.protocol == ONE_CLASS and row.false_alarm_rate is not None:
            gap = 100 * row.auc_mean - claim
            verdict = "passes" if gap > 0 else "falls short of"
            within = row.auc_low and row.auc_high and row.auc_low < claim / 100 < row.auc_high
            notes.append(
                f"{row.method} {verdict} the paper's {claim:.2f} by {abs(gap):.2f}"
                + ("; that figure lies inside its interval." if within else ".")
            )
    return notes


def cells(rows: Sequence[Row]) -> list[list[str]]:
    """The header and the rows as people read them, without empty columns."""

    def percent(value: float | None) -> str:
        return "" if value is None else f"{100 * value:.2f}"

    def spread(row: Row) -> str:
        return "" if row.auc_std is None else f" ± {percent(row.auc_std)}"

    def between(row: Row) -> str:
        return "-".join(f"{100 * x:.1f}" for x in (row.auc_low, row.auc_high) if x is not None)

    def difference(row: Row) -> str:
        if row.difference is None:
            return ""
        ends = [
            f"{100 * x:+.2f}" for x in (row.difference_low, row.difference_high) if x is not None
        ]
        return f"{100 * row.difference:+.2f}" + f" ({' to '.join(ends)})" * bool(ends)

    easy = _has_normal_videos(rows)
    columns: dict[str, Callable[[Row], str]] = {
        "Method": lambda row: " ".join(row.method.split()),
        "Protocol": lambda row: row.protocol,
        "Source": lambda row: row.source,
        "AUC": lambda row: percent(row.auc_mean) + spread(row),
        "95% interval": between,
        "Difference": difference,
        "Odd": lambda row: percent(row.auc_odd),
        "Even": lambda row: percent(row.auc_even),
        "In anomalous videos": lambda row: percent(row.auc_anomalous_videos) * easy,
        "Video oracle": lambda row: percent(row.auc_video_oracle) * easy,
        "Seeds": lambda row: str(row.seeds or ""),
        "Training": lambda row: f"{row.train_seconds:.0f} s, {row.device}" if row.device else "",
    }
    shown = {title: cell for title, cell in columns.items() if any(map(cell, rows))}
    return [list(shown), *([cell(row) for cell in shown.values()] for row in rows)]


def write_tables(folder: Path, rows: Sequence[Row], notes: Sequence[str]) -> None:
    names = [field.name for field in fields(Row) if field.compare]
    write_csv(folder / "table.csv", names, ([getattr(row, n) for n in names] for row in rows))
    header, *body = cells(rows)
    (folder / "table.md").write_text(_markdown(header, body, notes), encoding="utf-8")
    (folder / "table.tex").write_text(_latex(header, body, notes), encoding="utf-8")


def _has_normal_videos(rows: Sequence[Row]) -> bool:
    """With normal test videos, a model can score well without locating any anomaly in time."""
    return any((row.auc_video_oracle or 0) > 0.5 for row in rows)


def _markdown(header: list[str], body: list[list[str]], notes: Sequence[str]) -> str:
    def plain(text: str) -> str:
        return re.sub(r"[\\`*\[\]<>|&$~]|\b_|_\b", r"\\\g<0>", " ".join(text.split()))

    lines = [f"| {' | '.join(map(plain, line))} |" for line in (header, *body)]
    lines.insert(1, "|---" * _TEXT_COLUMNS + "|--:" * (len(header) - _TEXT_COLUMNS) + "|")
    return "\n".join([*lines, "", *(f"- {plain(note)}" for note in notes), ""])


def _latex(header: list[str], body: list[list[str]], notes: Sequence[str]) -> str:
    def plain(text: str) -> str:
        return " ".join(text.split()).translate(str.maketrans(_LATEX))

    first, *rest = (" & ".join(map(plain, line)) + r" \\" for line in (header, *body))
    columns = "l" * _TEXT_COLUMNS + "r" * (len(header) - _TEXT_COLUMNS)
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}.",
        r"\begin{table*}",
        rf"\caption{{{plain(' '.join(notes))}}}",
        r"\medskip",
        r"\resizebox{\linewidth}{!}{%",
        rf"\begin{{tabular}}{{{columns}}}",
        *(r"\toprule", first, r"\midrule", *rest, r"\bottomrule"),
        r"\end{tabular}}",
        r"\end{table*}",
    ]
    return "\n".join([*lines, ""])
