"""Models by their names on the hub, which is a mock on loopback."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import huggingface_hub
import pytest
import tokenizers
import torch
import transformers

from letterpress.model.locating import open_model
from tests.harness import random_model


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if self.server.is_down:
            return  # the connection closes with no answer
        status, headers, content = self.answer(urlsplit(self.path).path.strip("/").split("/"))
        self.send_response(status)
        for header, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(header, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    do_HEAD = do_GET

    def answer(self, parts):
        parts = parts[2:] if parts[:2] == ["api", "models"] else parts
        if len(parts) < 4:
            return 404, {}, b""
        owner, model, route, revision, *file = parts
        revisions = self.server.repositories.get(f"{owner}/{model}")
        if revisions is None:
            return 401, {"X-Error-Code": "GatedRepo" if model == "gated" else "RepoNotFound"}, b""
        if revision not in revisions:
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        commit, files = revisions[revision]
        if route == "revision":
            return 200, {}, json.dumps({"id": f"{owner}/{model}", "sha": commit}).encode()
        if route == "tree":
            tree = [{"type": "file", "path": name, "size": len(files[name]), "oid": sha(files[name])} for name in files]
            return 200, {}, json.dumps(tree).encode()
        if file[0] not in files or file[0] in self.server.unreachable:
            return 404, {}, b""  # as from a mirror, it gives no reason
        return 200, {"X-Repo-Commit": commit, "ETag": sha(files[file[0]])}, files[file[0]]

    def log_message(self, *arguments):
        pass


def sha(content):
    return hashlib.sha1(content).hexdigest()


# The hub's client reads its settings when it is imported, so it gets a process of its own.
OPEN_EACH_LINE = """
import sys
from letterpress.model.errors import LetterpressError
from letterpress.model.locating import open_model
for line in sys.stdin:
    try:
        model = open_model(line.strip())
        print(model.name, model.fingerprint, model.tokenizer.has_chat_template, "torch" in sys.modules, flush=True)
    except LetterpressError as error:
        print(*str(error).splitlines(), flush=True)
"""


class Hub(ThreadingHTTPServer):
    def __init__(self, home):
        super().__init__(("127.0.0.1", 0), Handler)
        self.repositories, self.requests, self.unreachable, self.is_down = {}, [], set(), False
        self.url, self.home = f"http://127.0.0.1:{self.server_port}", home
        environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        environment |= {"HF_ENDPOINT": self.url, "HF_HOME": str(home), "NO_PROXY": "127.0.0.1"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.user = subprocess.Popen([sys.executable, "-c", OPEN_EACH_LINE], env=environment, cwd=home, **pipes)

    def push(self, name, folder, branch="main"):
        files = {path.name: path.read_bytes() for path in sorted(Path(folder).iterdir())}
        commit = sha(b"".join(files.values()))
        self.repositories.setdefault(name, {}).update(dict.fromkeys([branch, commit], (commit, files)))

    def publish(self, name, folder, branch="main"):
        """Push a sound model, and return what `open` should say of it."""
        self.push(name, folder, branch)
        has_template = (folder / "chat_template.jinja").exists()
        return f"{name} {open_model(str(folder)).fingerprint} {has_template} False"

    def open(self, name):
        self.requests.clear()
        print(name, file=self.user.stdin, flush=True)
        return self.user.stdout.readline().strip()

    def fetched(self):
        return {path.rpartition("/")[2] for path in self.requests if "/resolve/" in path}

    def cache(self, name, *files):
        """Fetch single files, as transformers and `hf download` do."""
        for file in files:
            huggingface_hub.hf_hub_download(name, file, endpoint=self.url, cache_dir=self.home / "hub", token=False)


@pytest.fixture(scope="module")
def running_hub(tmp_path_factory):
    with Hub(tmp_path_factory.mktemp("home")) as hub, hub.user:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        yield hub
        hub.user.kill()
        hub.shutdown()


@pytest.fixture
def hub(running_hub):
    running_hub.unreachable, running_hub.is_down = set(), False
    return running_hub


def save(folder, heads=2, **options):
    """Models that differ in `heads` have tensors of the same shapes, so a mix of their files would open."""
    torch.manual_seed(heads)
    sizes = {"vocab_size": 257, "n_positions": 8, "n_embd": 8, "n_layer": 1, "bos_token_id": 0, "eos_token_id": 0}
    transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, n_head=heads)).save_pretrained(folder, **options)
    subwords = tokenizers.ByteLevelBPETokenizer()
    subwords.train_from_iterator(["a"], 257, special_tokens=["<|endoftext|>"], show_progress=False)
    subwords.save(f"{folder}/tokenizer.json")
    subwords.save_model(folder)
    Path(folder, "chat_template.jinja").write_text("{{ messages[0].content }}")
    return Path(folder)


SMALL_FILES = {"config.json", "generation_config.json", "tokenizer.json", "chat_template.jinja"}


@pytest.mark.parametrize("shard_size", ["1GB", "5KB"])
def test_only_the_needed_files_are_fetched_and_then_the_hub_is_not_asked(hub, shard_size):
    folder, name = save("theirs", max_shard_size=shard_size), f"owner/{shard_size}"
    for spare in ("pytorch_model.bin", "consolidated.safetensors", "model.onnx", "modeling.py"):
        (folder / spare).write_text(spare)
    expected = hub.publish(name, folder)
    assert hub.open(name) == expected
    assert hub.fetched() == SMALL_FILES | {path.name for path in folder.glob("model*.safetensors*")}
    hub.is_down = True
    assert (hub.open(name), hub.requests) == (expected, [])


def test_a_cached_model_stays_at_its_commit_until_it_is_updated(hub):
    old = hub.publish("owner/moving", save("old"))
    assert hub.open("owner/moving") == old
    new = hub.publish("owner/moving", save("new", heads=4))
    assert hub.open("owner/moving") == old != new
    hub.cache("owner/moving", "config.json")
    assert hub.open("owner/moving") == new


def test_an_old_config_is_not_joined_to_new_weights(hub):
    hub.push("owner/moved", save("old"))
    hub.cache("owner/moved", "config.json")
    new = hub.publish("owner/moved", save("new", heads=4))
    assert hub.open("owner/moved") == new


@pytest.mark.parametrize("cached", [[], ["config.json", "tokenizer.json", "model.safetensors"]])
def test_a_file_that_cannot_be_fetched_does_not_count_as_absent(hub, cached):
    name = f"owner/broken-{len(cached)}"
    expected = hub.publish(name, save("theirs"))
    hub.cache(name, *cached)
    hub.unreachable = {"chat_template.jinja"}
    assert "did not give all its files" in hub.open(name)
    hub.is_down = True
    assert "did not give all its files" in hub.open(name)
    hub.unreachable, hub.is_down = set(), False
    assert hub.open(name) == expected


def test_another_programs_copy_is_used_with_or_without_the_hub(hub):
    old = hub.publish("owner/shared", save("old"))
    hub.cache("owner/shared", *SMALL_FILES, "model.safetensors")
    hub.push("owner/shared", save("new", heads=4))
    hub.is_down = True
    assert (hub.open("owner/shared"), len(hub.requests)) == (old, 1)
    hub.is_down = False
    assert hub.open("owner/shared") == old
    assert (hub.open("owner/shared"), hub.requests) == (old, [])


def test_no_weights_are_fetched_for_a_type_that_is_not_served(hub):
    folder = save("theirs")
    (folder / "config.json").write_text('{"model_type": "bert"}')
    hub.push("owner/bert", folder)
    assert "is a bert model" in hub.open("owner/bert")
    assert hub.fetched() == {"config.json"}


def test_a_damaged_copy_says_how_to_update_it(hub):
    folder = save("theirs")
    (folder / "tokenizer.json").write_text("{")
    hub.push("owner/damaged", folder, "v1")
    assert "hf download owner/damaged config.json --revision v1" in hub.open("owner/damaged@v1")


def test_a_letterpress_folder_is_served_by_its_hub_name(hub):
    expected = hub.publish("owner/ours", random_model(Path("ours")))
    assert hub.open("owner/ours") == expected


def test_revisions_prefixes_and_failures(hub):
    expected = hub.publish("mine/model", save("theirs"), "v1")
    (hub.home / "mine").mkdir()
    assert hub.open("hf:mine/model@v1") == expected
    assert "write hf:mine/model@v1" in hub.open("mine/model@v1")
    assert "no branch, tag or commit named v2" in hub.open("hf:mine/model@v2")
    assert "accept its terms" in hub.open("owner/gated")
    assert "no folder of that name here, and no public model" in hub.open("models/typo")
