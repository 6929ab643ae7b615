"""The benchmark's peers, workloads and tables. Nothing is timed here."""

import contextlib

import pytest

import letterpress
from benchmarks import steering
from benchmarks.contenders.in_torch import PlainLoop, Transformers
from benchmarks.contenders.letterpress import PythonAPI
from benchmarks.report import Comparison, chart, headline
from benchmarks.workloads import SUITES, Measurement, Workload, keystrokes
from letterpress.model.storage.folder import read_model, write_model
from tests.harness import SHAKESPEARE


@pytest.mark.parametrize("peer", [PlainLoop, Transformers])
def test_a_peer_gives_the_oracles_probabilities(peer, oracle, tmp_path):
    probabilities = peer(read_model(SHAKESPEARE), tmp_path).probabilities(oracle.ids("ROMEO:\nO "))
    assert list(probabilities.values()) == pytest.approx(oracle.probabilities("ROMEO:\nO "), abs=1e-5)


def test_typing_adds_one_letter_at_a_time_and_never_repeats_a_text():
    texts = keystrokes(Workload("typing", prompt=60, typed=60))
    assert [len(text) for text in texts[:61]] == [*range(60, 120), 60]
    assert all(texts[59].startswith(text) for text in texts[:60])
    assert len(set(texts)) == len(texts)


def test_the_headline_sets_us_against_the_fastest_peer(tmp_path):
    def rate(rate, setting=""):
        return Measurement(rate, p50=0, p99=0, setting=setting)

    ours = {"float32": rate(1000), "int8": rate(5000), "Python API, int8": rate(9000)}
    rows = [Comparison(Workload("W"), ours, {"slow": rate(10, "F32"), "fast": rate(2000, "Q8_0 --flag")})]
    assert headline(rows).splitlines()[-1] == "| W | 1,000 | 5,000 | fast Q8_0 | 2,000 | 0.5x | 2.5x |"
    chart(rows, tmp_path / "chart.png")
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


def test_the_default_models_workloads_are_valid_requests():
    workloads = SUITES["main"].workloads
    with contextlib.ExitStack() as cleanup:
        contender = PythonAPI(read_model(SHAKESPEARE), "shakespeare", "cpu", "int8", cleanup)
        rates = [contender.timer(each, cleanup)(1e-9).rate for each in workloads if each.model == "shakespeare"]
    assert len(rates) == 5 and all(rates)


def test_the_steered_workloads_are_valid_requests(tmp_path):
    write_model(steering.with_json_letters(read_model(SHAKESPEARE)), tmp_path / "letters")
    with letterpress.load(tmp_path / "letters") as gpt:
        counts = [gpt.generate(max_tokens=100, seed=0, **fields).usage for fields in steering.OPTIONS.values()]
    assert min(usage.completion_tokens for usage in counts) > 90
