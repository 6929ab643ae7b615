"""python -m benchmarks [SUITE...]"""

import argparse
import shutil
from pathlib import Path

from benchmarks import (
    family,
    floor,
    int8_loss,
    interfaces,
    latency,
    letter_loss,
    lines,
    load_tests,
    own_code,
    peer_loss,
    pressure,
    report,
    starting,
    steering,
    training,
    words,
)
from benchmarks.comparison import PEERS, Others, compare, try_peers
from benchmarks.kept import KEPT
from benchmarks.workloads import PAGE_FILE, SUITES, Suite
from letterpress.model.errors import LetterpressError
from letterpress.model.hardware import prepare

TABLES = {  # each takes the seconds for a figure
    "interfaces": interfaces.rates,
    "own-code": own_code.rates,
    "pressure": pressure.default_model,
    "steering": steering.shares,
    "words": words.latencies,
}
FIGURES = {  # each takes the same, and yields names and figures
    "latency": latency.figures,
    "start": starting.figures,
    "floor": floor.figures,
    "overload": load_tests.overload,
    "training": training.figures,
    "soak": load_tests.soak,
    "pressure-gpt2": pressure.large_model,
    "family": family.figures,
    "new-schema": steering.first_token_delay,
    "lines": lines.latencies,
    "scoring": lines.scoring,
    "letters": letter_loss.bits_per_letter,
}


def main() -> None:
    known = [*SUITES, "int8", "peer-loss", *TABLES, *FIGURES]
    parser = argparse.ArgumentParser(description="Time Letterpress beside its peers.")
    parser.add_argument("suites", nargs="*", default=["main"], help=f"{', '.join(known)}; by default main")
    parser.add_argument("--seconds", type=int, default=3, help="for each figure; beside peers, in turns of one")
    parser.add_argument("--alone", action="store_true", help="leave out the peers")
    parser.add_argument("--peers", nargs="+", choices=PEERS, metavar="NAME", help="in place of the suite's own")
    other = parser.add_mutually_exclusive_group()
    other.add_argument("--beside", type=Path, metavar="CHECKOUT", help="also time another checkout of Letterpress")
    other.add_argument("--setting", metavar="NAME=VALUE", help="also time a server with this, such as draft=false")
    parser.add_argument("--only", nargs="+", default=[""], metavar="WORDS", help="the workloads whose names hold these")
    parser.add_argument("--no-python", action="store_true", help="leave out the Python API")
    parser.add_argument("--prepare", action="store_true", help="only convert the models and try the peers' settings")
    parser.add_argument("--kept", type=Path, default=KEPT, help="where those conversions and trials are kept")
    parser.add_argument("--chart", type=Path, help="draw the main suite into this PNG")
    parser.add_argument("--text", type=Path, default=PAGE_FILE, help="whose loss int8 and peer-loss measure")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(known):
        parser.error(f"there is no suite {unknown.pop()}")
    if not shutil.which("wrk"):
        raise SystemExit("wrk is missing. To get it: apt-get install wrk, or brew install wrk")

    for name in arguments.suites:
        print(f"\n### {name}\n", flush=True)
        prepare(SUITES[name].device if name in SUITES else "cpu", None)
        if name in SUITES:
            _run_comparison(SUITES[name], arguments, chart=arguments.chart if name == "main" else None)
        elif name == "int8":
            print(int8_loss.losses(arguments.text), flush=True)
        elif name == "peer-loss":
            print(peer_loss.losses(arguments.text, arguments.kept), flush=True)
        elif name in TABLES:
            print(TABLES[name](arguments.seconds), flush=True)
        else:
            print(report.table(["Figure", "Measured"], list(FIGURES[name](arguments.seconds))), flush=True)


def _run_comparison(suite: Suite, arguments: argparse.Namespace, chart: Path | None) -> None:
    workloads = [each for each in suite.workloads if any(words in each.name for words in arguments.only)]
    if not workloads:
        raise SystemExit(f"no workload's name holds {' or '.join(map(repr, arguments.only))}")
    peers = () if arguments.alone else arguments.peers or suite.peers
    suite = suite._replace(workloads=workloads, peers=peers, python_api=suite.python_api and not arguments.no_python)
    if arguments.prepare:
        try_peers(suite, arguments.kept)
        return
    others = Others(arguments.beside, arguments.setting)
    rows = list(compare(suite, arguments.seconds, arguments.kept, others))
    tables = report.headline(rows), report.rates(rows), report.changes(rows, others.label), report.memory(rows)
    print(*filter(None, tables), sep="\n\n", flush=True)
    if chart:
        report.chart(rows, chart)


try:
    main()
except LetterpressError as error:
    raise SystemExit(f"error: {error}") from None
