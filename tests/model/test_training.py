import json
import math
import re
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

from letterpress.model.errors import LetterpressError
from letterpress.model.storage.folder import read_model
from letterpress.model.training import corpus
from letterpress.model.training.trainer import Trainer
from tests.harness import COMMAND, letterpress, serving
from tests.oracle import Oracle, softmax

TINY = ["--blocks", "1", "--heads", "2", "--width", "16", "--batch", "16", "--threads", "1"]
RHYME = "раз, два, три, четыре, пять\nвышел зайчик погулять\n" * 40


@pytest.fixture(autouse=True)
def rhyme(own_folder_and_signals, monkeypatch):
    Path("rhyme.txt").write_text(RHYME)
    monkeypatch.setattr("letterpress.model.training.run.EVALUATIONS", 2)


def train(out, *options, text="rhyme.txt", steps=20, device="cpu"):
    letterpress("train", text, "--out", out, "--steps", steps, "--window", 16, "--device", device, *TINY, *options)
    return read_model(Path(out))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_it_learns_a_text_in_any_script(device):
    model = train("out", steps=200, device=device)
    assert Oracle(Path("out")).generate("вышел за", 13, 0, temperature=0) == "йчик погулять"
    assert model.origin["validation_loss"] < 0.5
    assert model.origin["corpus_sha256"] == corpus.digest(RHYME)
    assert Path("out/loss.png").read_bytes().startswith(b"\x89PNG")


def test_a_seed_repeats_a_run_however_the_file_was_saved():
    Path("windows.txt").write_bytes(b"\xef\xbb\xbf" + RHYME.replace("\n", "\r\n").encode())
    assert train("a").fingerprint == train("b", text="windows.txt").fingerprint != train("c", "--seed", 1).fingerprint


def test_resuming_after_a_crash_gives_the_unbroken_runs_weights(monkeypatch):
    expected, step = train("whole").fingerprint, Trainer.step
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Trainer, "step", lambda self: step(self) if self.steps_done < 15 else 1 / 0)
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


def test_lines_end_by_themselves():
    Path("names.txt").write_text(" ada \n\nbob\ncleo\n" * 30)
    letterpress("train", "names.txt", "--out", "names", "--lines", "--steps", 150, "--noise", 0, *TINY)
    with serving("names") as client:
        samples = client.generate(n=20, seed=1, temperature=0.3)["samples"]
    assert {(sample["text"], sample["finish_reason"]) for sample in samples} == {
        (name, "stop") for name in ("ada", "bob", "cleo")
    }


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (b"too short", (), "9 letters, and a window of 16 needs at least 20"),
        (b"", (), "0 letters"),
        ("caf\u00e9".encode("cp1252") * 50, (), "not UTF-8"),
        (RHYME.encode("utf-16"), (), "UTF-8"),
        (b"a\nb\n", ("--lines",), "at least 10 lines"),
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
    printed = letterpress("eval", "rhyme.txt", "--model", "out", *(["--stride", stride] if stride else []))
    nats, bits, count = map(float, re.findall(r"[\d.]+", printed))
    ids = oracle.ids(RHYME[int(0.9 * len(RHYME)) :])
    losses = [-np.log(softmax(oracle.scores(ids[:end], stride or 16))[ids[end]]) for end in range(1, int(count) + 1)]
    assert count > len(ids) - 17
    assert (nats, bits) == pytest.approx((np.mean(losses), np.mean(losses) / math.log(2)), abs=1e-4)
    if not stride:
        assert nats == pytest.approx(
            json.loads(Path("out/config.json").read_text())["origin"]["validation_loss"], abs=1e-4
        )
