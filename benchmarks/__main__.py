"""python -m benchmarks [SUITE...]"""

import argparse
import shutil
import tempfile
from pathlib import Path

from benchmarks import latency, letter_loss, load_tests, report, training
from benchmarks.comparison import compare
from benchmarks.workloads import GPU_SUITE, SUITES
from letterpress.model.errors import LetterpressError
from letterpress.model.hardware import prepare

FIGURES = {
    "latency": latency.figures,
    "overload": load_tests.overload,
    "training": training.figures,
    "soak": load_tests.soak,
    "letters": letter_loss.bits_per_letter,
}
ON_REQUEST = ("soak", "letters", "gpu")


def main() -> None:
    everything = [suite for suite in (*SUITES, *FIGURES) if suite not in ON_REQUEST]
    parser = argparse.ArgumentParser(description="Time Letterpress beside its peers.")
    parser.add_argument("suites", nargs="*", help=f"by default {', '.join(everything)}; also {', '.join(ON_REQUEST)}")
    parser.add_argument("--seconds", type=int, default=3, help="for each measurement")
    parser.add_argument("--alone", action="store_true", help="leave out the peers")
    parser.add_argument("--chart", type=Path, help="draw the main suite into this PNG")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - {*everything, *ON_REQUEST}:
        parser.error(f"there is no suite {unknown.pop()}")
    if not shutil.which("wrk"):
        raise SystemExit("wrk is missing. To get it: apt-get install wrk, or brew install wrk")

    with tempfile.TemporaryDirectory() as folder:
        for suite in arguments.suites or everything:
            print(f"\n### {suite}\n", flush=True)
            device = "cuda" if suite == "gpu" else "cpu"
            prepare(device, None)
            if suite in FIGURES:
                print("| Figure | Measured |\n| --- | --- |")
                for name, figure in FIGURES[suite](arguments.seconds):
                    print(f"| {name} | {figure} |", flush=True)
                continue
            rows = list(compare(SUITES.get(suite, GPU_SUITE), arguments.seconds, Path(folder), device, arguments.alone))
            print(report.table(rows), flush=True)
            if suite == "main" and arguments.chart:
                report.chart(rows, arguments.chart)


try:
    main()
except LetterpressError as error:
    raise SystemExit(f"error: {error}") from None
