"""Results as a Markdown table and as a chart."""

from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.comparison import Results
from benchmarks.workloads import Measurement, Workload


def table(rows: list[tuple[Workload, Results]]) -> str:
    """Each cell is a rate; a peer's has our ratio to it. Servers also get p50 / p99 in ms, and resident MB."""
    names = list(dict.fromkeys(name for _, results in rows for name in results))
    lines = [["Workload", *names], ["---"] * (len(names) + 1)]
    for workload, results in rows:
        ours = results["Letterpress"]
        lines.append([workload.name, *(_cell(results[name], ours) if name in results else "" for name in names)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(measured: Measurement, ours: Measurement) -> str:
    rate = (
        f"**{measured.rate:,.0f}**"
        if measured is ours
        else f"{measured.rate:,.0f} (**{ours.rate / measured.rate:.1f}x**)"
    )
    if measured.memory is None:
        return rate
    p50, p99 = (f"{seconds * 1000:,.{int(seconds < 0.01)}f}" for seconds in (measured.p50, measured.p99))
    return f"{rate}; {p50} / {p99} ms; {measured.memory:.0f} MB"


def chart(rows: list[tuple[Workload, Results]], path: Path) -> None:
    rows = [(workload, results) for workload, results in rows if len(results) > 1]
    figure = Figure(figsize=(9, 1.7 * -(-len(rows) // 2)), layout="constrained")
    for index, (workload, results) in enumerate(rows):
        axes = figure.add_subplot(-(-len(rows) // 2), 2, index + 1)
        rates = [measured.rate for measured in results.values()]
        bars = axes.barh(list(results), rates, color=["#b3401f"] + ["#9a948a"] * (len(rates) - 1))
        axes.bar_label(bars, [f"{rate:,.0f}" for rate in rates], padding=3)
        axes.set_title(f"{workload.name} ({'letters' if workload.new else 'requests'}/s)", loc="left", fontsize=10)
        axes.set(xticks=[], xlim=(0, max(rates) * 1.2), ylim=(3.5, -0.5))
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=110)
