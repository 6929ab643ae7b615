"""Without a GPU: a tensor on the wrong device fails here. It says nothing of a real card's speed or rounding."""

import numpy as np
import pytest
import torch

from letterpress.model.backends.base import Row, Trace
from letterpress.model.backends.pytorch import TorchBackend
from letterpress.model.errors import LetterpressError
from letterpress.model.importing.loading import open_live_model
from letterpress.model.sampling.sampler import Sampler, Sampling
from letterpress.model.storage.folder import read_model
from letterpress.model.training.evaluation import token_losses
from letterpress.model.training.lessons import Lesson
from letterpress.model.training.recipe import Recipe
from letterpress.model.training.rows import Rows
from letterpress.model.training.trainer import Trainer
from tests.harness import LETTERS, random_model
from tests.model.own_designs import DESIGNS, WINDOW, own_text
from tests.model.pretend_card import is_on_card, pretend_card
from tests.model.test_own_code import generated, start
from tests.oracle import Oracle

LLAMA_LIKE = {"width": 24, "heads": 4, "kv_heads": 2, "positions": "rotary", "norm": "rms", "gated_mlp": True}
SHAPES = [{}, LLAMA_LIKE, {"norm_place": "after", "tied": False}]


@pytest.mark.parametrize(
    "mistake",
    [
        lambda card: torch.ones(3, device=card) + torch.ones(3),
        lambda card: torch.nn.Linear(3, 3)(torch.ones(3, device=card)),
        lambda card: torch.ones(3)[torch.zeros(1, dtype=torch.int64, device=card)],
        lambda card: torch.ones(3).to(card)[1:].numpy(),
        lambda card: torch.rand(3, device=card, generator=torch.Generator()),
    ],
)
def test_the_pretend_card_refuses_what_a_real_one_does(mistake):
    with pretend_card() as card, pytest.raises((RuntimeError, TypeError), match="cuda|another device"):
        mistake(card)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_the_torch_backends_step(tmp_path, shape):
    folder, tokens = random_model(tmp_path / "model", **shape), [3, 1, 4, 1, 5, 9, 2]
    model, oracle = read_model(folder), Oracle(folder)
    trace = Trace(np.zeros((2, model.architecture.heads, 7, 7), np.float32), np.zeros((3, 7), np.float32))
    with pretend_card():
        backend = TorchBackend(model.architecture, model.tensors, slots=3, threads=1, device="cuda")
        assert is_on_card(backend._keys) and is_on_card(backend._gpt.head.weight)
        backend.advance([Row(slot=0, tokens=tokens, cached=0, first_scored=0, trace=trace)])
        backend.copy(0, 1, 4)
        sampler = Sampler(Sampling(), seed=1, max_tokens=15)
        (result,) = backend.advance([Row(slot=1, tokens=tokens, cached=4, first_scored=6, steps=15, sampler=sampler)])
    assert result.tokens == oracle.write(tokens, 15, seed=1)
    np.testing.assert_allclose(trace.attention, oracle.run(tokens)[1], atol=1e-5)


@pytest.mark.parametrize("design", ["experts", "no_mask", "bfloat16"])
@pytest.mark.parametrize("as_function", [False, True])
def test_the_module_backends_step(design, as_function):
    model = DESIGNS[design]()
    expected = own_text(model, "a lad", 15, seed=1)
    with pretend_card() as card:
        model.to(card)
        opened = open_live_model((lambda tokens: model(tokens)) if as_function else model, LETTERS, WINDOW)
        backend = start(opened)
        assert (backend.name, backend.device, backend.workers) == ("module", "cuda", 1)
        assert all(map(is_on_card, opened.code.parameters)) and opened.code.is_copy != as_function
        types = {"logits_type": opened.logits_type, "noise_type": opened.noise_type}
        assert generated(backend, "a lad", 15, seed=1, **types) == expected
        with pytest.raises(LetterpressError, match="its weights are on cuda"):
            start(opened, device="cpu")


def test_own_code_keeps_the_default_device_that_it_was_loaded_under():
    def next_letter(tokens):
        return torch.arange(len(LETTERS)).float().roll(1) / 9 * tokens[0, -1]

    expected = own_text(next_letter, "a", 9, seed=1)
    with pretend_card() as card:
        with card:
            opened = open_live_model(next_letter, LETTERS)
        backend = start(opened)
        assert backend.device == "cuda" and generated(backend, "a", 9, seed=1) == expected


@pytest.mark.parametrize("has_teachers", [False, True])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_a_training_step(tmp_path, shape, has_teachers, monkeypatch):
    monkeypatch.setattr("letterpress.model.training.trainer.has_bfloat16_instructions", lambda: False)
    model = read_model(random_model(tmp_path / "model", **shape))
    recipe = Recipe(model.architecture, steps=10, batch=4, noise=0.1, double_spaces=0.5)
    rows = Rows.of("all is done, one line. " * 9, model.tokenizer, model.architecture.window)
    lesson = Lesson(rows, torch.full((len(rows), 19, 23), 1 / 23) if has_teachers else None)

    def losses(device):
        trainer = Trainer(recipe, model, device)
        steps = [trainer.step(lesson) for _ in range(2)]
        assert is_on_card(trainer.average.head.weight) == (device.type == "cuda")
        assert all(isinstance(tensor, np.ndarray) for tensor in trainer.average.tensors().values())
        return [*steps, token_losses(trainer.average, rows.padded()).nanmean().item()]

    with pretend_card() as card:
        on_card = losses(card)
    assert on_card == pytest.approx(losses(torch.device("cpu")), rel=1e-4)
