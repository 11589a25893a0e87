"""What the commands print."""

from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.table import Table

if TYPE_CHECKING:
    from htsnet_jax.commands.table import Tabulation
    from htsnet_jax.results.outcome import Outcome


_NAMED = 20


def summarise(outcome: "Outcome") -> None:
    from htsnet_jax.results.metrics import MEANINGS

    events = "" if outcome.events is None else f", events: {len(outcome.events)}"
    reused = f" ({outcome.reused} scored earlier)" if outcome.reused else ""
    print(f"Videos: {outcome.overview.videos}{reused}, frames: {outcome.frames}{events}")
    for name, meaning in MEANINGS.items():
        if outcome.metrics and outcome.metrics[name] is not None:
            print(f"  {name:<22}{outcome.metrics[name]:.4f}  {meaning}")
    if faults := outcome.describe_faults():
        print(f"{faults}. faults.csv says where.")
    if outcome.demonstration:
        print("These scores are a demonstration: they come from the built-in generated scene.")
    if foreign := [*outcome.overview.foreign]:
        print(f"These seem to be from another or a turned camera: {', '.join(foreign[-_NAMED:])}")
    if outcome.failures:
        print(f"Not scored: {', '.join(outcome.failures)}")
    if outcome.unwritten:
        print(f"Not written: {', '.join(outcome.unwritten)}")
    print(f"Results are in {outcome.out}")


def show_info(topics: dict[str, str]) -> None:
    for topic, text in topics.items():
        print(f"{topic + ':':<13} {text}")


def show_table(result: "Tabulation", jobs: bool) -> None:
    from htsnet_jax.auc_table.formats import cells

    if jobs:
        for number, (name, done) in enumerate(result.jobs.items(), start=1):
            print(f"{number:>3}  {'done' if done else 'to do':<5}  {name}")
    elif not result.rows:
        count, total = sum(result.jobs.values()), len(result.jobs)
        print(f"Jobs done: {count} of {total}. --collect writes the table.")
    else:
        lines = cells(result.rows)
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        for line in lines:
            print("  ".join(map(str.ljust, line, widths)).rstrip())
        print("", *result.notes, f"The table and its charts are in {result.out}", sep="\n")


def show_bench(result: dict[str, Any]) -> None:
    table = Table(
        "What", "Type", "Batch", "Devices", "Median", "Range", "First call", "Of matmul", box=None
    )
    for row in result["rows"]:
        scale, unit = (1e9, "GFLOP/s") if row["unit"] == "FLOP/s" else (1, row["unit"])
        median, low, high = (f"{row[name] / scale:,.0f}" for name in ("median", "low", "high"))
        sizes = str(row.get("batch", "")), str(row["devices"])
        costs = f"{row['first_call_s']:.1f} s", f"{row['share_of_matmul']:.0%}"
        table.add_row(
            row["what"], row["precision"], *sizes, f"{median} {unit}", f"{low}-{high}", *costs
        )
    Console(width=110).print(table)
    peaks = result["peak_memory_mb"].items()
    print("Peak memory: " + ", ".join(f"{name} {mb:,.0f} MiB" for name, mb in peaks if mb))
    print(f"{result['device']} ({result['processor']}, {result['cores']} cores); ", end="")
    print(", ".join(f"{name} {version}" for name, version in result["versions"].items()))
