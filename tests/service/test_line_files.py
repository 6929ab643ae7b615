"""letterpress score FILE, generate --prompts FILE and generate -."""

import json
import math
import os
import pty
import subprocess
from pathlib import Path

import pytest
from typer.testing import CliRunner

from letterpress.model.errors import LetterpressError
from letterpress.service.cli import commands, line_files
from tests.harness import COMMAND, letterpress, random_model, serving
from tests.oracle import Oracle

LINES = ["a red cap", "", "noon, or a longer line, prolonged.", " ham ", "b"] * 8


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return random_model(tmp_path_factory.mktemp("models") / "lines", lines=True)


@pytest.fixture(scope="module")
def service(folder):
    with serving(folder) as client:
        yield client


@pytest.fixture(params=["--model", "--url"])
def source(request, folder, service):
    return request.param, folder if request.param == "--model" else service.url


def objects(*arguments):
    return [json.loads(line) for line in letterpress(*arguments).splitlines()]


def expected_score(oracle, line, end="\n"):
    text, first = line + end, int(oracle.start is None)
    chances = [oracle.probabilities(text[:at])[oracle.letters.index(text[at])] for at in range(first, len(text))]
    logprob = sum(map(math.log, chances))
    figures = {"bits_per_letter": -logprob / math.log(2) / len(chances), "logprob": logprob}
    return pytest.approx({"text": line} | figures, abs=1e-4)


def test_on_a_model_of_lines_each_is_scored_with_its_end(folder, source):
    Path("lines.txt").write_text("\n".join(LINES[1:]) + "\n")
    oracle = Oracle(folder)
    expected = {line: expected_score(oracle, line) for line in set(LINES)}
    assert objects("score", "lines.txt", *source) == [expected[line] for line in LINES[1:]]


def test_on_running_text_each_line_is_a_text_of_its_own(odd_folder):
    Path("lines.txt").write_text("\n".join(LINES[:4]))
    first, blank, *others = objects("score", "lines.txt", "--model", odd_folder)
    assert [first, *others] == [expected_score(Oracle(odd_folder), line, end="") for line in LINES[:4] if line]
    assert blank == {"text": "", "bits_per_letter": None, "logprob": None}


def test_a_bad_line_gets_its_own_error_and_its_number(folder, source, monkeypatch):
    monkeypatch.setattr(line_files, "MAX_LINE_LENGTH", 50_000)
    bad = {b"a 7": "lacks '7' at position 2", b"caf\xe9": "not UTF-8", b"a\0": "NUL", b"a" * 40_000: "limit is 32,768"}
    bad[b"a" * 200_000] = "more than 50,000 characters"
    Path("lines.txt").write_bytes(b"".join(b"ham\n%s\n\n" % line for line in bad))
    printed, oracle = objects("score", "lines.txt", *source), Oracle(folder)
    assert printed[::3] == [expected_score(oracle, "ham")] * 5 and printed[2::3] == [expected_score(oracle, "")] * 5
    for number, each, cause in zip(range(2, 15, 3), printed[1::3], bad.values(), strict=True):
        assert list(each) == ["text", "error"]
        assert each["error"].startswith(f"line {number}: ") and cause in each["error"]


def test_a_letter_that_the_model_reads_as_a_line_break_shifts_no_other_line(folder):
    Path("lines.txt").write_text("a\x0cb\nham\n")
    first, second = objects("score", "lines.txt", "--model", folder)
    assert first["text"] == "a\x0cb" and second == expected_score(Oracle(folder), "ham")


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("block_bytes", [1, 5, 1000])
def test_line_ends_a_bom_and_the_size_of_blocks_make_no_difference(service, monkeypatch, end, block_bytes):
    monkeypatch.setattr(line_files, "BLOCK_BYTES", block_bytes)
    for last in ("", end):
        Path("lines.txt").write_bytes(f"\ufeffcafé{end}{end}ham{last}".encode())
        assert [each["text"] for each in objects("score", "lines.txt", "--url", service.url)] == ["café", "", "ham"]


def test_a_table_needs_its_column(service):
    Path("shop.csv").write_text('sku,title\n1,"ham, sliced"\n2,a 7\n')
    first, second = objects("score", "shop.csv", "--column", "title", "--url", service.url)
    assert first["text"] == "ham, sliced" and second["error"].startswith("value 2: ")
    with pytest.raises(LetterpressError, match="is a table"):
        letterpress("score", "shop.csv", "--url", service.url)


@pytest.mark.parametrize(
    ("name", "content", "prompts"),
    [
        ("asked.jsonl", '{"text": "ROMEO:\\n"}\n{"text": " my "}\n{"text": ""}\n', ["ROMEO:\n", " my ", ""]),
        ("asked.csv", 'id,text\r\n1,"ROMEO:\r\nO"\r\n2, my \r\n3,\r\n', ["ROMEO:\nO", "my", ""]),
    ],
)
def test_a_value_keeps_its_line_breaks(client, name, content, prompts):
    Path(name).write_bytes(content.encode())
    options = name, "--column", "text", "--url", client.url
    generated = objects("generate", "--seed", 1, "--max-tokens", 20, "--prompts", *options)
    assert generated == [{"prompt": each} | client.generate(prompt=each, seed=1, max_tokens=20) for each in prompts]
    first, *_ = objects("score", *options)
    assert first["bits_per_letter"] == pytest.approx(client.ask("/score", text=prompts[0])["bits_per_letter"])


def test_a_model_of_lines_scores_a_wrapped_cell_as_the_one_line_that_it_would_learn(folder, service):
    Path("shop.csv").write_text('sku,title\n1,"a red\ncap"\n2,a red cap\n')
    wrapped, plain = objects("score", "shop.csv", "--column", "title", "--url", service.url)
    assert plain == expected_score(Oracle(folder), "a red cap") and wrapped == plain | {"text": "a red\ncap"}


def test_what_is_wrong_for_every_line_ends_the_command(source):
    Path("lines.txt").write_text("ham\n")
    with pytest.raises(LetterpressError, match="^stride must be at most"):
        letterpress("score", "lines.txt", *source, "--stride", 99)
    Path("lines.txt").write_text("ham\nham\n", encoding="utf-16")
    with pytest.raises(LetterpressError, match="every line has an error.*save it as UTF-8"):
        letterpress("score", "lines.txt", *source)


@pytest.mark.parametrize("fields", [{"seed": 3}, {"seed": 3, "n": 2}], ids=str)
def test_each_prompt_gets_the_routes_reply(service, source, fields):
    Path("prompts.txt").write_text("\n".join([*LINES, "7"]))
    flags = [part for name, value in fields.items() for part in (f"--{name}", value)]
    *printed, last = objects("generate", "--prompts", "prompts.txt", *source, *flags)
    assert printed == [{"prompt": line} | service.generate(prompt=line, **fields) for line in LINES]
    assert last["prompt"] == "7" and last["error"].startswith("line 41: the model's vocabulary lacks '7'")


def test_a_full_service_is_asked_again_and_a_wrong_key_ends_the_command(folder):
    Path("prompts.txt").write_text("a\nb\nc\n")
    with serving(folder, max_queue=1, api_key="key") as client:
        arguments = "generate", "--prompts", "prompts.txt", "--url", client.url, "--min-tokens", 300
        assert [len(each["text"]) for each in objects(*arguments, "--api-key", "key")] == [300] * 3
        with pytest.raises(LetterpressError, match="^[^:]*key"):
            letterpress(*arguments)


@pytest.mark.parametrize("piped", ["ROMEO:\nO", "ROMEO:\nO\n", "\ufeffROMEO:\r\nO\r\n"])
def test_a_prompt_from_standard_input(client, piped):
    result = CliRunner().invoke(commands.app, ["generate", "-", "--url", client.url, "--seed", "1"], piped.encode())
    assert result.stdout == "ROMEO:\nO" + client.generate(prompt="ROMEO:\nO", seed=1)["text"] + "\n"


def test_a_pipe_is_answered_line_by_line_with_a_progress_bar_on_the_terminal(service):
    screen, terminal = pty.openpty()
    command, pipes = [COMMAND, "score", "-", "--url", service.url], dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
    with subprocess.Popen(command, **pipes, stderr=terminal, bufsize=0, env=os.environ | {"TERM": "xterm"}) as process:
        for line in ("ham", "cap"):
            process.stdin.write(f"{line}\n".encode())
            assert json.loads(process.stdout.readline())["text"] == line
        process.stdin.close()
        assert process.stdout.read() == b""
    os.close(terminal)
    with open(screen, "rb", buffering=0) as shown:  # noqa: PTH123
        assert process.returncode == 0 and any(b"2 lines" in row for row in shown)
