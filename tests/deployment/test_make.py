"""The Makefile with the real make and pip, on a toy project whose two indexes are on loopback."""

import functools
import http.server
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.deployment.programs import dropping_packets, serving_http
from tests.harness import ROOT, free_port

pytestmark = pytest.mark.deployment

PYPROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
BACKEND = """
import glob, shutil

def build_editable(folder, *_):
    wheel, = glob.glob("*.whl")
    shutil.copy(wheel, folder)
    return wheel
"""
# The toy's `letterpress` command prints the build of torch that it was given.
TOY = {
    "toy.py": "from importlib.metadata import version\ndef main(): print(version('torch'))",
    "letterpress-1.dist-info/entry_points.txt": "[console_scripts]\nletterpress = toy:main",
}
CPU_BUILD, CUDA_BUILD = "2+cpu", "2"


def write_wheel(folder, name, version, metadata="", files=None):
    folder.mkdir(parents=True, exist_ok=True)
    info = f"{name}-{version}.dist-info"
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{metadata}")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any")
        wheel.writestr(f"{info}/RECORD", "")
        for path, text in (files or {}).items():
            wheel.writestr(path, text)


def write_script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


@pytest.fixture
def make_run(tmp_path):
    """Lays out the toy project here, and gives a function that runs `make run` and returns what it printed."""
    for name in ("Makefile", ".python-version"):
        shutil.copy(ROOT / name, ".")
    Path("pyproject.toml").write_text(PYPROJECT)
    Path("backend.py").write_text(BACKEND)
    Path("constraints.txt").write_text("torch==2")
    write_script(tmp_path / "bin/python3", "exit 1")  # the default Python is another version, and must not be used
    write_script(tmp_path / "bin/python3.14", f'exec {sys.executable} "$@"')
    write_wheel(tmp_path, "letterpress", "1", "Requires-Dist: torch", TOY)
    write_wheel(tmp_path / "indexes/default/torch", "torch", CUDA_BUILD)
    write_wheel(tmp_path / "indexes/cpu/torch", "torch", CPU_BUILD)

    def run(*variables, has_driver=False, succeeds=True):
        write_script(tmp_path / "bin/nvidia-smi", "true" if has_driver else "false")
        environment = {
            "PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}",
            "TORCH_INDEX": f"http://127.0.0.1:{port}/cpu",
            "PIP_INDEX_URL": f"http://127.0.0.1:{port}/default",
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "PIP_NO_CACHE_DIR": "1",
        }
        done = subprocess.run(["make", "-s", "run", *variables], env=environment, capture_output=True, text=True)
        assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
        return (done.stdout if succeeds else done.stderr).splitlines()

    with serving_http(functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "indexes")) as port:
        yield run


@pytest.mark.parametrize(("has_driver", "build"), [(False, CPU_BUILD), (True, CUDA_BUILD)])
def test_torch_is_built_for_the_machine_and_installed_once(make_run, has_driver, build):
    assert make_run(has_driver=has_driver)[-1] == build
    assert make_run(has_driver=has_driver) == [build]


def test_the_default_index_is_enough_when_the_cpu_index_refuses(make_run):
    assert make_run(f"TORCH_INDEX=http://127.0.0.1:{free_port()}")[-1] == CUDA_BUILD


def test_the_default_index_is_enough_when_the_cpu_index_is_silent(make_run):
    with dropping_packets() as port:
        assert make_run(f"TORCH_INDEX=http://127.0.0.1:{port}")[-1] == CUDA_BUILD


def test_a_missing_python_is_named_with_a_way_to_install_it(make_run):
    cause, remedy, *_ = make_run("PYTHON=no-such-python", succeeds=False)
    assert "needs Python 3.14, and no-such-python is missing" in cause
    assert "pyenv install 3.14" in remedy


@pytest.mark.parametrize("version", [(3, 13, 0), (3, 15, 0)])
def test_an_unsupported_python_is_named_and_its_venv_is_replaced(make_run, tmp_path, version):
    pretend = f"import sys; sys.version_info = {version}"
    python = write_script(tmp_path / "bin/other-python", f'exec {sys.executable} -c "{pretend}; $2"')
    assert "other-python is missing or is another version" in make_run(f"PYTHON={python}", succeeds=False)[0]
    assert not Path(".venv").exists()

    Path(".venv/bin").mkdir(parents=True)
    shutil.copy(python, ".venv/bin/python")
    write_script(Path(".venv/bin/pip"), "true")
    assert make_run()[-1] == CPU_BUILD


def test_a_venv_is_replaced_when_its_install_failed_or_its_python_is_gone(make_run):
    Path("constraints.txt").write_text("torch==404")
    make_run(succeeds=False)
    Path(".venv/leftover").touch()
    Path("constraints.txt").write_text("torch==2")
    assert make_run()[-1] == CPU_BUILD
    assert not Path(".venv/leftover").exists()

    for python in Path(".venv/bin").glob("python*"):
        python.unlink()
    assert make_run()[-1] == CPU_BUILD


def test_a_venv_of_your_own_is_kept_even_when_an_install_fails(make_run):
    subprocess.run([sys.executable, "-m", "venv", ".venv"], check=True)
    Path(".venv/mine").touch()
    Path("constraints.txt").write_text("torch==404")
    make_run(succeeds=False)
    Path("constraints.txt").write_text("torch==2")
    assert make_run()[-1] == CPU_BUILD
    assert Path(".venv/mine").exists()
