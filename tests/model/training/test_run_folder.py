"""Nothing of the user's is replaced until its replacement is whole."""

import errno
import io
import re
import shutil
from functools import partial
from pathlib import Path

import pytest
import torch
from matplotlib.figure import Figure

from letterpress.model.errors import LetterpressError
from letterpress.model.storage.folder import read_model
from tests.harness import random_model
from tests.model.killing import after_each_kill
from tests.model.training.runs import contents, crashing_at, train


def test_force_keeps_the_good_model_and_its_run_until_the_new_run_has_finished():
    expected = train("unbroken", "--seed", 1).fingerprint
    train("out")
    before = contents("out")
    with crashing_at(15):
        train("out", "--force", "--seed", 1)
    assert contents("out") == before
    assert train("out", "--force", "--seed", 1, "--resume").fingerprint == expected
    assert sorted(path.name for path in Path("out").iterdir()) == sorted(before)
    assert train("out", "--resume", "--keep", "best", steps=30).origin["recipe"]["seed"] == 1


def test_resume_completes_a_replacement_that_was_cut_short(monkeypatch):
    expected = train("unbroken").fingerprint
    random_model(Path("out"))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("letterpress.model.training.run_folder.read_model", lambda folder: 1 / 0)
        train("out", "--force")
    assert train("out", "--resume").fingerprint == expected


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("replaces", [False, True])
def test_a_run_that_is_killed_at_any_file_operation_leaves_a_model_and_can_be_finished(replaces, monkeypatch):
    monkeypatch.setattr("letterpress.model.training.run.FEWEST_STEPS_BETWEEN_EVALUATIONS", 1)
    run = partial(train, "out", "--seed", 1, steps=2)
    expected = train("unbroken", "--seed", 1, steps=2).fingerprint
    with crashing_at(1):
        train("halfway", "--seed", 1, steps=2)
    Path("before").mkdir()
    whole_models = {expected, read_model(Path("halfway")).fingerprint}
    if replaces:  # a finished run, beside an earlier replacement that was given up
        whole_models = {expected, train("before", steps=2).fingerprint}
        with crashing_at(1):
            train("before", "--force", "--seed", 2, steps=2)

    def prepare():
        shutil.rmtree("out", ignore_errors=True)
        shutil.copytree("before", "out")

    seen, last_left = set(), None
    for _ in after_each_kill(prepare, partial(run, "--force")):
        if replaces or Path("out/model.safetensors").exists():
            seen.add(read_model(Path("out")).fingerprint)
        left = {path: path.is_file() and path.stat().st_size for path in Path("out").rglob("*")}
        if left == last_left:
            continue
        last_left = left
        try:
            finished = run("--resume")
        except LetterpressError as error:  # it was killed before it had saved its first state
            assert re.search("no run to resume|started with seed", str(error))
            finished = run("--force")
        assert finished.fingerprint == expected
        assert contents("out").keys() == contents("unbroken").keys()
    assert seen == whole_models


def test_resume_does_not_write_over_a_model_that_took_the_runs_place():
    with crashing_at(15):
        train("out")
    shutil.copytree(random_model(Path("other")), "out", dirs_exist_ok=True)
    with pytest.raises(LetterpressError, match="was replaced"):
        train("out", "--resume")
    assert read_model(Path("out")).fingerprint == read_model(Path("other")).fingerprint


def test_the_curve_goes_beside_a_users_own_picture():
    Path("out").mkdir()
    Figure().savefig("out/loss.png")
    theirs = Path("out/loss.png").read_bytes()
    train("out", steps=2)
    first = Path("out/loss-2.png").read_bytes()
    train("out", "--force", steps=3)
    pictures = {name: content for name, content in contents("out").items() if name.endswith(".png")}
    assert pictures.keys() == {"loss.png", "loss-2.png"}
    assert pictures["loss.png"] == theirs
    assert pictures["loss-2.png"].startswith(b"\x89PNG") and pictures["loss-2.png"] != first


@pytest.mark.parametrize("options", [(), ("--force",)])
@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "training.pt"])
def test_a_users_own_file_is_never_replaced(name, options):
    checkpoint = io.BytesIO()
    torch.save({"weights": torch.ones(3)}, checkpoint)
    theirs = b'{"learning_rate": 0.001}' if name == "config.json" else checkpoint.getvalue()
    Path("out").mkdir()
    Path("out", name).write_bytes(theirs)
    with pytest.raises(LetterpressError, match=f"{name}.*Letterpress"):
        train("out", *options)
    assert contents("out") == {name: theirs}


def test_a_folder_that_cannot_be_written_is_named_before_the_first_step(monkeypatch):
    def refuse(descriptor):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr("os.fsync", refuse)  # permissions would not stop a test that runs as root
    monkeypatch.delattr("letterpress.model.training.trainer.Trainer.step")
    with pytest.raises(LetterpressError, match="^cannot write to out: Read-only file system$"):
        train("out")


def test_a_disk_that_would_fill_is_named_before_anything_is_written(monkeypatch):
    usage = shutil.disk_usage(".")
    monkeypatch.setattr("shutil.disk_usage", lambda path: usage._replace(free=100_000))
    with pytest.raises(LetterpressError, match="MB in deep/out, whose disk has 0.1 MB free"):
        train("deep/out")
    assert not Path("deep").exists()
