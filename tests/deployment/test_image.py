"""The Dockerfile, built by buildah from a Windows checkout, and run with an empty cache and no network.

No registry is needed: the base image is Debian's own Python from mmdebstrap, and pip's packages come in a folder.
torch may be a CUDA build of several gigabytes, so it is not copied in. A build borrows the one that the tests have, and
a running container has none.
"""

import contextlib
import importlib.metadata
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import tomllib
import zipfile
from pathlib import Path

import pytest

from letterpress.model.native.instruction_sets import INSTRUCTION_SETS
from tests.harness import ROOT, random_model, serving, wait_until
from tests.model.test_hub import Handler, Hub

pytestmark = [pytest.mark.image, pytest.mark.timeout(1800)]

PYTHON = f"python{(ROOT / '.python-version').read_text().strip()}"
DEBIAN = "forky"  # the first release that has this Python
TORCH = importlib.metadata.distribution("torch")
TORCH_FOLDERS = [path for path in map(TORCH.locate_file, ["functorch", "nvidia", "torch", "torchgen"]) if path.exists()]
TORCH_REQUIRES = [each for each in TORCH.requires if not re.match("cuda|nvidia|triton|.*extra ==", each)]
HUB_TOKEN = "hf_only-for-the-build"
# A network namespace of its own, in which there is only loopback.
WITHOUT_NETWORK = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]


class Buildah:
    """buildah, with a store of its own that holds a base image."""

    def __init__(self, folder, context):
        self.command = ["buildah", f"--root={folder}/store", f"--runroot={folder}/run"]
        self.context, self.wheels = context, folder / "wheels"

    def __call__(self, *arguments):
        return subprocess.check_output([*self.command, *map(str, arguments)], text=True).strip()

    def build(self, tag, *options, **arguments):
        arguments |= {"BASE": "localhost/base", "PIP_NO_INDEX": 1, "PIP_FIND_LINKS": "/wheels"}
        options += (*(f"--build-arg={name}={value}" for name, value in arguments.items()), f"--tag={tag}")
        offline = ["--pull-never", "--isolation=chroot", f"--volume={self.wheels}:/wheels:ro"]
        torch = [f"--volume={folder}:/borrowed/{folder.name}:ro" for folder in TORCH_FOLDERS]
        command = [*self.command, "build", "--layers", "--format=docker", *offline, *torch, *options, self.context]
        subprocess.run(command, check=True)
        return Container(self, tag)


class Container:
    def __init__(self, buildah, image):
        self.name = buildah("from", "--pull-never", image)
        self.config = json.loads(buildah("inspect", "--type=image", image))["Docker"]["config"]
        self.files = Path(buildah("mount", self.name))
        self._run = [*buildah.command, "run", "--isolation=chroot"]

    @contextlib.contextmanager
    def serving(self, *variables):
        """Run the image's own command as its own user. It must be ready with no compile and no check."""
        cache, log = Path("cache").resolve(), Path("log")
        cache.mkdir(exist_ok=True)
        shutil.chown(cache, 10001)
        options = [f"--volume={cache}:/cache", *(f"--env={variable}" for variable in variables)]
        command = [*self._run, *options, self.name, "--", *self.config["Entrypoint"], *self.config["Cmd"]]
        with log.open("w") as file:
            process = subprocess.Popen([*WITHOUT_NETWORK, *command], stderr=file, start_new_session=True)
        try:
            wait_until(lambda: "serving" in log.read_text() or process.poll() is not None, 120)
            assert process.poll() is None, log.read_text()
            self._in_its_network = ["nsenter", f"--net=/proc/{process.pid}/ns/net"]
            yield
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)
            process.wait()
        assert "compiling" not in log.read_text() and '"warning"' not in log.read_text()
        assert [path for path in cache.rglob("*") if path.is_file()] == []

    def run(self, *command):
        return subprocess.check_output([*self._in_its_network, *self._run, self.name, "--", *command], text=True)

    def curl(self, command):
        return json.loads(subprocess.check_output([*self._in_its_network, "sh", "-c", command]))

    def generate(self, **body):
        return self.curl(f"curl -d '{json.dumps(body)}' localhost:8000/generate")


def make_base_image(buildah, root):
    """Like Python's own slim image, it is a minimal Debian with a `python3` in /usr/local/bin."""
    download_settings = subprocess.check_output(["apt-config", "dump", "Acquire"], text=True)  # such as a proxy
    options = [f"--aptopt={download_settings}", "--variant=minbase", f"--include={PYTHON}-venv"]
    subprocess.run(["mmdebstrap", *options, DEBIAN, root], check=True)
    (root / "usr/local/bin/python3").symlink_to(f"/usr/bin/{PYTHON}")
    base = buildah("from", "scratch")
    buildah("add", base, root, "/")
    buildah("config", "--env=PATH=/usr/local/bin:/usr/sbin:/usr/bin", base)
    buildah("commit", "--rm", base, "base")
    shutil.rmtree(root)


def download_all_but_torch(wheels):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    ours = [each for each in project["project"]["dependencies"] if not re.match(r"torch\b", each)]
    options = ["--only-binary=:all:", f"--constraint={ROOT}/constraints.txt", f"--dest={wheels}"]
    requirements = [*project["build-system"]["requires"], *ours, *TORCH_REQUIRES]
    subprocess.run([sys.executable, "-m", "pip", "download", *options, *requirements], check=True)


def write_wheel_that_borrows_torch(wheels):
    """It has the version and the requirements of a CPU build, and only puts /borrowed on Python's path."""
    name = f"torch-{TORCH.version}"
    metadata = ["Metadata-Version: 2.1", "Name: torch", f"Version: {TORCH.version}"]
    metadata += [f"Requires-Dist: {each}" for each in TORCH_REQUIRES]
    with zipfile.ZipFile(wheels / f"{name}-py3-none-any.whl", "w") as wheel:
        wheel.writestr("torch.pth", "/borrowed")
        wheel.writestr(f"{name}.dist-info/METADATA", "\n".join(metadata))
        wheel.writestr(f"{name}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any")
        wheel.writestr(f"{name}.dist-info/RECORD", "")


@pytest.fixture(scope="module")
def buildah(tmp_path_factory, repository):
    folder = tmp_path_factory.mktemp("buildah")
    buildah = Buildah(folder, repository)
    make_base_image(buildah, folder / "debian")
    download_all_but_torch(buildah.wheels)
    write_wheel_that_borrows_torch(buildah.wheels)
    yield buildah
    buildah("rm", "--all")
    buildah("rmi", "--all", "--force")


@pytest.fixture(scope="module")
def plain(buildah):
    return buildah.build("plain")


def test_the_default_base_image_has_the_python_that_is_tested():
    assert f"ARG BASE=python:{PYTHON.removeprefix('python')}-" in (ROOT / "Dockerfile").read_text()


def test_the_image_gives_the_readmes_reply_at_once(plain):
    command, shown = re.search(r"\$ (curl .*/generate)\n([^$`]+)", (ROOT / "README.md").read_text()).groups()
    with plain.serving():
        assert plain.curl(command) == json.loads(shown)
        assert plain.run("id", "-un") == "letterpress\n"
        plain.run(*plain.config["Healthcheck"]["Test"][1:])
    assert not (plain.files / "usr/bin/gcc").exists()
    assert not (plain.files / "borrowed/torch/__init__.py").exists()


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_a_cpu_other_than_the_builders_needs_no_compile_or_check_either(plain, precision):
    with serving("story", precision=precision) as client:
        expected = client.generate(prompt="Once", seed=1)
    settings = {"MODEL": "story", "PRECISION": precision, "INSTRUCTION_SET": list(INSTRUCTION_SETS)[-1]}
    with plain.serving(*(f"LETTERPRESS_{name}={value}" for name, value in settings.items())):
        assert plain.generate(prompt="Once", seed=1) == expected


class PrivateHandler(Handler):
    def answer(self, parts):
        is_allowed = self.headers["Authorization"] == f"Bearer {HUB_TOKEN}"
        return super().answer(parts) if is_allowed else (401, {"X-Error-Code": "RepoNotFound"}, b"")


def test_a_folder_and_a_private_model_from_the_hub_are_baked_in(buildah, tmp_path):
    mine, theirs = random_model(buildah.context / "runs/mine"), random_model(tmp_path / "theirs", blocks=3)
    random_model(buildah.context / "runs/unnamed")
    (mine / "training.pt").write_text("only training needs it")
    (mine / "model.safetensors").chmod(0o600)
    Path("token").write_text(HUB_TOKEN)
    with Hub(tmp_path) as hub, hub.user:
        hub.RequestHandlerClass = PrivateHandler
        hub.push("owner/theirs", theirs)
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        secret = "--secret=id=HF_TOKEN,src=token"
        baked = buildah.build("baked", secret, MODEL="runs/mine,owner/theirs", HF_ENDPOINT=hub.url)
        hub.shutdown()

    with baked.serving(), serving([mine, theirs]) as client:
        for name, folder in (("mine", mine), ("owner/theirs", theirs)):
            expected = client.generate(model=folder.name, prompt="a", seed=1)["text"]
            assert baked.generate(model=name, prompt="a", seed=1)["text"] == expected
        assert baked.run("id", "-un") == "letterpress\n"
    runs = baked.files / "home/letterpress/runs"
    assert {str(path.relative_to(runs)) for path in runs.rglob("*")} == {
        "mine",
        "mine/config.json",
        "mine/model.safetensors",
    }
    written = [baked.files / name for name in ("cache", "home", "opt/letterpress/share", "root", "run", "tmp")]
    assert subprocess.run(["grep", "-rq", HUB_TOKEN, *written]).returncode == 1
