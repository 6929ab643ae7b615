"""A model is checked with torch once, and then serves where torch cannot be imported."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

import letterpress as package
from letterpress.model.backends import checking
from letterpress.model.backends.cpu import weights
from letterpress.model.backends.reference import Reference
from letterpress.model.backends.startup import Launcher
from letterpress.model.errors import LetterpressError
from letterpress.model.storage.folder import read_model
from letterpress.service.settings import Settings
from tests.harness import COMMAND, letterpress, random_model, serving_process, wait_until


@pytest.fixture
def start(monkeypatch):
    """Start a folder's model with a cache of this test's own, and say whether the definition was asked."""
    asked, logits = [], Reference.logits
    monkeypatch.setattr(Reference, "logits", lambda *arguments: asked.append(True) or logits(*arguments))

    def start(folder, precision="float32", threads=1):
        asked.clear()
        with Launcher("kernel", "cpu", precision, threads, Path("cache")) as launcher:
            launcher.start(read_model(folder), slots=1)
        return bool(asked)

    return start


def test_a_verdict_holds_for_one_model_in_one_precision(start, odd_folder):
    assert start(odd_folder)
    assert not start(odd_folder, threads=2)
    assert not start(shutil.copytree(odd_folder, Path("renamed")))
    assert [start(odd_folder, "int8"), start(odd_folder, "int8"), start(odd_folder)] == [True, False, False]
    assert start(random_model(Path("elsewhere/odd"), activation="relu"))  # the same name and weights


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_a_verdict_does_not_cover_a_kernel_that_computes_otherwise(start, odd_folder, monkeypatch, precision):
    start(odd_folder, precision)
    monkeypatch.setitem(weights.ACTIVATIONS, "gelu", weights.RELU)
    monkeypatch.setattr(checking, "INT8_TOLERANCE", 0.05)  # a small random model hides much
    for _ in range(2):
        with pytest.raises(LetterpressError, match="is off by"):
            start(odd_folder, precision)


def test_a_cache_that_is_damaged_or_cannot_be_written_costs_only_time(start, odd_folder, caplog):
    start(odd_folder)
    (verdict,) = Path("cache/checked").iterdir()
    verdict.rename(f"{verdict}0")
    assert [start(odd_folder), start(odd_folder)] == [True, False]
    shutil.rmtree("cache/checked")
    Path("cache/checked").write_text("not a folder")
    assert [start(odd_folder), start(odd_folder)] == [True, True]
    assert "so the next start checks odd too" in caplog.text


def test_a_ready_made_verdict_counts_and_nothing_is_written(start, odd_folder, monkeypatch):
    start(odd_folder)
    monkeypatch.setattr(checking, "READY_MADE", Path("cache").rename("ready-made"))
    assert not start(odd_folder)
    assert not Path("cache").exists()


def test_after_prepare_a_model_is_served_and_reloaded_without_torch_until_it_changes(tmp_path):
    shutil.copytree(Settings().cache_dir, "cache", ignore=shutil.ignore_patterns(checking.VERDICTS))
    options = ["--model", random_model(Path("mine")), "--cache-dir", "cache"]
    prepared = subprocess.check_output([COMMAND, "prepare", *options], text=True)
    assert prepared == "mine is ready (kernel backend on cpu, float32)\n"

    Path("no-torch").mkdir()
    Path("no-torch/torch.py").write_text("open('torch-was-asked-for', 'w')\nraise ImportError('there is no torch')")
    path = os.pathsep.join(filter(None, [str(tmp_path / "no-torch"), os.environ.get("PYTHONPATH")]))
    with serving_process(tmp_path / "log", *options, env=os.environ | {"PYTHONPATH": path}) as served:

        def reload(result, times):
            served.process.send_signal(signal.SIGHUP)
            wait_until(lambda: served.metric("reloads_total", result=result) == times)

        text = served.generate(prompt="a", seed=1)["text"]
        reload("ok", 1)
        shutil.rmtree("mine")
        random_model(Path("mine"))  # new files, which hold the same model
        reload("ok", 2)
        assert not Path("torch-was-asked-for").exists()

        shutil.rmtree("mine")
        random_model(Path("mine"), blocks=3)
        reload("failed", 1)
        assert served.generate(prompt="a", seed=1)["text"] == text
    assert "could not run torch: ImportError: there is no torch" in (tmp_path / "log").read_text()


def test_prepare_refuses_a_cache_that_it_cannot_write():
    with pytest.raises(LetterpressError, match="cannot write to /dev/null/cache: Not a directory"):
        letterpress("prepare", "--cache-dir", f"{os.devnull}/cache")


def test_the_command_the_package_and_the_service_give_one_version(client):
    assert letterpress("--version") == f"letterpress {package.__version__}\n"
    assert client.get("/openapi.json").json()["info"]["version"] == package.__version__
