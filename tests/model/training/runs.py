"""Tiny training runs."""

import contextlib
from pathlib import Path

import pytest

from letterpress.model.storage.folder import read_model
from letterpress.model.training.trainer import Trainer
from tests.harness import letterpress

TINY = ["--blocks", "1", "--heads", "2", "--width", "16", "--batch", "16", "--threads", "1"]
RHYME = "раз, два, три, четыре, пять\nвышел зайчик погулять\n" * 40


def train(out, *options, text="rhyme.txt", steps=20, device="cpu"):
    letterpress("train", text, "--out", out, "--steps", steps, "--window", 16, "--device", device, *TINY, *options)
    return read_model(Path(out))


def fine_tune(source, out, *options, text="rhyme.txt", steps=20):
    method = ["--steps", steps, "--batch", 8, "--threads", 1, "--device", "cpu"]
    letterpress("train", text, "--from", source, "--out", out, *method, *options)
    return read_model(Path(out))


@contextlib.contextmanager
def crashing_at(step):
    take_step = Trainer.step
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(
            Trainer, "step", lambda self, lesson: take_step(self, lesson) if self.steps_done < step else 1 / 0
        )
        yield


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}
