"""One suite's workloads on every contender: first the probabilities must agree, then the clock runs."""

import contextlib
import itertools
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.contenders.checkout import CheckoutAPI, environment_for
from benchmarks.contenders.ctranslate import CTranslate2
from benchmarks.contenders.in_torch import CompiledLoop, PlainLoop, Transformers
from benchmarks.contenders.letterpress import OverHTTP, PythonAPI
from benchmarks.contenders.llama import LlamaServer
from benchmarks.report import Comparison, progress
from benchmarks.workloads import Measurement, Suite, Workload, prepare_model
from letterpress.model.storage.model import Model

SECONDS_A_ROUND = 1
BESIDE = ", other checkout"
SETTLING = 0.25  # seconds, for a contender's threads to stop spinning
PEERS = {kind.name: kind for kind in (LlamaServer, CTranslate2, PlainLoop, Transformers, CompiledLoop)}


def compare(suite: Suite, rounds: int, scratch: Path, beside: Path | None = None) -> Iterator[Comparison]:
    """`beside` is another checkout of Letterpress, which is then timed in each way that this one is."""
    precisions = ("float32", "int8") if suite.device == "cpu" else ("float32",)
    for name, workloads in itertools.groupby(suite.workloads, lambda workload: workload.model):
        model, served_as = prepare_model(name, scratch)
        with contextlib.ExitStack() as cleanup:
            ours = [
                kind(model, served_as, suite.device, precision, cleanup)
                for kind in ((OverHTTP, PythonAPI) if suite.python_api else (OverHTTP,))
                for precision in precisions
            ]
            earlier = list(_from_checkout(beside, suite, model, served_as, precisions, cleanup)) if beside else []
            peers = list(_installed_peers(suite, model, scratch))
            _check_agreement(name, ours[0], peers, model.tokenizer.encode("The sun is warm and the sk"))
            for workload in workloads:
                rivals = [] if "stride" in workload.options else peers  # no peer has a stride
                results = _measure([*ours, *earlier, *rivals], workload, rounds)
                own = {contender.name: results.pop(contender.name) for contender in ours}
                before = {each.name.removesuffix(BESIDE): results.pop(each.name) for each in earlier}
                yield Comparison(workload, ours=own, peers=results, beside=before)


def _from_checkout(
    checkout: Path, suite: Suite, model: Model, name: str, precisions: tuple[str, ...], cleanup: contextlib.ExitStack
) -> Iterator:
    for precision in precisions:
        contenders = [OverHTTP(model, name, suite.device, precision, cleanup, environment_for(checkout))]
        if suite.python_api:
            contenders.append(CheckoutAPI(checkout, name, suite.device, precision, cleanup))
        for contender in contenders:
            contender.name += BESIDE
            yield contender


def _installed_peers(suite: Suite, model: Model, scratch: Path) -> Iterator:
    for kind in map(PEERS.get, suite.peers):
        try:
            yield kind(model, scratch, suite.device)
        except ModuleNotFoundError:
            print(f"{kind.name} is missing. To get it: {kind.how_to_get}", file=sys.stderr)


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


def _measure(contenders: list, workload: Workload, rounds: int) -> dict[str, Measurement]:
    """The contenders take turns, so that a drift of the machine's speed falls on all alike."""
    with contextlib.ExitStack() as cleanup:
        timers = {each.name: timer for each in contenders if (timer := each.timer(workload, cleanup))}
        runs: dict[str, list[Measurement]] = {name: [] for name in timers}
        for _, name in itertools.product(range(rounds), timers):
            time.sleep(SETTLING)
            runs[name].append(timers[name](SECONDS_A_ROUND))
    results = {name: _average(measurements) for name, measurements in runs.items()}
    for name, measured in results.items():
        print(progress(workload, name, measured), file=sys.stderr, flush=True)
    return results


def _average(runs: list[Measurement]) -> Measurement:
    rate, p50, p99 = np.mean([(run.rate, run.p50, run.p99) for run in runs], axis=0)
    return runs[-1]._replace(rate=rate, p50=p50, p99=p99)
