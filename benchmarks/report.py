"""Results as Markdown tables and as a chart."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from benchmarks.workloads import Measurement, Workload

COLOURS = {"float32": "#d9a08c", "int8": "#b3401f"}  # our precisions, over HTTP


class Comparison(NamedTuple):
    workload: Workload
    ours: dict[str, Measurement]
    peers: dict[str, Measurement]
    beside: dict[str, Measurement] = {}  # those of another checkout or setting, under the same names as ours

    @property
    def best_peer(self) -> str:
        return max(self.peers, key=lambda name: self.peers[name].rate)

    def ratio(self, precision: str) -> float:
        return self.ours[precision].rate / self.peers[self.best_peer].rate


def progress(workload: Workload, contender: str, measured: Measurement) -> str:
    figures = f"{measured.rate:,.0f} a second; p50 {measured.p50 * 1e3:,.2f} ms, p99 {measured.p99 * 1e3:,.2f} ms"
    memory = f"; {measured.memory:.0f} MB" if measured.memory else ""
    return f"{workload.name}: {contender} {measured.setting}".strip() + f": {figures}{memory}"


def headline(rows: list[Comparison]) -> str:
    """Our rates over HTTP, against the fastest peer of each row."""
    precisions = [name for name in COLOURS if name in rows[0].ours]
    lines = []
    for row in rows:
        cells = [row.workload.name, *(f"{row.ours[name].rate:,.0f}" for name in precisions)]
        if row.peers:
            best = row.peers[row.best_peer]
            cells += [f"{row.best_peer.partition(',')[0]} {_precision(best)}".strip(), f"{best.rate:,.0f}"]
            cells += [f"{row.ratio(name):.1f}x" for name in precisions]
        lines.append(cells)
    against = ["Best peer", "Its rate", *(f"{name} to it" for name in precisions)]
    return table(["Workload", *precisions, *(against if any(row.peers for row in rows) else [])], lines)


def rates(rows: list[Comparison]) -> str:
    """Every contender's rate, and the precision that each peer was fastest in."""

    def cell(measured: Measurement) -> str:
        return f"{measured.rate:,.0f} {_precision(measured)}".strip()

    return _by_contender(
        "Workload", rows, lambda row: {name: cell(each) for name, each in (row.ours | row.peers).items()}
    )


def memory(rows: list[Comparison]) -> str:
    """The resident MB of our servers after each workload."""
    return _by_contender(
        "Resident MB", rows, lambda row: {name: f"{each.memory:.0f}" for name, each in row.ours.items() if each.memory}
    )


def changes(rows: list[Comparison], other: str) -> str:
    """Each of our rates over that of another checkout or setting."""
    return _by_contender(
        f"Over {other}",
        rows,
        lambda row: {name: f"{row.ours[name].rate / each.rate:.2f}" for name, each in row.beside.items()},
    )


def _by_contender(title: str, rows: list[Comparison], cells_of: Callable[[Comparison], dict[str, str]]) -> str:
    cells = {row.workload.name: cells_of(row) for row in rows}
    names = list(dict.fromkeys(name for line in cells.values() for name in line))
    lines = [[workload, *(line.get(name, "") for name in names)] for workload, line in cells.items()]
    return table([title, *names], lines) if names else ""


def _precision(measured: Measurement) -> str:
    return measured.setting.partition(" ")[0].rstrip(",")


def table(header: list[str], lines: list[list[str]]) -> str:
    filled = [[*line, *[""] * (len(header) - len(line))] for line in lines]
    return "\n".join(f"| {' | '.join(line)} |" for line in (header, ["---"] * len(header), *filled))


def chart(rows: list[Comparison], path: Path) -> None:
    rows = [row for row in rows if row.peers]
    figure = Figure(figsize=(8, 1 + 0.42 * len(rows)), layout="constrained")
    axes, places = figure.add_subplot(), np.arange(len(rows))
    for offset, (precision, colour) in zip((-0.2, 0.2), COLOURS.items(), strict=True):
        bars = axes.barh(places + offset, [row.ratio(precision) for row in rows], 0.4, color=colour, label=precision)
        axes.bar_label(bars, fmt="%.1fx", padding=3, fontsize=9, backgroundcolor="white", zorder=0.5)
    axes.axvline(1, color="#333333", linewidth=1, label="the best peer", zorder=0)
    axes.set_yticks(places, [row.workload.name for row in rows])
    axes.set(xticks=[], ylim=(len(rows) - 0.5, -0.5))
    axes.margins(x=0.1)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    figure.suptitle("Letterpress's speed, as a multiple of the best peer's")
    figure.savefig(path, dpi=110)
