"""One suite's workloads on every contender: first the probabilities must agree, then the clock runs."""

import contextlib
import itertools
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.contenders import PeerUnfit
from benchmarks.contenders.checkout import CheckoutAPI, environment_for
from benchmarks.contenders.ctranslate import CTranslate2
from benchmarks.contenders.in_torch import CompiledLoop, CompiledTransformers, PlainLoop, Transformers
from benchmarks.contenders.letterpress import OverHTTP, PythonAPI
from benchmarks.contenders.llama import LlamaServer, LlamaServerQ8
from benchmarks.contenders.onnx import OnnxRuntime
from benchmarks.load import settle
from benchmarks.report import Comparison, progress
from benchmarks.workloads import Measurement, Suite, Workload, prepare_model
from letterpress.model.hardware import usable_cores
from letterpress.model.storage.model import Model

SECONDS_A_ROUND = 1
IN_TORCH = (PlainLoop, CompiledLoop, Transformers, CompiledTransformers)
PEERS = {kind.name: kind for kind in (LlamaServer, LlamaServerQ8, CTranslate2, OnnxRuntime, *IN_TORCH)}


class Others(NamedTuple):
    """Other forms of Letterpress that are timed in the same turns."""

    checkout: Path | None = None  # in each way that this one is
    setting: str | None = None  # NAME=VALUE, for one more server in float32

    @property
    def label(self) -> str:
        return "the other checkout" if self.checkout else str(self.setting)


def compare(suite: Suite, rounds: int, kept: Path, others: Others) -> Iterator[Comparison]:
    """`kept` is the folder for what one run keeps for the next."""
    for name, workloads in itertools.groupby(suite.workloads, lambda workload: workload.model):
        model, served_as = prepare_model(name, kept)
        with contextlib.ExitStack() as cleanup:
            ours = _start(_our_contenders(suite, model, served_as), cleanup)
            beside = _start(_other_contenders(others, suite, model, served_as), cleanup)
            peers = installed_peers(suite, model, kept)
            _check_agreement(name, ours[0], peers, model.tokenizer.encode("The sun is warm and the sk"))
            labels = {each: each.name for each in ours + peers} | {
                each: f"{each.name}, {others.label}" for each in beside
            }
            for workload in workloads:
                rivals = peers if workload.has_peers else []
                results = _measure({each: labels[each] for each in ours + beside + rivals}, workload, rounds)
                by_name = [
                    {each.name: results[each] for each in group if each in results} for group in (ours, peers, beside)
                ]
                yield Comparison(workload, *by_name)


def try_peers(suite: Suite, kept: Path) -> None:
    """Convert each model and try the peers' settings, so that a later run need only time them."""
    for name, workloads in itertools.groupby(suite.workloads, lambda workload: workload.model):
        peers = installed_peers(suite, prepare_model(name, kept)[0], kept)
        for workload, peer in itertools.product(workloads, peers):
            if workload.has_peers:
                with contextlib.ExitStack() as cleanup:
                    peer.timer(workload, cleanup)
                print(f"{workload.name}: {peer.name} is tried", file=sys.stderr)


def installed_peers(suite: Suite, model: Model, kept: Path) -> list:
    peers = []
    for kind in (PEERS[name] for name in suite.peers):
        try:
            peers.append(kind(model, kept / model.fingerprint, suite.device))
        except ModuleNotFoundError:
            print(f"{kind.name} is missing. To get it: {kind.how_to_get}", file=sys.stderr)
        except PeerUnfit as reason:
            print(f"{kind.name} is left out: {reason}", file=sys.stderr)
    return peers


def _precisions(suite: Suite) -> tuple[str, ...]:
    return ("float32", "int8") if suite.device == "cpu" else ("float32",)


def _our_contenders(suite: Suite, model: Model, name: str) -> Iterator[Callable]:
    for kind in (OverHTTP, PythonAPI) if suite.python_api else (OverHTTP,):
        for precision in _precisions(suite):
            yield partial(kind, model, name, suite.device, precision, settings=suite.settings)


def _other_contenders(others: Others, suite: Suite, model: Model, name: str) -> Iterator[Callable]:
    if others.setting:
        setting, _, value = others.setting.partition("=")
        yield partial(
            OverHTTP, model, name, suite.device, "float32", environment={f"LETTERPRESS_{setting.upper()}": value}
        )
    if others.checkout:
        for precision in _precisions(suite):
            yield partial(OverHTTP, model, name, suite.device, precision, environment=environment_for(others.checkout))
            if suite.python_api:
                yield partial(CheckoutAPI, others.checkout, name, suite.device, precision)


def _start(starters: Iterator[Callable], cleanup: contextlib.ExitStack) -> list:
    """A start keeps about one core busy, so several share the wait."""
    with ThreadPoolExecutor(usable_cores()) as pool:
        return list(pool.map(lambda start: start(cleanup), starters))


def _check_agreement(name: str, ours: OverHTTP, peers: list, tokens: list[int]) -> None:
    """In float32, which shows that each peer has the same model. Its faster precisions are held to nothing."""
    expected = ours.likeliest(tokens)
    for peer in peers:
        if (theirs := peer.probabilities(tokens)) is None:
            print(f"{name}: {peer.name} cannot run this model exactly; it is timed on the same shape", file=sys.stderr)
            continue
        error = max(abs(theirs.get(token, 0) - probability) for token, probability in expected.items())
        if error > peer.tolerance:
            raise SystemExit(f"{name}: {peer.name}'s probabilities are off by {error:.1e}, so it is not timed")
        print(f"{name}: {peer.name}'s probabilities agree within {error:.0e}", file=sys.stderr)


def _measure(labels: dict, workload: Workload, rounds: int) -> dict[object, Measurement]:
    """The contenders, which are the keys of `labels`, take turns. So a drift of the machine falls on all alike."""
    with contextlib.ExitStack() as cleanup:
        timers = {each: timer for each in labels if (timer := each.timer(workload, cleanup))}
        runs: dict[object, list[Measurement]] = {each: [] for each in timers}
        for _, each in itertools.product(range(rounds), timers):
            settle()
            runs[each].append(timers[each](SECONDS_A_ROUND))
    results = {each: _average(measurements, workload) for each, measurements in runs.items()}
    for each, measured in results.items():
        print(progress(workload, labels[each], measured), file=sys.stderr, flush=True)
    return results


def _average(runs: list[Measurement], workload: Workload) -> Measurement:
    rate, p50, p99 = np.mean([(run.rate, run.p50, run.p99) for run in runs], axis=0)
    tokens_counted = workload.prompt / workload.new if workload.counts_prompt else 1  # for each that is written
    return runs[-1]._replace(rate=rate * tokens_counted, p50=p50, p99=p99)
