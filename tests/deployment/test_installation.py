"""Letterpress as pip installs it, with no constraints file, beside a user's own model.py and service.py.

Every package comes from the index but torch, whose default build is gigabytes: each environment links to this one's.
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

GENERATE = 'import letterpress; print(letterpress.load("shakespeare").generate("ROMEO:", seed=2).text, end="")'


class Environment:
    """A new virtual environment that holds only torch."""

    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self.python, self.command = folder / "bin/python", folder / "bin/letterpress"
        self.variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        self.variables["LETTERPRESS_CACHE_DIR"] = str(folder / "kernel")

        site = Path(sysconfig.get_path("purelib", "venv", vars={"base": folder}))
        torch = importlib.metadata.distribution("torch")
        for name in {file.parts[0] for file in torch.files} - {".."}:
            (site / name).symlink_to(torch.locate_file(name))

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


def build_wheel(source, *options):
    subprocess.run([sys.executable, "-m", "build", *options, source], check=True)
    (wheel,) = source.glob("dist/*.whl")
    return wheel


def package_files(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist() if ".dist-info/" not in name}


@pytest.fixture(autouse=True)
def users_own_modules(own_folder_and_signals):
    for name in ("model.py", "service.py"):
        Path(name).write_text("raise SystemExit('Letterpress imported a module of the user')")


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the working tree, uncommitted changes included."""
    folder = tmp_path_factory.mktemp("repository")
    git = ["git", f"--git-dir={folder}/.git", f"--work-tree={ROOT}", "-c", "user.name=test", "-c", "user.email=test"]
    subprocess.run(["git", "init", "--quiet", folder], check=True)
    subprocess.run([*git, "add", "--all"], cwd=ROOT, check=True)
    subprocess.run([*git, "commit", "--quiet", "--no-gpg-sign", "--message=test"], cwd=ROOT, check=True)
    subprocess.run(["git", "reset", "--quiet", "--hard"], cwd=folder, check=True)
    return folder


@pytest.fixture(scope="module")
def wheel(repository):
    """`python -m build` makes an sdist, and then the wheel from that."""
    return build_wheel(repository)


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
    expected |= {f"letterpress/{path.name}" for path in repository.glob("src/letterpress/*") if path.is_file()}
    assert "letterpress/py.typed" in expected
    assert set(package_files(wheel)) == expected


def test_the_files_that_the_dockerfile_copies_build_the_same_wheel(repository, wheel, tmp_path):
    copies = re.findall(r"^COPY (?!--from)(.+) \S+$", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
    names = " ".join(copies).split()
    assert {f"!{name}" for name in names} <= set((ROOT / ".dockerignore").read_text().split())
    source = tmp_path / "source"
    source.mkdir()
    subprocess.run(["git", f"--work-tree={source}", "restore", *names], cwd=repository, check=True)  # links stay links
    assert package_files(build_wheel(source, "--wheel")) == package_files(wheel)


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
