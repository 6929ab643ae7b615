"""The Compose and Kubernetes files, as their own tools read them, and a folder mounted for another user."""

import json
import os
import re
import shutil
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from letterpress.service.settings import Settings
from tests.deployment.programs import DEPLOY
from tests.harness import COMMAND, ROOT, random_model, serving_process, wait_until

pytestmark = pytest.mark.deployment


def compose_services(*overrides, folder=ROOT, **shell):
    """The services as Compose would start them from `folder`, with these variables in the shell."""
    compose = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    files = [f"--file={path}" for path in (ROOT / "docker-compose.yml", *overrides)]
    options = [f"--project-directory={folder}", "--profile=grafana"]
    config = subprocess.check_output([*compose, *files, *options, "config", "--format=json"], env=os.environ | shell)
    return json.loads(config.replace(b"$$", b"$"))["services"]  # `config` doubles each dollar sign


def api_key_under_compose(**shell):
    """The key that the service would get, or None if the check before it fails."""
    services = compose_services(folder=Path.cwd(), **shell)
    assert services["letterpress"]["depends_on"]["check-api-key"]["condition"] == "service_completed_successfully"
    check = subprocess.run(services["check-api-key"]["command"], capture_output=True, text=True)
    if check.returncode:
        assert "put the key in single quotes" in check.stderr
        return None
    return services["letterpress"]["environment"]["LETTERPRESS_API_KEY"]


@pytest.mark.parametrize("overrides", [[], ["compose.replicas.yml"], ["compose.gpu.yml"]])
def test_compose_files_are_valid_and_publish_on_loopback_only(overrides):
    services = compose_services(*(DEPLOY / name for name in overrides)).values()
    published = [(port["host_ip"], port["target"]) for service in services for port in service.get("ports", [])]
    assert sorted(published) == [("127.0.0.1", port) for port in (3000, 8000, 9090)]
    mounts = [volume for service in services for volume in service.get("volumes", []) if volume["type"] == "bind"]
    assert all(Path(mount["source"]).exists() for mount in mounts)


@pytest.mark.parametrize(
    ("typed", "key"),
    [
        ("plain", "plain"),
        ('"in quotes" # costs $nothing', "in quotes"),
        ("plain  # costs $nothing", "plain"),
        ("'ab$cd$$e'", "ab$cd$$e"),
        ("ab$1-$", "ab$1-$"),
    ],
)
def test_compose_and_make_run_get_the_same_api_key(typed, key):
    Path(".env").write_text(f"# LETTERPRESS_API_KEY=an$old\nLETTERPRESS_API_KEY={typed}\n")
    assert api_key_under_compose() == Settings.read().api_key.get_secret_value() == key


@pytest.mark.parametrize("typed", ["ab$cd", "$abcd", '"ab$cd"', '"a b$_c"', "a#b$$c", " ab$cd # a note"])
@pytest.mark.parametrize("line", ["LETTERPRESS_API_KEY={}\n", "\ufeffexport LETTERPRESS_API_KEY ={}\r\n"])
def test_compose_refuses_an_api_key_that_it_would_cut(line, typed):
    Path(".env").write_text(line.format(typed))
    assert api_key_under_compose() is None


def test_compose_needs_no_env_file_and_takes_a_key_from_the_shell():
    assert api_key_under_compose() == ""
    assert api_key_under_compose(LETTERPRESS_API_KEY="ab$cd") == "ab$cd"


def test_with_composes_settings_all_of_the_models_folder_is_served_and_reloaded(tmp_path):
    service = compose_services(folder=tmp_path, LETTERPRESS_MODEL="models")["letterpress"]
    home = re.findall("WORKDIR (.+)", (ROOT / "Dockerfile").read_text().partition(" AS service")[2])[0]
    mounts = {volume["target"]: volume["source"] for volume in service["volumes"]}
    models = Path(mounts[f"{home}/models"])
    random_model(models / "names")
    random_model(models / "towns")
    shutil.copy(ROOT / "models/.gitignore", models)

    def names():
        return sorted(model["id"] for model in served.get("/v1/models").json()["data"])

    environment = os.environ | {"LETTERPRESS_MODEL": service["environment"]["LETTERPRESS_MODEL"]}
    with serving_process(tmp_path / "log", env=environment) as served:
        assert names() == ["names", "towns"]
        random_model(models / "rivers")
        served.process.send_signal(signal.SIGHUP)
        wait_until(lambda: names() == ["names", "rivers", "towns"])


def test_with_composes_settings_a_python_file_in_the_models_folder_is_served(tmp_path):
    environment = compose_services(folder=tmp_path, LETTERPRESS_MODEL="models/mine.py")["letterpress"]["environment"]
    models = tmp_path / "models"
    models.mkdir()
    (models / "design.py").write_text("from torch.nn import Embedding as Bigram")
    (models / "mine.py").write_text("from design import Bigram\nmodel, vocabulary = Bigram(3, 3), 'abc'")
    with serving_process(
        tmp_path / "log", env=os.environ | {"LETTERPRESS_MODEL": environment["LETTERPRESS_MODEL"]}
    ) as served:
        assert served.generate(model="mine", prompt="a", max_tokens=5)["usage"]["completion_tokens"] == 5
    assert sorted(path.name for path in models.iterdir()) == ["design.py", "mine.py"]  # the mount is read-only


def test_a_folder_that_the_service_may_not_read_is_refused_with_a_remedy_that_works():
    """To the container's user, the mode 0600 that save_pretrained gives is what 0200 is to the owner."""
    folder = random_model(Path("mounted"))
    (folder / "model.safetensors").chmod(0o200)
    unprivileged = ["setpriv", "--bounding-set=-all"] if os.geteuid() == 0 else []  # as Compose's cap_drop

    refused = subprocess.run([*unprivileged, COMMAND, "serve", "--model", folder], capture_output=True, text=True)
    assert refused.returncode != 0 and len(refused.stderr.splitlines()) == 1
    remedy = re.search(r"chmod -R \S+", refused.stderr)[0]
    subprocess.run([*remedy.split(), folder], check=True)
    assert (folder / "model.safetensors").stat().st_mode & stat.S_IROTH


def test_the_kubernetes_manifests_fit_the_schema():
    command = [Path(COMMAND).with_name("kubernetes-validate"), "--strict", DEPLOY / "kubernetes/letterpress.yaml"]
    assert subprocess.check_output(command, text=True, stderr=subprocess.STDOUT).count("passed for resource") == 4


def pick_models(names):
    command = [sys.executable, DEPLOY / "pick_models.py", "picked"]
    return subprocess.run(command, env=os.environ | {"LETTERPRESS_MODEL": names}, capture_output=True, text=True)


def test_a_python_file_is_baked_in_with_its_folder():
    for name in ("models/mine/model.py", "models/mine/weights.pt", "models/other/notes.txt"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()
    assert pick_models("./models/mine/model.py,story,owner/name").returncode == 0
    assert sorted(path.name for path in Path("picked").rglob("*.*")) == ["model.py", "weights.pt"]


@pytest.mark.parametrize(
    ("name", "remedy"),
    [("runs/typo", "write hf:runs/typo"), *((name, "such as models/") for name in ("mine.py", ".", "../up", "/usr"))],
)
def test_what_cannot_be_baked_in_is_refused_with_a_remedy(name, remedy):
    Path("runs").mkdir()
    Path("mine.py").touch()
    assert remedy in pick_models(name).stderr
