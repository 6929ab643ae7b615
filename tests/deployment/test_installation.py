"""Letterpress as pip installs it, with no constraints file, beside a user's own model.py and service.py.

Every package comes from the index but torch and its CUDA libraries, which are gigabytes: each environment links to
this one's.
"""

import importlib.metadata
import os
import re
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile
from pathlib import Path

import pytest

from tests.harness import ROOT, serving_process

pytestmark = [pytest.mark.deployment, pytest.mark.timeout(900)]

LINKED = re.compile(r"torch|triton|(nvidia|cuda)-.*")
GENERATE = 'import letterpress; print(letterpress.load("shakespeare").generate("ROMEO:", seed=2).text, end="")'


class Environment:
    """A new virtual environment that holds only torch."""

    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self.python, self.command = folder / "bin/python", folder / "bin/letterpress"
        self.variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        self.variables["LETTERPRESS_CACHE_DIR"] = str(folder / "kernel")

        site = Path(sysconfig.get_path("purelib", "venv", vars={"base": folder}))
        linked = [each for each in importlib.metadata.distributions() if LINKED.fullmatch(each.name)]
        for path in {each.locate_file(file.parts[0]) for each in linked for file in each.files}:
            if path.name not in ("..", "__pycache__"):
                (site / path.name).symlink_to(path)

    def run(self, *command):
        return subprocess.check_output([*map(str, command)], env=self.variables, text=True)

    def pip(self, *arguments):
        return self.run(sys.executable, "-m", "pip", "--python", self.python, *arguments)

    def install(self, *requirements):
        self.pip("uninstall", "--yes", "letterpress")
        self.pip("install", "--no-compile", *requirements)
        return self

    def serving(self, *options):
        return serving_process(Path("serve.log"), *options, command=[self.command], env=self.variables)


def lower_bounds():
    """Each requirement in pyproject.toml but torch, pinned to the oldest release that it allows."""
    requirements = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    bounds = [re.match(r"([\w-]+)>=([\d.]+)", requirement).groups() for requirement in requirements]
    return [f"{name}=={oldest}" for name, oldest in bounds if name != "torch"]


@pytest.fixture(autouse=True)
def users_own_modules(own_folder_and_signals):
    for name in ("model.py", "service.py"):
        Path(name).write_text("raise SystemExit('Letterpress imported a module of the user')")


@pytest.fixture(scope="module")
def wheel(repository):
    """`python -m build` makes an sdist, and then the wheel from that."""
    subprocess.run([sys.executable, "-m", "build", repository], check=True)
    (wheel,) = repository.glob("dist/*.whl")
    return wheel


@pytest.fixture(scope="module")
def newest(tmp_path_factory):
    return Environment(tmp_path_factory.mktemp("newest"))


@pytest.fixture(scope="module", params=["wheel", "git URL", "oldest versions"])
def installed(request, tmp_path_factory, newest, repository, wheel):
    if request.param == "oldest versions":
        return Environment(tmp_path_factory.mktemp("oldest")).install(wheel, *lower_bounds())
    return newest.install(wheel if request.param == "wheel" else f"git+{repository.as_uri()}")


def test_a_wheel_holds_all_of_the_source_and_weights_under_one_name(repository, wheel):
    sources = [path for top in ("model", "service", "weights") for path in (repository / top).rglob("*")]
    expected = {f"letterpress/{path.relative_to(repository)}" for path in sources if path.is_file()}
    with zipfile.ZipFile(wheel) as archive:
        files = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert files == expected | {"letterpress/__init__.py", "letterpress/py.typed"}


def test_the_library_the_service_and_the_command_give_the_checkouts_text(installed, client):
    text = client.generate(prompt="ROMEO:", seed=2)["text"]
    assert installed.run(installed.python, "-c", GENERATE) == text
    with installed.serving() as served:
        assert served.generate(prompt="ROMEO:", seed=2)["text"] == text
        assert text in installed.run(installed.command, "generate", "ROMEO:", "--seed", 2, "--url", served.url)
        for route in ("/", "/playground/views/text.js", "/docs/files/swagger-ui.css", "/openapi.json", "/metrics"):
            assert served.get(route).is_success


def test_a_model_is_trained_and_served(installed):
    Path("names.txt").write_text("ada\nbob\n" * 10)
    installed.run(installed.command, "train", "names.txt", "--lines", "--steps", 2, "--out", "names")
    with installed.serving("--model", "names") as served:
        assert set(served.generate(seed=1)["text"]) <= set("abdo\n")


@pytest.mark.hub
def test_distilgpt2_is_served(installed):
    with installed.serving("--model", "distilbert/distilgpt2") as served:
        assert served.generate(prompt="The United States of", temperature=0, max_tokens=1)["text"] == " America"


def test_an_editable_install_needs_no_links(newest, repository, client):
    newest.install("--editable", repository)
    assert newest.run(newest.python, "-c", GENERATE) == client.generate(prompt="ROMEO:", seed=2)["text"]
