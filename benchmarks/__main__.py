"""python -m benchmarks [SUITE...]"""

import argparse
import shutil
import tempfile
from pathlib import Path

from benchmarks import (
    family,
    floor,
    int8_loss,
    latency,
    letter_loss,
    load_tests,
    own_code,
    pressure,
    report,
    steering,
    training,
    words,
)
from benchmarks.comparison import compare
from benchmarks.workloads import PAGE_FILE, SUITES, Suite
from letterpress.model.errors import LetterpressError
from letterpress.model.hardware import prepare

FIGURES = {
    "latency": latency.figures,
    "floor": floor.figures,
    "overload": load_tests.overload,
    "own-code": own_code.figures,
    "training": training.figures,
    "soak": load_tests.soak,
    "pressure": pressure.default_model,
    "pressure-gpt2": pressure.large_model,
    "family": family.figures,
    "steering": steering.figures,
    "words": words.latencies,
    "letters": letter_loss.bits_per_letter,
}


def main() -> None:
    known = [*SUITES, "int8", *FIGURES]
    parser = argparse.ArgumentParser(description="Time Letterpress beside its peers.")
    parser.add_argument("suites", nargs="*", default=["main"], help=f"{', '.join(known)}; by default main")
    parser.add_argument("--seconds", type=int, default=3, help="for each figure; beside peers, in turns of one")
    parser.add_argument("--alone", action="store_true", help="leave out the peers")
    parser.add_argument("--beside", type=Path, metavar="CHECKOUT", help="also time another checkout of Letterpress")
    parser.add_argument("--only", default="", metavar="WORDS", help="the workloads whose names hold these words")
    parser.add_argument("--chart", type=Path, help="draw the main suite into this PNG")
    parser.add_argument("--text", type=Path, default=PAGE_FILE, help="whose loss the int8 suite measures")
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
        else:
            print(report.table(["Figure", "Measured"], list(FIGURES[name](arguments.seconds))), flush=True)


def _run_comparison(suite: Suite, arguments: argparse.Namespace, chart: Path | None) -> None:
    workloads = [workload for workload in suite.workloads if arguments.only in workload.name]
    if not workloads:
        raise SystemExit(f"no workload's name holds {arguments.only!r}")
    suite = suite._replace(workloads=workloads, peers=() if arguments.alone else suite.peers)
    with tempfile.TemporaryDirectory() as scratch:
        rows = list(compare(suite, arguments.seconds, Path(scratch), arguments.beside))
    print(report.headline(rows), report.others(rows), report.changes(rows), sep="\n\n", flush=True)
    if chart:
        report.chart(rows, chart)


try:
    main()
except LetterpressError as error:
    raise SystemExit(f"error: {error}") from None
