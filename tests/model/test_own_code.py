"""The module backend, and what is found out about an owner's code before it is served."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

from letterpress.model.backends.base import Row
from letterpress.model.backends.startup import Launcher
from letterpress.model.errors import LetterpressError
from letterpress.model.importing.loading import open_live_model
from letterpress.model.importing.python_file import open_python_file
from letterpress.model.sampling.sampler import Sampler, Sampling
from letterpress.service.settings import Settings
from tests.harness import LETTERS
from tests.model.own_designs import DESIGNS, SIZE, WINDOW, Bigram, Recurrent, Transformer, built, own_logprobs, own_text

TEXT = "a lad named ali, similar in all"


def start(model, kind="auto", device="auto", precision="float32"):
    with Launcher(kind, device, precision, 2, Settings().cache_dir) as launcher:
        return launcher.start(model, slots=4)


def backend_for(model, window=WINDOW):
    return start(open_live_model(model, LETTERS, window, try_kernel=False))


def ids(text):
    return [LETTERS.index(letter) for letter in text]


def advanced(backend, row, all_threads):
    """On a thread that is not the owner's, as in the engine. A pretend card exists only on this one."""
    run = partial(backend.advance, [row], row.slot, all_threads)
    with ThreadPoolExecutor(1) as pool:
        (result,) = pool.submit(run).result() if backend.device == "cpu" else run()
    assert result.error is None
    return result


def generated(backend, prompt, count, seed, worker=0, all_threads=True, **settings):
    sampler = Sampler(Sampling(sampler="multinomial", **settings), seed, count)
    row = Row(worker, ids(prompt), cached=0, first_scored=len(prompt) - 1, steps=count, sampler=sampler)
    return "".join(LETTERS[token] for token in advanced(backend, row, all_threads).tokens)


def scored(backend, text, worker=0, all_threads=True):
    row = Row(worker, ids(text), cached=0, first_scored=0, keep_logits=True)
    return advanced(backend, row, all_threads).logits[:, :SIZE]


@pytest.mark.parametrize("design", DESIGNS)
def test_each_position_is_scored_as_the_owners_loop_would_see_it(design):
    model, text = DESIGNS[design](), "a lad named ali, similar"
    logprobs = torch.from_numpy(scored(backend_for(model), text)).log_softmax(-1)[range(len(text) - 1), ids(text[1:])]
    assert logprobs.tolist() == pytest.approx(own_logprobs(model, text), abs=0.05 if design == "bfloat16" else 1e-5)


class ByLength(Transformer):
    def forward(self, tokens):
        return super().forward(tokens) / tokens.shape[1]


@pytest.mark.parametrize(
    ("model", "calls"),
    [
        (DESIGNS["experts"](), 1),
        (DESIGNS["bfloat16"](), 1),
        (DESIGNS["no_mask"](), WINDOW),
        (DESIGNS["no_mask"]().bfloat16(), WINDOW),
        (built(ByLength), WINDOW),
    ],
)
def test_only_a_causal_model_scores_a_window_in_one_call(model, calls):
    seen = []
    backend = backend_for(lambda tokens: seen.append(tokens) or model(tokens))
    seen.clear()
    scored(backend, TEXT[:WINDOW])
    assert len(seen) == calls


def test_padding_ids_use_up_random_numbers_as_in_the_owners_loop():
    model = built(Transformer, parallel=True, logits=64)
    model.head.bias.data[SIZE:] = -50
    opened = open_live_model(model, LETTERS)
    text = generated(start(opened), "a", 30, seed=3, logits_width=opened.logits_width)
    assert text == own_text(model, "a", 30, seed=3)


def test_time_first_is_refused_and_the_function_that_the_message_shows_works():
    model = built(Recurrent, batch_first=False)
    for unfit in (model, lambda tokens: model(tokens), lambda tokens: model(tokens, (torch.zeros(2, 1, 16),) * 2)):
        with pytest.raises(LetterpressError, match=r"reads \[time, batch\]") as refusal:
            open_live_model(unfit, LETTERS, WINDOW)
    _, transposing, insisting = (line[line.find("lambda") :] for line in str(refusal.value).splitlines())
    right = own_text(lambda tokens: model(tokens.T), "a lad", 20, seed=1)
    assert generated(backend_for(eval(transposing, {"model": model})), "a lad", 20, seed=1) == right
    assert generated(backend_for(eval(insisting, {"model": model})), "a", 20, seed=1) == own_text(model, "a", 20, 1)


class KeepsItsLastMask(Recurrent):
    def forward(self, tokens):
        self.mask = torch.ones(tokens.shape[1], tokens.shape[1]).tril()
        return self.mask @ super().forward(tokens)[0]


def test_a_window_is_found_or_asked_for_and_never_guessed():
    parallel = DESIGNS["parallel"]()
    assert open_live_model(parallel, LETTERS).window == WINDOW
    assert open_live_model(lambda tokens: parallel(tokens), LETTERS).window == WINDOW
    bigram = built(Bigram)
    for model in (bigram, lambda tokens: bigram.table.weight[tokens[0]], lambda tokens: bigram(tokens[:, -1:])):
        assert open_live_model(model, LETTERS).window == 1
    for model in (DESIGNS["lstm"](), DESIGNS["function"](), built(KeepsItsLastMask)):
        with pytest.raises(LetterpressError, match="give window="):
            open_live_model(model, LETTERS)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda tokens: torch.rand(1, SIZE), "other logits each time"),
        (lambda tokens: torch.full((1, SIZE), torch.nan), "NaN"),
        (lambda tokens: torch.eye(SIZE)[tokens].softmax(-1), r"gives probabilities(.|\n)*\.log\(\)"),
        (lambda tokens, mask: None, r"TypeError.*'mask'.*pass a function"),
        (lambda tokens: "text", "gave a str"),
        (Bigram, "is the class Bigram"),
        (built(Bigram).state_dict(), "is a OrderedDict"),
    ],
)
def test_what_cannot_be_served_is_refused_with_its_cause(model, message):
    with pytest.raises(LetterpressError, match=message):
        open_live_model(model, LETTERS, WINDOW)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"precision": "int8"}, "precision int8 cannot work on Recurrent.*an LSTM"),
        ({"kind": "kernel"}, "backend kernel cannot work on Recurrent.*an LSTM"),
        ({"kind": "torch"}, "backend torch cannot work"),
    ],
)
def test_a_setting_that_cannot_work_is_refused_by_name(setting, message):
    with pytest.raises(LetterpressError, match=message):
        start(open_live_model(DESIGNS["lstm"](), LETTERS, WINDOW), **setting)


class KeepsState(Transformer):
    """Another thread's call would change `self.kept` while this one waits."""

    meeting = None

    def forward(self, tokens):
        self.kept = super().forward(tokens)
        if self.meeting:
            self.meeting.wait()
        return self.kept


def test_workers_do_not_share_what_a_forward_pass_keeps(monkeypatch):
    model = built(KeepsState)
    model(torch.tensor([[1]]))  # with gradients, as in training
    backend, expected = backend_for(model), [own_text(model, prompt, 9, seed=1) for prompt in "ab"]
    monkeypatch.setattr(KeepsState, "meeting", threading.Barrier(2, timeout=20))
    with ThreadPoolExecutor(2) as pool:
        texts = pool.map(lambda worker: generated(backend, "ab"[worker], 9, 1, worker, all_threads=False), range(2))
    assert list(texts) == expected


class CallsItselfThroughALambda(Transformer):
    def __init__(self):
        super().__init__()
        self.run = lambda tokens: Transformer.forward(self, tokens)

    def forward(self, tokens):
        return self.run(tokens)


class HoldsALock(Transformer):
    def __init__(self):
        super().__init__()
        self.lock = threading.Lock()


class Normalises(Recurrent):
    def __init__(self):
        super().__init__()
        self.table = nn.Sequential(self.table, nn.Flatten(0, 1), nn.BatchNorm1d(16), nn.Unflatten(0, (1, -1)))


@pytest.mark.parametrize("passed", [lambda model: model, lambda model: model.forward, lambda model: lambda x: model(x)])
@pytest.mark.parametrize("design", [Normalises, CallsItselfThroughALambda, HoldsALock])
def test_dropout_is_off_and_the_owners_module_and_torch_are_left_as_they_were(design, passed):
    def owners_state():
        with ThreadPoolExecutor(1) as new_thread:
            threads = torch.get_num_threads(), new_thread.submit(torch.get_num_threads).result()
        tensors = [each.tolist() for each in (torch.get_rng_state(), *model.state_dict().values())]
        return threads, tensors, torch.is_grad_enabled(), [part.training for part in model.modules()]

    model = built(design)
    expected = own_text(model, "a", 20, seed=2)
    model.train().head.eval()
    before = owners_state()
    assert generated(backend_for(passed(model)), "a", 20, seed=2) == expected
    assert owners_state() == before


def test_more_training_changes_neither_the_text_nor_the_fingerprint_until_the_next_load():
    model = DESIGNS["lstm"]()
    opened, expected = open_live_model(model, LETTERS, WINDOW), own_text(model, "a", 20, seed=2)
    assert open_live_model(model, LETTERS, WINDOW).fingerprint == opened.fingerprint
    model(torch.tensor([[1, 2]]))[0].square().sum().backward()
    torch.optim.SGD(model.parameters(), lr=1).step()
    assert generated(start(opened), "a", 20, seed=2) == expected != own_text(model, "a", 20, seed=2)
    assert open_live_model(model, LETTERS, WINDOW).fingerprint != opened.fingerprint


class RoundsByThreadCount(Transformer):
    threads = []

    def forward(self, tokens):
        self.threads.append(torch.get_num_threads())
        return super().forward(tokens) + 1e-6 * torch.get_num_threads() * (tokens.shape[1] == 5)


def test_busy_workers_divide_the_threads_only_where_the_bits_stay(monkeypatch, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)
    monkeypatch.setattr("letterpress.model.own_code.threads.MIN_THREADED_WORK", 0)
    backend = backend_for(built(RoundsByThreadCount))
    for length, threads in [(5, 2), (WINDOW, 1)]:
        alone = scored(backend, TEXT[:length])
        assert RoundsByThreadCount.threads[-1] == 2
        for _ in range(2):
            np.testing.assert_array_equal(scored(backend, TEXT[:length], 1, all_threads=False), alone)
        assert RoundsByThreadCount.threads[-1] == threads


def test_a_file_runs_as_a_script_and_imports_its_neighbours_anew(tmp_path):
    path, settings = tmp_path / "mine.py", tmp_path / "my_settings.py"
    path.write_text(
        "import argparse, torch\nfrom my_settings import window\nargparse.ArgumentParser().parse_args()\n"
        "model, vocabulary, lines = torch.nn.Embedding(3, 3), 'abc', ['its', 'corpus']\n"
        "if __name__ == '__main__':\n    raise SystemExit('training')"
    )
    before = sys.argv, list(sys.path)
    for window in (5, 6):
        settings.write_text(f"window = {window}")
        opened = open_python_file(path)
        assert (opened.name, opened.window, opened.tokenizer.reads_lines) == ("mine", window, False)
    assert (sys.argv, sys.path) == before


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("model = len", "mine.py must define vocabulary"),
        ("\nopen('no-weights.pt')", "mine.py, line 2, raised FileNotFoundError.*no-weights.pt"),
        ("import sys\nsys.exit('no data')", "line 2, raised SystemExit: no data"),
        ("model = (", r"raised SyntaxError.*line 1"),
        ("model, vocabulary, window = len, 'ab', 0", "mine.py: window must be"),
    ],
)
def test_a_files_mistake_is_named(tmp_path, source, message):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(LetterpressError, match=message):
        open_python_file(tmp_path / "mine.py")
