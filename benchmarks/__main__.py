"""python -m benchmarks [SUITE...]"""

import argparse
import shutil
import tempfile
from pathlib import Path

from benchmarks import latency, report, training
from benchmarks.comparison import compare
from benchmarks.workloads import GPU_SUITE, SUITES
from model.hardware import prepare


def main() -> None:
    everything = [*SUITES, "latency", "training"]
    parser = argparse.ArgumentParser(description="Time Letterpress beside its peers.")
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(everything)} (the default is all), or gpu")
    parser.add_argument("--seconds", type=int, default=3, help="for each measurement")
    parser.add_argument("--alone", action="store_true", help="leave out the peers")
    parser.add_argument("--chart", type=Path, help="draw the main suite into this PNG")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - {*everything, "gpu"}:
        parser.error(f"there is no suite {unknown.pop()}")
    if not shutil.which("wrk"):
        raise SystemExit("wrk is missing. To get it: apt-get install wrk, or brew install wrk")

    with tempfile.TemporaryDirectory() as folder:
        for suite in arguments.suites or everything:
            print(f"\n### {suite}\n", flush=True)
            device, seconds, scratch = "cuda" if suite == "gpu" else "cpu", arguments.seconds, Path(folder)
            prepare(device, None)
            if suite in ("latency", "training"):
                figures = latency.figures(seconds, scratch) if suite == "latency" else training.figures(seconds, device)
                print("| Figure | Measured |\n| --- | --- |")
                for name, figure in figures:
                    print(f"| {name} | {figure} |", flush=True)
                continue
            rows = list(compare(SUITES.get(suite, GPU_SUITE), seconds, scratch, device, arguments.alone))
            print(report.table(rows), flush=True)
            if suite == "main" and arguments.chart:
                report.chart(rows, arguments.chart)


main()
