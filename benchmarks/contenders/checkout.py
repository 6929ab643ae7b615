"""Another checkout of Letterpress, such as the last release, so that a change is timed beside it in one run."""

import contextlib
import os
import pickle
import subprocess
import sys
from pathlib import Path

from benchmarks.contenders.letterpress import PythonAPI
from benchmarks.workloads import Measurement, Timer, Workload
from letterpress.model.locating import open_model


def environment_for(checkout: Path) -> dict[str, str]:
    return {"PYTHONPATH": str(checkout.resolve() / "src")}


class CheckoutAPI:
    """That checkout's Python API, in a process of its own."""

    def __init__(self, checkout: Path, name: str, device: str, precision: str, cleanup: contextlib.ExitStack) -> None:
        self.name = f"Python API, {precision}"
        command, pipe = [sys.executable, "-m", __name__, name, device, precision], subprocess.PIPE
        environment = os.environ | environment_for(checkout)
        self._process = cleanup.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment))

    def timer(self, workload: Workload, cleanup: contextlib.ExitStack) -> Timer:
        def run(seconds: float) -> Measurement:
            pickle.dump((workload, seconds), self._process.stdin)
            self._process.stdin.flush()
            return pickle.load(self._process.stdout)

        run(1e-9)
        return run


def _time_what_is_asked(name: str, device: str, precision: str) -> None:
    with contextlib.ExitStack() as cleanup, contextlib.suppress(EOFError):
        api, timers = PythonAPI(open_model(name), name, device, precision, cleanup), {}
        while True:
            workload, seconds = pickle.load(sys.stdin.buffer)
            if workload.name not in timers:
                timers[workload.name] = api.timer(workload, cleanup)
            pickle.dump(timers[workload.name](seconds), sys.stdout.buffer)
            sys.stdout.flush()


if __name__ == "__main__":
    _time_what_is_asked(*sys.argv[1:])
