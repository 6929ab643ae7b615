import json
import math
import re
import shutil
import signal
import subprocess
import unicodedata
from pathlib import Path

import numpy as np
import pytest
import torch

from letterpress.model.errors import LetterpressError
from letterpress.model.storage.folder import read_model
from letterpress.model.training import corpus
from letterpress.model.training.misspellings import triples_of, words_of
from tests.harness import COMMAND, letterpress
from tests.model.training.runs import RHYME, TINY, crashing_at, train
from tests.oracle import Oracle, softmax


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_it_learns_a_text_in_any_script(device):
    model = train("out", steps=200, device=device)
    assert Oracle(Path("out")).generate("вышел за", 13, 0, temperature=0) == "йчик погулять"
    assert model.origin["validation_loss"] < 0.5
    assert model.origin["corpus_sha256"] == corpus.digest(RHYME)


def test_a_seed_repeats_a_run_however_the_file_was_saved():
    Path("windows.txt").write_bytes(b"\xef\xbb\xbf" + RHYME.replace("\n", "\r\n").encode())
    assert train("a").fingerprint == train("b", text="windows.txt").fingerprint != train("c", "--seed", 1).fingerprint


def test_resuming_after_a_crash_gives_the_unbroken_runs_weights():
    expected = train("whole").fingerprint
    with crashing_at(15):
        train("broken")
    assert read_model(Path("broken")).origin["step"] == 10
    with pytest.raises(LetterpressError, match="--resume"):
        train("broken")
    with pytest.raises(LetterpressError, match="started with seed 0"):
        train("broken", "--resume", "--seed", 3)
    assert train("broken", "--resume").fingerprint == expected


def test_ctrl_c_saves_the_run():
    command = [COMMAND, "train", "rhyme.txt", "--out", "out", "--steps", "100000", "--window", "16", *TINY]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline().startswith("Training")
        process.send_signal(signal.SIGINT)
        done = int(re.search(r"Stopped at step (\d+)", process.communicate()[1])[1])
    assert process.returncode == 130
    assert train("out", "--resume", steps=done + 5).origin["step"] == done + 5


def test_the_best_validation_weights_are_kept(monkeypatch):
    monkeypatch.setattr("letterpress.model.training.run.EVALUATIONS", 4)
    Path("turns.txt").write_text("ab" * 450 + "aabb" * 25)  # the more it learns, the worse it does on the last tenth
    best, last = train("best", text="turns.txt", steps=80), train("last", "--keep", "last", text="turns.txt", steps=80)
    assert best.origin["step"] < last.origin["step"] == 80
    assert best.origin["validation_loss"] < last.origin["validation_loss"]


def test_a_run_in_format_1_resumes_and_ends_where_that_release_ended():
    """Its text has accents in both forms, and it was trained with noise."""
    shutil.copytree(Path(__file__).with_name("format-1-run"), "out")
    letters = read_model(Path("out")).tokenizer.letters
    letterpress("train", "out/verse.txt", "--out", "out", "--resume", "--threads", 1, "--device", "cpu")
    model = read_model(Path("out"))
    assert (model.origin["step"], model.tokenizer.letters) == (30, letters)
    assert model.origin["validation_loss"] == pytest.approx(2.6312, abs=0.003)  # CPUs differ in rounding


@pytest.mark.parametrize(
    ("run", "text", "options", "fingerprint", "loss"),
    [
        ("format-2-book-run", "book.txt", [], "c25d3320091e39b7", 3.3274),
        ("format-2-table-run", "names.csv", ["--column", 1], "7f83cef136a6c34a", 2.269),
    ],
)
def test_a_run_in_format_2_resumes_and_ends_where_that_release_ended(run, text, options, fingerprint, loss):
    """Release 0.2.0 left these runs at step 10 and gave these figures. It learnt a book's licence with the book."""
    shutil.copytree(Path(__file__).with_name(run), "out")
    assert read_model(Path("out")).fingerprint == fingerprint
    letterpress("train", f"out/{text}", *options, "--out", "out", "--resume", "--threads", 1, "--device", "cpu")
    origin = read_model(Path("out")).origin
    assert (origin["step"], origin["validation_loss"]) == (30, pytest.approx(loss, abs=0.003))


def test_letters_that_look_the_same_are_one_letter():
    line = "un café, un thé\n"
    Path("mixed.txt").write_text((line + unicodedata.normalize("NFD", line).replace(" ", "\u200b\u00a0")) * 20)
    Path("composed.txt").write_text(line * 40)
    mixed = train("mixed", text="mixed.txt", steps=2)
    assert mixed.tokenizer.letters == sorted(set(line))
    assert mixed.fingerprint == train("composed", text="composed.txt", steps=2).fingerprint


def test_by_default_no_input_is_misspelt():
    assert train("out", steps=1).origin["recipe"]["noise"] == 0


def test_a_batch_in_several_passes_gives_the_same_weights(monkeypatch):
    monkeypatch.setattr("letterpress.model.training.trainer._has_bfloat16", lambda device: False)
    Path("lines.txt").write_text("\n".join(RHYME.replace("\n", " ").split()))
    options = ("--lines", "--dropout", 0)
    whole = train("whole", *options, text="lines.txt")
    monkeypatch.setattr("letterpress.model.training.rows.TOKENS_PER_PASS", 30)
    pieces = train("pieces", *options, text="lines.txt")
    np.testing.assert_allclose(pieces.tensors["token_table.weight"], whole.tensors["token_table.weight"], atol=1e-4)


def test_running_out_of_memory_is_one_line(monkeypatch):
    monkeypatch.setattr("letterpress.model.training.trainer.Trainer.step", lambda self, lesson: torch.empty(1 << 58))
    with pytest.raises(LetterpressError, match="^out of memory; try a smaller --width"):
        train("out")


def test_a_run_that_the_container_would_kill_is_refused(monkeypatch):
    monkeypatch.setattr("letterpress.model.training.memory.memory_limit", lambda: 3 << 30)
    with pytest.raises(LetterpressError, match="needs at least [\\d,]+ MB of memory, and there are 3,221"):
        train("out", "--width", 2048, "--blocks", 3)
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (b"too short", (), "9 letters, and a window of 16 needs at least 20"),
        (b"", (), "0 letters"),
        ("caf\u00e9".encode("cp1252") * 50, (), "not UTF-8"),
        (RHYME.encode("utf-16"), (), "UTF-8"),
        (b"a\nb\n", ("--lines",), "at least 10 lines"),
        (b"", ("--lines",), "the text has 0$"),
        (RHYME.encode(), ("--lines",), "the longest line has 27 letters"),
        (RHYME.encode(), ("--heads", 3), "does not divide"),
        (RHYME.encode(), ("--resume",), "no run to resume"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_mistakes_are_named(content, options, message):
    Path("text.txt").write_bytes(content)
    with pytest.raises(LetterpressError, match=message):
        train("out", *options, text="text.txt")
    assert not Path("out").exists()


@pytest.mark.parametrize("stride", [None, 1, 4])
def test_eval_matches_the_plain_loop(stride):
    train("out")
    oracle = Oracle(Path("out"))
    printed = letterpress(
        "eval", "rhyme.txt", "--model", "out", "--samples", 0, *(["--stride", stride] if stride else [])
    )
    nats, bits, count = map(float, re.findall(r"[\d.]+", printed))
    ids = oracle.ids(RHYME[int(0.9 * len(RHYME)) :])
    losses = [-np.log(softmax(oracle.scores(ids[:end], stride or 16))[ids[end]]) for end in range(1, int(count) + 1)]
    assert count > len(ids) - 17
    assert (nats, bits) == pytest.approx((np.mean(losses), np.mean(losses) / math.log(2)), abs=1e-4)
    if not stride:
        assert nats == pytest.approx(
            json.loads(Path("out/config.json").read_text())["origin"]["validation_loss"], abs=1e-4
        )


def test_words_keep_their_accents_and_vowel_signs():
    assert words_of("O'er the CAFÉ, 3 हिन्दी") == ["o", "er", "the", "café", "हिन्दी"]
    assert triples_of("the") == [" th", "the", "he "]


def test_eval_counts_the_impossible_words_of_the_plain_loops_samples():
    train("out", steps=120)
    oracle, corpus_words = Oracle(Path("out")), " " + " ".join(re.findall(r"\w+", RHYME)) + " "
    samples = [oracle.generate("\n", 120, seed, stride=8) for seed in range(3)]
    words = [f" {word} " for sample in samples for word in re.findall(r"\w+(?=\W)", sample)]
    impossible = [word for word in words if any(word[at : at + 3] not in corpus_words for at in range(len(word) - 2))]
    printed = letterpress("eval", "rhyme.txt", "--model", "out", "--samples", 3, "--threads", 1)
    assert 0 < len(impossible) < len(words)
    assert f"{len(impossible) / len(words):.2%} impossible words, {len(impossible)} of {len(words)} in 3" in printed


def test_double_spaces_teach_it_to_read_two_and_write_one():
    Path("words.txt").write_text("ab cd ef gh " * 100)
    train("out", "--double-spaces", 0.2, "--dropout", 0, "--rate", 0.05, text="words.txt", steps=150)
    assert Oracle(Path("out")).generate("ab cd  ", 8, 0, temperature=0) == "ef gh ab"
    assert Oracle(Path("out")).probabilities("ab cd ")[0] < 0.03  # of a second space


@pytest.mark.parametrize("prompt", ["my good", "I am", "It is so.", "What say you?"])
def test_the_default_model_offers_whole_words_after_two_spaces(client, prompt):
    after_one, after_two = (
        [word["word"] for word in client.ask("/complete-word", prompt=prompt + spaces)["words"]]
        for spaces in (" ", "  ")
    )
    assert after_two[0] in after_one
    assert not {"o", "ord", "hat"} & set(after_two)
