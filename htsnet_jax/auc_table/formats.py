"""Writes the AUC table as CSV, Markdown and LaTeX, and draws its charts."""

import re
from collections.abc import Callable, Sequence
from dataclasses import fields
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from htsnet_jax.auc_table.measured import Published
from htsnet_jax.auc_table.rows import FALSE_POSITIVE_RATES, MEASURED, PUBLISHED, SCORE_FILE, Row
from htsnet_jax.csv_files import write_csv
from htsnet_jax.datasets.splits import ONE_CLASS
from htsnet_jax.messages import counted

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
_STYLES = {
    MEASURED: {"color": "#2b6cb0", "label": "measured, with its 95% interval"},
    SCORE_FILE: {"color": "#d69e2e", "label": "from a score file"},
    PUBLISHED: {"color": "#c4c9d0", "label": "published, unchecked"},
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
        low, high, text = row.difference_low, row.difference_high, f"{100 * row.difference:+.2f}"
        return (
            text
            if low is None or high is None
            else f"{text} ({100 * low:+.2f} to {100 * high:+.2f})"
        )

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
        "In anomalous videos": lambda row: percent(row.auc_anomalous_videos) if easy else "",
        "Video oracle": lambda row: percent(row.auc_video_oracle) if easy else "",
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


def write_charts(folder: Path, rows: Sequence[Row]) -> None:
    # A name with two dollar signs is not a formula.
    with matplotlib.rc_context({"text.parse_math": False, "font.size": 9}):
        for name, figure in (("auc", _bars(rows)), ("roc", _curves(rows))):
            if any(row.auc_even for row in rows):
                figure.supxlabel("Our settings were chosen on the odd clips.", fontsize=8)
            for suffix in ("png", "pdf"):
                figure.savefig(folder / f"{name}.{suffix}", dpi=130)


def _figures(row: Row) -> str:
    even = "" if row.auc_even is None else f" (even clips {100 * row.auc_even:.2f})"
    return f"{100 * row.auc_mean:.2f}{even}"


def _name(row: Row) -> str:
    seeds = counted(row.seeds or 0, "seed")
    return f"{row.method} ({row.protocol}, {seeds})" if row.source == MEASURED else row.method


def _bars(rows: Sequence[Row]) -> Figure:
    rows = sorted(rows, key=lambda row: row.auc_mean)
    figure = Figure((10, 1.4 + 0.24 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for source, style in _STYLES.items():
        if own := {y: 100 * row.auc_mean for y, row in enumerate(rows) if row.source == source}:
            axes.barh(list(own), list(own.values()), color=style["color"], label=style["label"])
    for y, row in enumerate(rows):
        if row.auc_low is not None and row.auc_high is not None:
            axes.hlines(y, 100 * row.auc_low, 100 * row.auc_high, color="black")
        axes.text(101, y, _figures(row), va="center")
    axes.set_yticks(range(len(rows)), [_name(row) for row in rows])
    axes.set(xlim=(0, 100), ylim=(-0.7, len(rows) - 0.3), xlabel="Frame-level AUC, %")
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure


def _curves(rows: Sequence[Row]) -> Figure:
    figure = Figure((6.5, 6.5), layout="constrained")
    axes = figure.subplots()
    curves = [(row, row.roc) for row in rows if row.roc is not None]
    lines = [axes.plot([0, *FALSE_POSITIVE_RATES], [0, *roc], lw=1.2)[0] for _, roc in curves]
    axes.legend(lines, [f"{_name(row)}: {_figures(row)}" for row, _ in curves], fontsize=7.5)
    axes.plot([0, 1], [0, 1], ":", color="grey", lw=0.8)
    axes.set(xlim=(0, 1), xlabel="False positive rate")
    axes.set(ylim=(0, 1.005), ylabel="True positive rate")
    return figure
