"""The contract that every backend passes, against the plain loop in float64."""

import copy
import random
from pathlib import Path

import numpy as np
import pytest
import torch

from letterpress.model.backends import startup
from letterpress.model.backends.base import Row, Trace
from letterpress.model.backends.cpu import backend as kernel
from letterpress.model.backends.cpu import memory
from letterpress.model.errors import LetterpressError
from letterpress.model.sampling.sampler import Sampler, Sampling
from letterpress.model.storage.folder import read_model
from letterpress.service.settings import Settings
from tests.harness import SHAKESPEARE, STORY, random_model
from tests.oracle import Oracle

BACKENDS = [("kernel", "cpu"), ("torch", "cpu"), pytest.param(("torch", "cuda"), marks=pytest.mark.gpu)]
SHAPES = {
    "3 heads of 6": {},
    "one block, one head": {"blocks": 1, "heads": 1, "width": 33, "window": 33, "activation": "relu"},
    "no biases": dict.fromkeys(("qkv_bias", "linear_bias", "norm_bias", "head_bias"), False),
    "untied, tanh": {"tied": False, "activation": "gelu_tanh", "width": 80, "heads": 2, "window": 16},
    "no attention output": {"attention_output": False},
    "narrow heads, odd MLP": {"width": 20, "head_size": 5, "mlp_width": 37},
    "window of 1": {"window": 1},
}


def start(folder, backend=("kernel", "cpu"), threads=2):
    return startup.start_backend(read_model(folder), *backend, 32, threads, Settings().cache_dir)


def row(tokens, steps=0, slot=0, cached=0, first=None, stride=1, seed=0, trace=None):
    first = len(tokens) - 1 if first is None else first
    return Row(slot, tokens, cached, first, True, stride, steps, Sampler(Sampling(0.9), seed, steps), trace)


def text(length, seed=0):
    return random.Random(seed).choices(range(23), k=length)


def assert_close(scores, expected):
    np.testing.assert_allclose(scores[:, : np.shape(expected)[1]], expected, rtol=0, atol=1e-4)


@pytest.fixture
def eager_teams(monkeypatch):
    """Even the smallest call is shared among the threads."""
    monkeypatch.setattr(kernel, "LEAST_PER_MEMBER", 1)
    monkeypatch.setattr(kernel, "LEAST_FOR_TEAM", 0)
    monkeypatch.setattr(kernel, "LONGEST_REST", 0)


@pytest.fixture(params=[*SHAPES, "story", "shakespeare"])
def folder(request, tmp_path):
    shipped = {"story": STORY, "shakespeare": SHAKESPEARE}
    return shipped.get(request.param) or random_model(tmp_path / "model", **SHAPES[request.param])


@pytest.mark.parametrize("backend", BACKENDS, ids=str)
@pytest.mark.usefixtures("eager_teams")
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
        running.copy(1, 2, 5)
        results = running.advance([row(tokens, slot=1, cached=7, first=7), row(tokens, slot=2, cached=5, first=7)])
        for result in results:
            assert_close(result.logits, oracle.run(tokens)[0][7:])

    def test_the_trace_is_the_definitions(self, odd_folder, backend):
        tokens, trace = text(13), Trace(np.zeros((2, 3, 13, 13), np.float32), np.zeros((3, 13), np.float32))
        start(odd_folder, backend).advance([row(text(9, 1), 3), row(tokens, slot=1, first=0, trace=trace)])
        _, attention, lengths = Oracle(odd_folder).run(tokens)
        np.testing.assert_allclose(trace.attention, attention, atol=1e-5)
        np.testing.assert_allclose(trace.lengths, lengths, rtol=1e-5)

    @pytest.mark.parametrize("bad", [row([23]), row([-1]), row([1], slot=32), row([1], 1, cached=1), row([], 1)])
    def test_a_bad_row_never_reaches_compiled_code(self, odd_folder, backend, bad):
        with pytest.raises(ValueError, match="out of range"):
            start(odd_folder, backend).advance([bad])


@pytest.mark.usefixtures("eager_teams")
def test_the_kernel_gives_the_same_bits_in_any_batch_on_any_threads(folder):
    alone, chooser = start(folder, threads=1), random.Random(0)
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
        backend = start(folder, threads=threads)
        for size in (1, 2, 7, 20):
            batch = copy.deepcopy(chooser.sample(rows, size))
            for each, result in zip(batch, backend.advance(batch), strict=True):
                assert result.tokens == expected[each.slot].tokens
                assert result.logits.tobytes() == expected[each.slot].logits.tobytes()
        backend.close()


def test_the_kernels_cached_steps_equal_its_whole_pass_to_the_bit(folder):
    backend = start(folder)
    (steps,) = backend.advance([row([3], backend.shape.window)])
    (whole,) = backend.advance([row([3, *steps.tokens[:-1]], first=0)])
    assert steps.logits.tobytes() == whole.logits.tobytes()


def test_the_kernel_without_its_first_block_tables(odd_folder, monkeypatch):
    monkeypatch.setattr(memory, "LARGEST_TABLES", 0)
    assert_close(start(odd_folder).advance([row(text(19), first=0)])[0].logits, Oracle(odd_folder).run(text(19))[0])


def test_a_window_longer_than_one_pass(tmp_path):
    folder, tokens = random_model(tmp_path / "long", window=600), text(600)
    assert_close(start(folder).advance([row(tokens, first=250)])[0].logits, Oracle(folder).run(tokens)[0][250:])


def test_start_up_refuses_wrong_numbers(odd_folder, monkeypatch):
    monkeypatch.setitem(memory.ACTIVATIONS, "gelu", memory.RELU)
    with pytest.raises(LetterpressError, match="off by"):
        start(odd_folder)


def test_device_choice(odd_folder, monkeypatch):
    monkeypatch.setattr("letterpress.model.hardware._has_cuda_driver", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert start(odd_folder, ("auto", "auto")).name == "kernel"
    with pytest.raises(LetterpressError, match="the device is cuda, but"):
        start(odd_folder, ("auto", "cuda"))
    with pytest.raises(LetterpressError, match="CPU only"):
        startup.start_backend(read_model(odd_folder), "kernel", "cuda", 1, 1, Path())


@pytest.mark.gpu
def test_auto_takes_the_gpu(odd_folder):
    assert start(odd_folder, ("auto", "auto")).device == "cuda"
