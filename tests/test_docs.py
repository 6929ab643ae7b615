"""The examples in the README and the docs run, and give what they say."""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

from letterpress.model.gpt import GPT
from letterpress.model.storage.folder import read_model
from letterpress.service.settings import Settings
from tests.harness import COMMAND, LETTERS, ROOT, SHAKESPEARE, Client, letterpress, serving
from tests.model.layouts import NANOGPT, state_dict
from tests.model.own_designs import Transformer, built, own_text
from tests.service.chat_models import chat_model
from tests.service.hosts import hosting


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def shell(script, client):
    """Run a script that expects the service on port 8000, and return what it printed."""
    path = f"{Path(COMMAND).parent}:{os.environ['PATH']}"
    return subprocess.check_output(
        ["bash", "-ec", script.replace("localhost:8000", f"127.0.0.1:{client.port}")],
        env=os.environ | {"PATH": path, "LETTERPRESS_PORT": str(client.port)},
        text=True,
    )


def commands(page, name):
    """The arguments of each `letterpress NAME` command on the page."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith(f"letterpress {name} ")]


def json_with_two_decimals(text):
    return json.loads(text, parse_float=lambda digits: round(float(digits), 2))


@pytest.mark.parametrize("page", ["README.md", "docs/command-line.md", "docs/steering.md"])
def test_the_commands_print_what_the_page_shows(page):
    examples = [each for block in blocks(page, "console") for each in block.split("$ ")[1:]]
    assert examples
    with serving() as fresh:  # its metrics count only these requests
        for example in examples:
            command, shown = example.split("\n", 1)
            read = json_with_two_decimals if shown.startswith("{") else str
            assert read(shell(command, fresh)) == read(shown)


def test_the_command_line_pages_commands(client):
    one_text, whole_files = blocks("docs/command-line.md", "sh")
    assert shell(one_text, client).startswith(
        f"ROMEO:{client.generate(prompt='ROMEO:', seed=7, max_tokens=80)['text']}"
    )
    lines = ["To be", "Tu bi"]
    Path("lines.txt").write_text("\n".join(lines))
    for (_, *arguments), field in zip(map(str.split, whole_files.splitlines()), ("text", "prompt"), strict=True):
        printed = letterpress(*arguments[: arguments.index(">")])
        assert [json.loads(line)[field] for line in printed.splitlines()] == lines


def test_the_api_pages_requests_succeed(client):
    scripts = blocks("docs/api.md", "sh")
    assert len(scripts) >= 7
    for script in scripts:
        assert shell(script.replace("curl ", "curl --fail "), client)


@pytest.mark.parametrize(
    ("page", "design"), [("README.md", "kernel"), ("README.md", "module"), ("docs/your-model.md", "")]
)
def test_the_lines_that_serve_your_own_model(page, design, capsys):
    model = built(Transformer, parallel=design != "kernel")
    letters = LETTERS.replace("abcde", "ROME:")
    own = own_text(model, "abcdbe", 200, seed=2).translate(str.maketrans("abcde", "ROME:"))
    names = {"model": model.train(), "stoi": {letter: token for token, letter in enumerate(letters)}}
    exec(blocks(page, "python")[0].replace("serve()", "serve(port=0)"), names)
    with names["server"] as server, Client(server.port) as client:
        assert client.generate(prompt="ROMEO:", seed=2, temperature=1)["text"] == own
    assert capsys.readouterr().out == (design and f"{design}\n") + f"{own}\n"


def test_the_readmes_ways_to_a_model_of_your_own(play):
    torch.save(state_dict(SHAKESPEARE, NANOGPT), "model.pt")
    Path("input.txt").write_text(play)
    Path("names.txt").write_text("ada\nbob\n" * 10)
    (importing,), (training,), (serve,) = (commands("README.md", name) for name in ("import", "train", "serve"))
    letterpress(*importing)
    letterpress(*training, "--steps", 2)
    with serving(serve[2::2]) as client:
        assert [model["id"] for model in client.get("/v1/models").json()["data"]] == ["mine", "names"]


def test_the_training_pages_commands(play):
    for name in ("story.txt", "book.txt"):
        Path(name).write_text(play[:2000])
    Path("names.txt").write_text("ada\nbob\n" * 10)
    Path("babies.csv").write_text("Name,Year\n" + "Ada,1815\nBob,1945\n" * 10)
    Path("people.jsonl").write_text('{"name": "Ada", "age": 36}\n{"name": "Bob", "age": 36}\n' * 10)
    for arguments in commands("docs/training.md", "train"):
        assert "Kept step" in letterpress(*arguments, "--steps", 1, "--batch", 2)
    (evaluating,) = commands("docs/training.md", "eval")
    loss, spelling = letterpress(*evaluating, "--samples", 4).splitlines()
    assert "nats per" in loss and "impossible words" in spelling


def test_an_exported_folder_is_sent_to_someone_else(client):
    model = built(Transformer, parallel=False)
    exec(blocks("docs/importing.md", "python")[0], {"model": model, "stoi": LETTERS})
    pack, unpack_and_serve = blocks("docs/sharing.md", "sh")[:2]
    shell(pack, client)
    shutil.rmtree("mine")
    shell(unpack_and_serve.splitlines()[0], client)
    with serving("mine") as theirs:
        text = theirs.generate(prompt="a", max_tokens=20, seed=1, temperature=1)["text"]
    assert text == own_text(model, "a", 20, seed=1)


@pytest.fixture(
    scope="module", params=["random", pytest.param("HuggingFaceTB/SmolLM2-135M-Instruct", marks=pytest.mark.hub)]
)
def chatting(request, tmp_path_factory):
    """A service with the chat model that the docs name, or with a tiny random one that needs no download."""
    model = request.param
    if model == "random":
        chat_model(model := tmp_path_factory.mktemp("models") / "llama", window=2048)
    with serving(model, seed=0) as client:
        yield client


def test_the_chat_guide(chatting, capsys):
    _, curl = blocks("docs/guides/chat.md", "sh")
    assert json.loads(shell(curl, chatting))["choices"][0]["message"]["content"]
    exec(blocks("docs/guides/chat.md", "python")[0].replace("http://localhost:8000", chatting.url), names := {})
    *history, last = names["messages"]
    assert [message["role"] for message in history] == ["system", "user", "assistant", "user"]
    reply = chatting.ask("/v1/chat/completions", messages=history, temperature=0)
    assert last["content"] == reply["choices"][0]["message"]["content"]
    assert capsys.readouterr().out.endswith(last["content"] + "\n")


def test_the_ci_guide(chatting, monkeypatch):
    _, wait_and_export = blocks("docs/guides/ci.md", "sh")[0].split("\n", 1)
    for assignment in shell(f"{wait_and_export}echo; env | grep ^OPENAI_", chatting).splitlines()[1:]:
        monkeypatch.setenv(*assignment.split("=", 1))
    exec(blocks("docs/guides/ci.md", "python")[0], names := {})
    assert isinstance(names["order"].count, int)


def test_the_request_for_json(chatting):
    (curl,) = blocks("docs/steering.md", "sh")
    assert 0 <= json.loads(json.loads(shell(curl, chatting))["text"])["age"] <= 30


@pytest.mark.hub
@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_a_seed_gives_transformers_text(name):
    exec(blocks("docs/hugging-face.md", "python")[0].replace("distilbert/distilgpt2", name), names := {})
    assert names["ours"] and names["theirs"].endswith(names["ours"])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_openai_example(client, capsys):
    exec(blocks("docs/clients.md", "python")[0].replace("http://localhost:8000", client.url), {})
    text = client.generate(prompt="ROMEO:", max_tokens=60, seed=7)["text"]
    printed = capsys.readouterr().out
    assert printed.startswith(text) and len(printed) == 60 + 1 + 200


@pytest.mark.parametrize(("block", "sampler"), [(0, "multinomial"), (1, "cumulative")])
def test_the_notebook_loop_gives_the_services_text(client, block, sampler):
    model = read_model(SHAKESPEARE)
    settings = {"seed": 7, "max_tokens": 140, "temperature": 0.8, "top_k": 20, "sampler": sampler}
    names = {"torch": torch, "model": GPT.from_tensors(model.architecture, model.tensors), "window": 128} | settings
    names["tokens"] = torch.tensor([model.tokenizer.encode("ROMEO:")])
    exec(blocks("docs/api.md", "python")[block], names)
    assert (
        model.tokenizer.decode(names["tokens"][0, 6:].tolist()) == client.generate(prompt="ROMEO:", **settings)["text"]
    )


def test_the_python_example(client, capsys):
    exec(blocks("docs/python.md", "python")[0], {})
    printed = capsys.readouterr().out
    assert printed.startswith(client.generate(prompt="ROMEO:", max_tokens=45, seed=2)["text"])
    assert "\nlord\n" in printed and printed.endswith("(4, 4, 5, 5)\n")


def test_the_python_pages_other_examples(client, capsys):
    _, with_asyncio, serving_, mounting = blocks("docs/python.md", "python")
    exec(with_asyncio, {})
    assert capsys.readouterr().out.startswith(client.generate(prompt="ROMEO:", seed=2)["text"])
    exec(serving_.replace("8000", "0"), {})
    assert capsys.readouterr().out.startswith("http://127.0.0.1:")
    exec(mounting, names := {})
    with hosting(names["app"], "uvicorn with h11", "/lm") as theirs:
        assert theirs.get("/model").json()["limits"]["max_queue"] == 64


def test_every_setting_is_documented():
    page = (ROOT / "docs/operations.md").read_text()
    assert [name for name in Settings.model_fields if f"`{name}`" not in page] == []


def anchors(page):
    """The names that GitHub gives to the page's headings."""
    headings = re.findall("^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
