"""The launcher: what it chooses and refuses, and what a backend takes from its process."""

import gc
import shutil
import subprocess
import sys
import textwrap
import weakref
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
import torch

from letterpress.model.backends import startup
from letterpress.model.backends.base import Row
from letterpress.model.backends.checking import VERDICTS
from letterpress.model.backends.cpu import weights
from letterpress.model.errors import LetterpressError
from letterpress.model.hardware import resident_bytes
from letterpress.service.settings import Settings
from tests.harness import SHAKESPEARE, random_model, wait_until
from tests.model.test_backends import eager_groups, row, start, text  # noqa: F401


@pytest.fixture
def broken_gpu(monkeypatch):
    """A card that torch sees and cannot use."""

    def fail(*arguments):
        raise RuntimeError("CUDA error: no kernel image is available\nand more")

    monkeypatch.setattr("letterpress.model.hardware._has_cuda_driver", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr("letterpress.model.backends.pytorch.TorchBackend", fail)


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_wrong_numbers_are_refused(precision, monkeypatch):
    monkeypatch.setitem(weights.ACTIVATIONS, "gelu", weights.SILU)
    with pytest.raises(LetterpressError, match=f"in {precision} is off by"):
        start(SHAKESPEARE, precision=precision)


@pytest.mark.parametrize(
    ("backend", "precision", "message"),
    [
        (("auto", "cuda"), "float32", "the device is cuda, but"),
        (("kernel", "cuda"), "float32", "CPU only"),
        (("torch", "cpu"), "int8", "torch backend has no int8"),
        (("auto", "cuda"), "int8", "torch backend has no int8"),
    ],
)
def test_what_cannot_run_is_refused_by_name(odd_folder, monkeypatch, backend, precision, message):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(LetterpressError, match=message):
        start(odd_folder, backend, precision=precision)


@pytest.mark.usefixtures("broken_gpu")
def test_auto_tries_a_gpu_for_large_models_only_and_falls_back(odd_folder, monkeypatch, caplog):
    assert start(odd_folder, ("auto", "auto")).name == "kernel"
    assert "GPU" not in caplog.text
    monkeypatch.setattr(startup, "MIN_GPU_PARAMETERS", 1)
    assert start(odd_folder, ("auto", "auto")).name == "kernel"
    assert "the GPU cannot run odd, so the CPU will: CUDA error: no kernel image" in caplog.text
    with pytest.raises(LetterpressError, match=r"is available\); use --device cpu"):
        start(odd_folder, ("auto", "cuda"))


@pytest.mark.gpu
def test_auto_takes_the_gpu_for_a_large_model(odd_folder, monkeypatch):
    monkeypatch.setattr(startup, "MIN_GPU_PARAMETERS", 1)
    assert start(odd_folder, ("auto", "auto")).device == "cuda"


def test_a_notebooks_settings_are_neither_changed_nor_in_the_way(odd_folder):
    before = torch.get_num_threads(), numba.config.CACHE_DIR
    with torch.autocast("cpu"):
        start(odd_folder, ("auto", "auto"), threads=before[0] + 1)
    assert (torch.get_num_threads(), numba.config.CACHE_DIR) == before
    assert "letterpress-" not in numba.config.CACHE_DIR


def test_one_child_checks_many_models_and_ends_with_the_block(odd_folder):
    script = """
        import os, sys
        from dataclasses import replace
        from pathlib import Path
        import pytest
        from letterpress.model.backends.startup import Launcher
        from letterpress.model.errors import LetterpressError
        from letterpress.model.storage.folder import read_model

        model = read_model(Path(sys.argv[1]))
        overflowing = replace(model, tensors={name: tensor * 1e30 for name, tensor in model.tensors.items()})
        with Launcher("auto", "cpu", "float32", 2, Path(sys.argv[2])) as launcher:
            launcher.start(model, 1)
            child = launcher._reference._child
            with pytest.raises(LetterpressError, match="overflow"):
                launcher.start(overflowing, 1)
            launcher.start(model, 1)
            assert launcher._reference._child is child is not None
        pytest.raises(ChildProcessError, os.wait)
        assert "torch" not in sys.modules
    """
    shutil.copytree(Settings().cache_dir, "cache", ignore=shutil.ignore_patterns(VERDICTS))
    subprocess.run([sys.executable, "-c", textwrap.dedent(script), odd_folder, "cache"], check=True)


@pytest.mark.usefixtures("eager_groups")
def test_two_engines_may_each_ask_for_all_threads_at_once(odd_folder):
    def write(backend):
        return {backend.advance([row(text(9), 30)])[0].logits.tobytes() for _ in range(30)}

    with ThreadPoolExecutor() as pool:
        first, second = pool.map(write, [start(odd_folder), start(odd_folder)])
    assert first == second == write(start(odd_folder, threads=1))


@pytest.mark.usefixtures("eager_groups")
def test_a_dropped_backend_frees_its_memory(odd_folder):
    backend = start(odd_folder)
    backend.advance([row(text(9), 30)])
    arrays = [weakref.ref(each) for each in (backend._model.arena, backend._cache.keys, backend._spaces[0][1].hidden)]
    gc.disable()  # it must not have to wait for a collection
    try:
        del backend
        wait_until(lambda: not any(array() is not None for array in arrays))
    finally:
        gc.enable()


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
@pytest.mark.parametrize(("kind", "precision"), [("kernel", "float32"), ("kernel", "int8"), ("torch", "float32")])
@pytest.mark.parametrize("positions", [60, 250])
def test_kv_bytes_are_resident_bytes(tmp_path, kind, precision, positions):
    folder = random_model(tmp_path / "model", window=1000, heads=8, kv_heads=4, head_size=64, blocks=4)
    backend = start(folder, (kind, "cpu"), precision=precision)
    backend.advance([Row(0, text(positions), cached=0, first_scored=positions)])
    empty, slots = resident_bytes(), np.arange(1, backend.slots)
    for slot in slots:
        backend.copy(0, slot, positions)
    full = resident_bytes()
    for slot in slots:
        backend.clear(slot)
    assert (full - empty, full - resident_bytes()) == pytest.approx([len(slots) * backend.kv_bytes(positions)] * 2, 0.1)
