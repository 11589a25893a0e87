"""Draws the table's bar chart and ROC curves, each as PNG and PDF."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from htsnet_jax.auc_table.rows import FALSE_POSITIVE_RATES, MEASURED, PUBLISHED, SCORE_FILE, Row

_STYLES = {
    MEASURED: {"color": "#2b6cb0", "label": "measured, with its 95% interval"},
    SCORE_FILE: {"color": "#d69e2e", "label": "from a score file"},
    PUBLISHED: {"color": "#c4c9d0", "label": "published, unchecked"},
}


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
    seeds = f"{row.seeds} seed{'s' * (row.seeds != 1)}"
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
    axes.set(
        xlim=(0, 1), ylim=(0, 1.005), xlabel="False positive rate", ylabel="True positive rate"
    )
    return figure
