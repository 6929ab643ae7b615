"""The examples in the README and the docs run, and give what they say."""

import json
import os
import re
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
from tests.service.hosts import hosting


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_readmes_commands_print_what_it_shows(client):
    examples = [each for block in blocks("README.md", "console") for each in block.split("$ ")[1:]]
    assert len(examples) >= 3
    for example in examples:
        command, shown = example.split("\n", 1)
        environment = os.environ | {
            "PATH": f"{Path(COMMAND).parent}:{os.environ['PATH']}",
            "LETTERPRESS_PORT": str(client.port),
        }
        printed = subprocess.check_output(
            command.replace("localhost:8000", client.url), shell=True, env=environment, text=True
        )
        if command.startswith("curl"):
            reply, expected = (
                json.loads(text, parse_float=lambda digits: round(float(digits), 2)) for text in (printed, shown)
            )
            assert reply == expected
        else:
            assert printed == shown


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
    lines = [
        line.split("#")[0].split()[1:]
        for block in blocks("README.md", "sh")
        for line in block.splitlines()
        if re.match("letterpress (import|train)", line)
    ]
    assert len(lines) == 2
    for arguments in lines:
        letterpress(*arguments, *(["--steps", 2] if arguments[0] == "train" else []))
        with serving(arguments[arguments.index("--out") + 1]) as client:
            assert client.generate(max_tokens=1)["usage"]["completion_tokens"] == 1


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


def test_every_setting_is_documented_and_every_link_leads_somewhere():
    assert [
        name for name in Settings.model_fields if f"`{name}`" not in (ROOT / "docs/operations.md").read_text()
    ] == []
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page, target)
