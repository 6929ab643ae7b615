"""`import letterpress`: the same bits as the routes, from any thread."""

import asyncio
import dataclasses
import gc
import inspect
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import letterpress
from letterpress.model.backends.cpu.backend import KernelBackend
from tests.harness import letterpress as command
from tests.harness import wait_until


@pytest.fixture(scope="module")
def gpt():
    with letterpress.load("shakespeare", device="cpu") as gpt:
        yield gpt


@pytest.mark.parametrize(
    ("method", "text", "fields"),
    [
        ("generate", "ROMEO:", {"seed": 2, "n": 3, "top_k": 9, "stop": ["?"]}),
        ("generate", "It\u2019s", {"seed": 2, "n": 1, "sampler": "multinomial", "stride": 64}),
        ("next_letter", "my good lo", {"seed": 1}),
        ("score", "To be", {}),
        ("complete_word", "my good lo", {"count": 3}),
        ("complete_line", "Ay, my good lo", {"count": 2}),
    ],
)
def test_a_result_has_the_routes_fields_and_bits(gpt, client, method, text, fields):
    named = fields | {"text" if method == "score" else "prompt": text}
    reply = client.ask("/" + method.replace("_", "-"), **named)
    assert dataclasses.asdict(getattr(gpt, method)(text, **fields)) == reply
    assert dataclasses.asdict(getattr(gpt, method)(**named)) == reply


def test_inspect_gives_arrays(gpt, client, play):
    result, reply = gpt.inspect(play[:128]), client.ask("/inspect", prompt=play[:128])
    assert result.tokens == reply["tokens"] and result.attention.shape == (4, 4, 128, 128)
    assert (result.attention == np.float32(reply["attention"])).all()
    assert (result.vector_lengths == np.float32(reply["vector_lengths"])).all()


def test_a_stream_adds_up_to_the_result(gpt):
    stream, expected = gpt.stream("ROMEO:", seed=3, n=2), gpt.generate("ROMEO:", seed=3, n=2)
    pieces = list(stream)
    texts = ["".join(piece for piece in pieces if piece.index == index) for index in range(2)]
    assert len(pieces) > 2 and texts == [sample.text for sample in expected.samples]
    assert stream.result == expected and pieces[0].text == pieces[0] and list(stream) == []


def test_a_dropped_stream_frees_its_work(gpt):
    engine = gpt._session.registry.engine
    for _ in gpt.stream(max_tokens=4096, n=8):
        break
    gpt.stream(max_tokens=4096)
    wait_until(lambda: not engine._scheduler.requests and not engine.kv_memory.held)


def test_a_list_of_prompts_gives_a_list_of_results(gpt):
    prompts = [f"Act {'I' * (index % 5)}" for index in range(150)]
    assert gpt.generate(prompts, seed=1, max_tokens=5) == [gpt.generate(each, seed=1, max_tokens=5) for each in prompts]
    assert [each.tokens for each in gpt.score(("a", "be"))] == [["a"], ["b", "e"]] and gpt.next_letter([]) == []


def test_eight_threads_get_the_same_bits_as_one_and_share_steps(gpt, play, monkeypatch):
    def work(seed):
        text = play[50 * seed : 55 * seed + 1]
        streamed = "".join(gpt.stream(text, seed=seed, max_tokens=30))
        return gpt.generate(text, seed=seed, max_tokens=60), gpt.score(text), gpt.complete_word(text[:30]), streamed

    alone, sizes, advance = list(map(work, range(24))), [], KernelBackend.advance
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(24))) == alone
        monkeypatch.setattr(
            KernelBackend, "advance", lambda self, rows, *rest: sizes.append(len(rows)) or advance(self, rows, *rest)
        )
        list(pool.map(lambda seed: gpt.generate(seed=seed, max_tokens=120), range(24)))
    assert max(sizes) > 1


def test_it_works_inside_running_event_loops(gpt):
    async def cell():
        return gpt.generate(seed=1, max_tokens=20).text + "".join(gpt.stream(seed=1, max_tokens=20))

    with ThreadPoolExecutor(2) as pool:
        assert set(pool.map(lambda _: asyncio.run(cell()), range(4))) == {gpt.generate(seed=1, max_tokens=20).text * 2}


def test_a_notebooks_own_kinds_of_value(gpt):
    theirs = gpt.generate(np.str_("A"), seed=np.int64(3), temperature=np.float32(0.5), stop=(".", "!"))
    assert theirs == gpt.generate("A", seed=3, temperature=0.5, stop=[".", "!"])
    assert {"prompt", "top_k", "seed"} <= inspect.signature(gpt.generate).parameters.keys()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda gpt: gpt.generate("Act 1"), "lacks '1'"),
        (lambda gpt: gpt.generate(None), "prompt"),
        (lambda gpt: gpt.generate(b"bytes"), "prompt"),
        (lambda gpt: gpt.generate("\ud800"), "prompt"),
        (lambda gpt: gpt.generate("a", 50), "the other fields by name"),
        (lambda gpt: gpt.generate("a", max_new_tokens=5), "did you mean max_tokens"),
        (lambda gpt: gpt.generate(["a", "1"]), r"^prompt\[1\]: .* lacks '1'"),
        (lambda gpt: gpt.score(["a", "b", None]), r"^text\[2\]: "),
        (lambda gpt: gpt.stream("a", temperature=-1), "temperature"),
        (lambda gpt: gpt.stream(["a", "b"]), "prompt"),
        (lambda gpt: gpt.score(), "text"),
        (lambda gpt: letterpress.load("nowhere"), "no model folder at nowhere"),
        (lambda gpt: letterpress.load(5), "a name, a folder"),
        (lambda gpt: letterpress.load(threads=0), "threads"),
        (lambda gpt: letterpress.load(devise="cpu"), "did you mean device"),
    ],
)
def test_every_mistake_is_a_letterpress_error(gpt, mistake, message):
    with pytest.raises(letterpress.LetterpressError, match=message):
        mistake(gpt)


def test_a_closed_or_dropped_model_leaves_no_worker(odd_folder):
    def workers():
        return sum(thread.name == "worker" for thread in threading.enumerate())

    before = workers()
    with letterpress.load(odd_folder, threads=3) as closed:
        assert workers() == before + 3
    with pytest.raises(letterpress.LetterpressError, match="closed"):
        closed.generate()
    assert len("".join(letterpress.load(odd_folder).stream(max_tokens=7))) == 7
    gc.collect()
    assert workers() == before


def test_beside_a_users_model_py_it_imports_neither_torch_nor_the_web_server(gpt):
    Path("model.py").write_text("raise SystemExit('the wrong model.py')")
    script = """
import sys, letterpress
print(letterpress.load(device="cpu").generate("ROMEO:", seed=2).text, end="")
assert not {"torch", "fastapi", "uvicorn", "starlette"} & sys.modules.keys()
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == gpt.generate("ROMEO:", seed=2).text


def test_the_command_line_needs_no_server(gpt):
    printed = command(
        "generate", "ROMEO:", "--model", "shakespeare", "--seed", 1, "-n", 2, "--stop", ".", "--stop", "?"
    )
    samples = gpt.generate("ROMEO:", seed=1, n=2, stop=[".", "?"]).samples
    assert printed == "".join(f"ROMEO:{sample.text}\n" for sample in samples)
