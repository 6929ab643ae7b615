"""What one run keeps for the next: the peers' copies of each model, and the rates of their settings in short trials."""

import functools
import hashlib
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
import psutil
from llvmlite import binding

from benchmarks.workloads import Measurement, Timer, Workload
from letterpress.model.hardware import usable_cores

KEPT = Path.home() / ".cache" / "letterpress-benchmarks"
MAX_OTHER_WORK = 0.1  # cores that other programs may keep busy during a trial that is kept
TRIAL_SECONDS, TRIAL_TURNS = 0.25, 2  # for a peer in this process


def written_once(path: Path, write: Callable[[Path], None]) -> Path:
    """The file or folder at `path`. If it is not there, `write` makes it elsewhere, so that it appears whole."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            write(Path(scratch, path.name))
            Path(scratch, path.name).rename(path)
    return path


class Trials:
    """The trials of one peer on one model. They are run again on another CPU, or for another `build` of the peer."""

    def __init__(self, folder: Path, build: str) -> None:
        machine = f"{binding.get_host_cpu_name()} {binding.get_host_cpu_features().flatten()} {usable_cores()}"
        self._file = folder / f"trials-{hashlib.sha256(f'{machine} {build}'.encode()).hexdigest()[:16]}.json"

    def fastest[Setting](
        self, workload: Workload, settings: Sequence[Setting], trial: Callable[[Setting], Measurement], turns: int = 1
    ) -> Setting:
        """The setting that does best in short trials, taken in turn. Only that one is then timed in full."""
        kept = json.loads(self._file.read_text()) if self._file.exists() else {}
        rates = kept.setdefault(str(workload._replace(name="")), {})
        if untried := [setting for setting in settings if str(setting) not in rates]:
            began, other_work = time.perf_counter(), _seconds_of_other_programs()
            rates.update(zip(map(str, untried), _rates(untried, trial, turns), strict=True))
            if _seconds_of_other_programs() - other_work < MAX_OTHER_WORK * (time.perf_counter() - began):
                self._file.write_text(json.dumps(kept, indent=1))
            else:
                print(f"{workload.name}: other programs ran during a trial, so it is not kept", file=sys.stderr)
        return max(settings, key=lambda setting: rates[str(setting)])

    def fastest_use_of_cores[Setting](
        self, workload: Workload, settings: Sequence[Setting], trial: Callable[[Setting], Measurement], turns: int = 1
    ) -> Setting:
        """Whether one stream gains from more threads changes with where virtual cores lie, so that is never kept."""
        if workload.samples > 1:
            return self.fastest(workload, settings, trial, turns)
        return settings[_rates(settings, trial, turns).argmax()]

    def fastest_in_process(
        self, workload: Workload, precisions: Iterable[str], set_up: Callable[[str, int, int], Timer]
    ) -> Timer:
        """`set_up` takes a precision, a count of workers that each get a part of the batch, and each one's threads."""
        timer, cores = functools.cache(set_up), usable_cores()
        apart, together = (min(cores, workload.samples), 1), (1, cores)

        def trial(setting: tuple[str, int, int]) -> Measurement:
            return timer(*setting)(TRIAL_SECONDS)

        precision, *_ = self.fastest(workload, [(each, *apart) for each in precisions], trial, TRIAL_TURNS)
        layouts = [(precision, *apart), (precision, *together)]
        precision, workers, threads = self.fastest_use_of_cores(workload, layouts, trial, TRIAL_TURNS)
        run = timer(precision, workers, threads)
        return lambda seconds: run(seconds)._replace(setting=f"{precision}, {workers} x {threads} threads")


def _rates[Setting](settings: Sequence[Setting], trial: Callable[[Setting], Measurement], turns: int) -> np.ndarray:
    return np.mean([[trial(setting).rate for setting in settings] for _ in range(turns)], axis=0)


def _seconds_of_other_programs() -> float:
    """The machine's CPU time so far, less that of this process and of its children that have ended."""
    machine = psutil.cpu_times()
    return machine.user + machine.nice + machine.system - sum(os.times()[:4])
