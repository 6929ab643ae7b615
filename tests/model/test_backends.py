"""The contract that every backend passes, against the plain loop in float64."""

import copy
import os
import random
import subprocess
import sys

import numpy as np
import pytest

from letterpress.model.backends.base import Row, Trace
from letterpress.model.backends.cpu import backend as kernel
from letterpress.model.backends.cpu import packing
from letterpress.model.backends.startup import Launcher
from letterpress.model.sampling.sampler import Sampler, Sampling
from letterpress.model.storage.folder import read_model, write_model
from letterpress.model.storage.model import Model
from letterpress.service.settings import Settings
from tests.harness import ROOT, SHAKESPEARE, STORY, random_model
from tests.model.bits import in_bfloat16, in_float16
from tests.model.variants import LLAMA, SHAPES
from tests.oracle import Oracle

BACKENDS = [("kernel", "cpu"), ("torch", "cpu"), pytest.param(("torch", "cuda"), marks=pytest.mark.gpu)]
PRECISIONS = ["float32", "int8"]
OVERFLOWING = 19  # a token that the start-up check does not read


def start(folder, backend=("kernel", "cpu"), threads=2, precision="float32"):
    with Launcher(*backend, precision, threads, Settings().cache_dir) as launcher:
        return launcher.start(read_model(folder), slots=32)


def overflowing_model(folder):
    """Its weights are finite, but one token's vector is too large to sum."""
    model = read_model(random_model(folder, tied=False))
    tensors = dict(model.tensors)
    tensors["token_table.weight"][OVERFLOWING] = [-3e38] + [3e38] * 17
    write_model(Model(model.architecture, model.tokenizer, tensors), folder, replace=True)
    return folder


def row(tokens, steps=0, slot=0, cached=0, first=None, stride=1, seed=0, trace=None):
    first = len(tokens) - 1 if first is None else first
    return Row(slot, tokens, cached, first, True, stride, steps, Sampler(Sampling(0.9), seed, steps), trace)


def text(length, seed=0):
    return random.Random(seed).choices(range(23), k=length)


def assert_close(scores, expected):
    np.testing.assert_allclose(scores[:, : np.shape(expected)[1]], expected, rtol=0, atol=1e-4)


@pytest.fixture
def eager_groups(monkeypatch):
    """Even the smallest call is shared among the threads."""
    monkeypatch.setattr(kernel, "MIN_COST_PER_THREAD", 1)
    monkeypatch.setattr(kernel, "MIN_COST_FOR_GROUP", 0)
    monkeypatch.setattr(kernel, "MAX_BACKOFF", 0)


@pytest.fixture(params=[*SHAPES, "story", "shakespeare"])
def folder(request, tmp_path):
    shipped = {"story": STORY, "shakespeare": SHAKESPEARE}
    return shipped.get(request.param) or random_model(tmp_path / "model", **SHAPES[request.param])


@pytest.mark.parametrize("backend", BACKENDS, ids=str)
@pytest.mark.usefixtures("eager_groups")
class TestContract:
    def test_scores_and_text_around_the_window(self, folder, backend):
        oracle, running = Oracle(folder), start(folder, backend)
        window = oracle.window
        prompts = [text(length) for length in (1, window - 1, window, window + 1, 3 * window) if length]
        results = running.advance([row(prompt, 4, slot, seed=slot) for slot, prompt in enumerate(prompts)])
        for seed, (prompt, result) in enumerate(zip(prompts, results, strict=True)):
            assert result.tokens == oracle.write(prompt, 4, seed, temperature=0.9)
            assert_close(result.logits, [oracle.scores(prompt + result.tokens[:step]) for step in range(4)])

    @pytest.mark.parametrize("stride", [1, 4, 9])
    def test_writing_and_scoring_three_windows(self, odd_folder, backend, stride):
        oracle, running = Oracle(odd_folder), start(odd_folder, backend)
        (written,) = running.advance([row([5], 57, stride=stride)])
        assert written.tokens == oracle.write([5], 57, 0, stride, temperature=0.9)
        tokens = [5, *written.tokens[:-1]]
        (scored,) = running.advance([row(tokens, first=0, stride=stride)])
        assert_close(scored.logits, [oracle.scores(tokens[:end], stride) for end in range(1, 58)])

    def test_pieces_copies_and_reused_slots(self, odd_folder, backend):
        oracle, running, tokens = Oracle(odd_folder), start(odd_folder, backend), text(18)
        running.advance([row(text(19, seed=slot), slot=slot) for slot in (1, 2)])
        running.advance([row(tokens[:7], slot=1, first=7)])
        running.copy(1, 2, 3)
        running.copy(1, 2, 5, held=3)
        results = running.advance([row(tokens, slot=1, cached=7, first=7), row(tokens, slot=2, cached=5, first=7)])
        for result in results:
            assert_close(result.logits, oracle.run(tokens)[0][7:])

    @pytest.mark.parametrize("variant", [{}, {"norm_place": "after", "kv_heads": 1, "positions": "rotary"}], ids=str)
    def test_the_trace_is_the_definitions(self, tmp_path, variant, backend):
        folder = random_model(tmp_path / "model", **variant)
        tokens, trace = text(13), Trace(np.zeros((2, 3, 13, 13), np.float32), np.zeros((3, 13), np.float32))
        start(folder, backend).advance([row(text(9, 1), 3), row(tokens, slot=1, first=0, trace=trace)])
        _, attention, lengths = Oracle(folder).run(tokens)
        np.testing.assert_allclose(trace.attention, attention, atol=1e-5)
        np.testing.assert_allclose(trace.lengths, lengths, rtol=1e-5)

    def test_an_overflow_spoils_neither_the_positions_before_it_nor_a_later_text(self, tmp_path, backend):
        folder = overflowing_model(tmp_path / "model")
        running, tokens = start(folder, backend), [1, 2, 3, 4, 5, 6]
        assert running.advance([row([*tokens[:3], OVERFLOWING, *tokens])])[0].overflowed
        for cached in (3, 0):
            (result,) = running.advance([row(tokens, cached=cached, first=3)])
            assert not result.overflowed
            assert_close(result.logits, Oracle(folder).run(tokens)[0][3:])

    @pytest.mark.parametrize("bad", [row([23]), row([-1]), row([1], slot=32), row([1], 1, cached=1), row([], 1)])
    def test_a_bad_row_never_reaches_compiled_code(self, odd_folder, backend, bad):
        with pytest.raises(ValueError, match="out of range"):
            start(odd_folder, backend).advance([bad])

    @pytest.mark.parametrize(
        ("attention", "lengths"), [((2, 3, 4, 4), (3, 4)), ((1, 3, 5, 5), (3, 5)), ((2, 3, 5, 5), (2, 5))]
    )
    def test_nor_does_a_trace_of_the_wrong_shape(self, odd_folder, backend, attention, lengths):
        trace = Trace(np.zeros(attention, np.float32), np.zeros(lengths, np.float32))
        with pytest.raises(ValueError, match="out of range"):
            start(odd_folder, backend).advance([row(text(5), first=0, trace=trace)])


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.usefixtures("eager_groups")
def test_the_kernel_gives_the_same_bits_in_any_batch_on_any_threads(folder, precision):
    alone, chooser = start(folder, threads=1, precision=precision), random.Random(0)
    window = alone.shape.window
    rows = [
        row(
            text(chooser.randint(1, window), slot),
            chooser.randint(1, 12),
            slot,
            stride=chooser.randint(1, window),
            seed=slot,
        )
        for slot in range(20)
    ]
    expected = {each.slot: alone.advance([copy.deepcopy(each)])[0] for each in rows}
    for threads in (1, 2, 3):
        backend = start(folder, threads=threads, precision=precision)
        for size in (1, 2, 7, 20):
            batch = copy.deepcopy(chooser.sample(rows, size))
            for each, result in zip(batch, backend.advance(batch), strict=True):
                assert result.tokens == expected[each.slot].tokens
                assert result.logits.tobytes() == expected[each.slot].logits.tobytes()


@pytest.mark.parametrize("precision", PRECISIONS)
def test_the_kernels_cached_steps_equal_its_whole_pass_to_the_bit(folder, precision):
    backend = start(folder, precision=precision)
    (steps,) = backend.advance([row([3], backend.shape.window)])
    (whole,) = backend.advance([row([3, *steps.tokens[:-1]], first=0)])
    assert steps.logits.tobytes() == whole.logits.tobytes()


def test_the_kernel_without_its_first_block_tables(odd_folder, monkeypatch):
    monkeypatch.setattr(packing, "MAX_TABLE_FLOATS", 0)
    assert_close(start(odd_folder).advance([row(text(19), first=0)])[0].logits, Oracle(odd_folder).run(text(19))[0])


@pytest.mark.parametrize("narrow", [in_bfloat16, in_float16])
@pytest.mark.parametrize("variant", [LLAMA, {"tied": False, "width": 160, "heads": 2}], ids=["llama", "gpt"])
def test_16_bit_weights_give_the_same_bits_from_less_memory(tmp_path, monkeypatch, narrow, variant):
    model = read_model(random_model(tmp_path / "model", **variant))
    tensors = dict(model.tensors)
    tensors["token_table.weight"][:, :3] = 1e-7, -3e-5, -0.0  # below float16's normal numbers
    write_model(Model(model.architecture, model.tokenizer, narrow(tensors)), tmp_path / "narrow")
    in_16_bits = start(tmp_path / "narrow")
    monkeypatch.setattr(packing, "_narrowest_kind", lambda matrix: packing.FLOAT32)
    in_32_bits = start(tmp_path / "narrow")
    first, second = (each.advance([row(text(13), 9, first=0)])[0].logits for each in (in_16_bits, in_32_bits))
    assert first.tobytes() == second.tobytes()
    assert in_16_bits.weight_bytes < 0.62 * in_32_bits.weight_bytes


def test_a_window_longer_than_one_pass(tmp_path):
    folder, tokens = random_model(tmp_path / "long", window=600), text(600)
    assert_close(start(folder).advance([row(tokens, first=250)])[0].logits, Oracle(folder).run(tokens)[0][250:])


def test_int8_stays_close_to_the_definition(folder):
    oracle = Oracle(folder)
    tokens = text(oracle.window)
    expected = oracle.run(tokens)[0]
    logits = start(folder, precision="int8").advance([row(tokens, first=0)])[0].logits[:, : expected.shape[1]]
    assert 0 < np.abs(logits - expected).mean() < 0.04 * expected.std()


def test_int8_flags_an_overflow_and_then_forgets_it(tmp_path):
    backend = start(overflowing_model(tmp_path / "model"), precision="int8")
    before, spoilt, after = (backend.advance([row(tokens)])[0] for tokens in ([1, 2], [1, OVERFLOWING, 2], [1, 2]))
    assert (spoilt.overflowed, after.overflowed) == (True, False)
    assert after.logits.tobytes() == before.logits.tobytes()


@pytest.mark.usefixtures("eager_groups")
def test_int8_keeps_a_heads_constant_columns_exact(tmp_path):
    """As in GPT-2, where a few channels of the head's inputs are huge, and their weights nearly alike."""
    model = read_model(random_model(tmp_path / "model", width=96))
    tensors = dict(model.tensors)
    tensors["final_norm.weight"][5], tensors["final_norm.bias"][5] = 15, 100
    tensors["token_table.weight"][:, 5] = 0.3 + 0.01 * tensors["token_table.weight"][:, 5]
    write_model(Model(model.architecture, model.tokenizer, tensors), tmp_path / "outliers")
    alone, group = (start(tmp_path / "outliers", threads=threads, precision="int8") for threads in (1, 2))
    logits, again = (backend.advance([row(text(19), first=0)])[0].logits for backend in (alone, group))
    assert logits.tobytes() == again.tobytes()
    errors = logits[:, :23] - Oracle(tmp_path / "outliers").run(text(19))[0]
    assert errors.std(axis=1).mean() < 0.05  # which is what changes probabilities
    assert np.abs(errors).max() < 1  # of logits near 30


@pytest.mark.slow
@pytest.mark.skipif("NUMBA_BOUNDSCHECK" in os.environ, reason="this run has them")
def test_the_kernel_stays_within_its_arrays():
    """Every other test runs the kernel as it ships. With bounds checks, a stray index raises."""
    chosen = "(TestContract and kernel or same_bits or longer_than or overflow) and not story and not shakespeare"
    command = [sys.executable, "-m", "pytest", "-qx", "-p", "no:cacheprovider", __file__, "-k", chosen]
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1"}
    run = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=600)
    assert run.returncode == 0, run.stdout[-3000:]
