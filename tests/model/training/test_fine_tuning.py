"""--from and --teacher."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tokenizers
import torch

from letterpress.model.config import Architecture
from letterpress.model.errors import LetterpressError
from letterpress.model.gpt import GPT
from letterpress.model.storage.folder import read_model, write_model
from letterpress.model.storage.model import Defaults, Model
from letterpress.model.tokenizers.subwords import SubwordTokenizer
from letterpress.model.training.lessons import Teachers
from letterpress.model.training.recipe import Recipe
from letterpress.model.training.rows import Rows
from letterpress.model.training.writer import Machine
from letterpress.service.settings import Settings
from tests.harness import LETTERS, random_model
from tests.model.training.runs import RHYME, contents, crashing_at, fine_tune, train
from tests.oracle import Oracle, softmax

LLAMA = {"positions": "rotary", "norm": "rms", "gated_mlp": True, "activation": "silu", "heads": 4, "kv_heads": 2}
SHAPES = {
    "plain": {},
    "llama": LLAMA | {"width": 16, "tied": False, "head_bias": False},
    "post-norm": {"norm_place": "after", "final_norm": False, "attention_output": False},
}


@pytest.mark.parametrize("shape", SHAPES)
def test_any_letter_model_learns_new_letters_and_its_folder_stays(shape):
    source = random_model(Path("source"), **SHAPES[shape])
    before = contents(source)
    model = fine_tune(source, "out", "--rate", 0.05, steps=80)
    assert model.tokenizer.letters == [*LETTERS, *sorted(set(RHYME) - set(LETTERS))]
    assert model.origin["validation_loss"] < 1.5
    assert model.origin["source"]["fingerprint"] == read_model(source).fingerprint
    assert contents(source) == before


def test_it_starts_from_the_sources_logits():
    source = random_model(Path("source"))
    fine_tune(source, "out", "--rate", 1e-9, "--window", 30, steps=1)
    old, new = Oracle(source).scores([4, 5, 6]), Oracle(Path("out")).scores([4, 5, 6])
    np.testing.assert_allclose(new[: len(old)], old, atol=1e-5)


def test_it_resumes_without_its_source():
    expected = fine_tune(random_model(Path("source")), "whole").fingerprint
    with crashing_at(15):
        fine_tune("source", "broken")
    shutil.rmtree("source")
    assert fine_tune("source", "broken", "--resume").fingerprint == expected


def test_a_line_model_stays_one_and_makes_room_for_longer_lines():
    Path("old.txt").write_text("ada\nbob\n" * 10)
    Path("new.txt").write_text("bartholomew the younger\ncleo\n" * 10)
    train("old", "--lines", text="old.txt", steps=1)
    model = fine_tune("old", "new", text="new.txt", steps=1)
    assert model.tokenizer.reads_lines and model.architecture.window == 24
    assert "ada" in model.known_lines and "cleo" in model.known_lines


@pytest.fixture
def subword_model():
    library = tokenizers.ByteLevelBPETokenizer()
    library.train_from_iterator([RHYME], vocab_size=280, show_progress=False)
    tokenizer = SubwordTokenizer(json.loads(library.to_str()), start=0)
    shape = Architecture(len(tokenizer.pieces), window=16, blocks=1, heads=2, width=16)
    gpt = GPT(shape)
    torch.nn.init.normal_(gpt.token_table.weight, 0, 0.02, torch.Generator().manual_seed(0))
    write_model(Model(shape, tokenizer, gpt.tensors(), defaults=Defaults(4, "multinomial")), Path("subwords"))
    return read_model(Path("subwords"))


def test_a_subword_model_keeps_its_tokenizer_and_defaults(subword_model):
    model = fine_tune("subwords", "out", "--rate", 0.05, steps=80)
    assert (model.tokenizer.pieces, model.defaults) == (subword_model.tokenizer.pieces, subword_model.defaults)
    assert model.origin["validation_loss"] < fine_tune("subwords", "barely", steps=1).origin["validation_loss"] / 1.5


def test_a_large_subword_model_is_refused_by_name(subword_model, monkeypatch):
    monkeypatch.setattr("letterpress.model.training.starting.MAX_SUBWORD_PARAMETERS", 5000)
    with pytest.raises(LetterpressError, match="subwords is a subword model of .* at most 5,000"):
        fine_tune("subwords", "out")


@pytest.mark.parametrize(
    ("out", "options", "message"),
    [
        ("./source/../source", ["--force"], "source is a model that this run learns from"),
        ("out", ["--width", 32, "--preset", "story"], "leave out --width, --preset"),
        ("out", ["--window", 4], "cannot be less than the model's 19"),
        ("out", ["--teacher", "source"], "the teacher source has another vocabulary"),
        ("out", ["--teacher", "source", "--lines"], "--teacher is for running text"),
    ],
)
def test_mistakes_are_named(out, options, message):
    before = contents(random_model(Path("source")))
    with pytest.raises(LetterpressError, match=message):
        fine_tune("source", out, *options)
    assert contents("source") == before and not Path("out").exists()


def test_a_lesson_is_the_mean_of_the_teachers_logits_on_real_and_written_rows():
    folders = [random_model(Path("one")), random_model(Path("two"), window=24, blocks=1)]
    models, text = [read_model(folder) for folder in folders], "abcdefghij" * 5
    rows = Rows.of(text, models[0].tokenizer, window=19, step=1)
    recipe = Recipe(models[0].architecture, steps=3, batch=8)
    teachers = Teachers(models, models[0], rows, recipe, Machine(torch.device("cpu"), Settings.read().cache_dir))
    lesson = teachers.lesson_for(0)
    written = [models[0].tokenizer.decode(row) not in text for row in lesson.rows.padded().tolist()]
    assert written == [True] * 6 + [False] * 2
    oracles = [Oracle(folder) for folder in folders]
    for row, probabilities in zip(lesson.rows.padded().tolist(), lesson.probabilities, strict=True):
        for length in (1, 7, 19):
            logits = np.mean([oracle.scores(row[:length]) for oracle in oracles], axis=0)
            np.testing.assert_allclose(probabilities[length - 1], softmax(logits), atol=1e-5)


def test_a_student_learns_its_teacher_and_not_the_text_and_resumes(monkeypatch):
    monkeypatch.setattr("letterpress.model.training.lessons.LOGITS_PER_LESSON", 10_000)  # several lessons
    Path("forwards.txt").write_text("abcd" * 100)
    Path("backwards.txt").write_text("dcba" * 100)
    train("teacher", text="forwards.txt", steps=60)
    options = ("--teacher", "teacher", "--keep", "last")
    expected = train("student", *options, text="backwards.txt", steps=60).fingerprint
    assert Oracle(Path("student")).generate("ab", 6, 0, temperature=0) == "cdabcd"
    with crashing_at(40):
        train("broken", *options, text="backwards.txt", steps=60)
    assert train("broken", *options, "--resume", text="backwards.txt", steps=60).fingerprint == expected
    train("teacher", "--force", text="forwards.txt", steps=1)
    with pytest.raises(LetterpressError, match="the teacher teacher has changed"):
        train("broken", *options, "--resume", text="backwards.txt", steps=70)
