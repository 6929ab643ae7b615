"""One suite's workloads on every contender: first the probabilities must agree, then the clock runs."""

import itertools
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.contenders.ctranslate import CTranslate2
from benchmarks.contenders.in_torch import CompiledLoop, PlainLoop, Transformers
from benchmarks.contenders.letterpress import Letterpress
from benchmarks.contenders.llama import LlamaServer
from benchmarks.workloads import DISTILGPT2, Measurement, Workload, prepare_model

Results = dict[str, Measurement]  # by contender, Letterpress first


def compare(
    workloads: list[Workload], seconds: int, scratch: Path, device: str, alone: bool
) -> Iterator[tuple[Workload, Results]]:
    for name, group in itertools.groupby(workloads, lambda workload: workload.model):
        model, served_as = prepare_model(name, scratch)
        ours = Letterpress(model, served_as, device)
        peers = [] if alone else list(_peers(name, model, scratch, device))
        tokens = model.tokenizer.encode("The sun is warm and the sk")
        expected = ours.likeliest(tokens)
        for peer in peers:
            if (theirs := peer.probabilities(tokens)) is None:
                print(
                    f"{name}: {peer.name} cannot run this model exactly; it is timed on the same shape", file=sys.stderr
                )
                continue
            error = max(abs(theirs.get(token, 0) - probability) for token, probability in expected.items())
            if error > peer.tolerance:
                raise SystemExit(f"{name}: {peer.name}'s probabilities are off by {error:.1e}, so it is not timed")
            print(f"{name}: {peer.name}'s probabilities agree within {error:.0e}", file=sys.stderr)
        for workload in group:
            rivals = [] if "stride" in workload.options else peers  # no peer has a stride
            rivals = [peer for peer in rivals if type(peer) is not PlainLoop or workload.samples == 1]
            yield workload, {each.name: each.measure(workload, seconds) for each in (ours, *rivals)}


def _peers(name: str, model, scratch: Path, device: str) -> Iterator:
    if device == "cuda":
        kinds = (Transformers, CompiledLoop, PlainLoop)
    else:
        kinds = (LlamaServer, CTranslate2, Transformers if name == DISTILGPT2 else PlainLoop)
    for kind in kinds:
        try:
            yield kind(model, scratch, device) if issubclass(kind, PlainLoop) else kind(model, scratch)
        except ModuleNotFoundError:
            print(f"{kind.name} is missing. To get it: {kind.how_to_get}", file=sys.stderr)
