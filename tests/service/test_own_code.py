"""A live model or a Python file, through the library and over HTTP, beside its owner's own loop."""

import itertools
import math
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import openai
import pytest
import torch
from fastapi.testclient import TestClient

import letterpress
from letterpress import LetterpressError
from letterpress.model.backends.module import ModuleBackend
from tests.harness import LETTERS, ROOT, Client, random_model, serving, serving_process, wait_until
from tests.model.own_designs import DESIGNS, SIZE, WINDOW, Transformer, built, own_logprobs, own_text

PROMPTS = ["a", "a lad", "a lad named ali, similar"]


@pytest.mark.parametrize("design", DESIGNS)
def test_each_design_writes_its_own_loops_text_alone_and_under_load(design):
    model = DESIGNS[design]()
    requests = [
        {"prompt": prompt, "max_tokens": 30, "seed": seed, "temperature": temperature, "top_k": top_k}
        for seed, (prompt, (temperature, top_k)) in enumerate(itertools.product(PROMPTS, [(1, None), (0.7, 9)]))
    ]
    expected = [own_text(model, *request.values()) for request in requests]
    with letterpress.load(model, LETTERS, WINDOW) as gpt, gpt.serve(port=0) as server, Client(server.port) as client:
        assert gpt.backend == "module"
        ways = [lambda request: gpt.generate(**request).text, lambda request: client.streamed_text(**request)]
        assert [way(requests[0]) for way in ways] == expected[:1] * 2
        with ThreadPoolExecutor(12) as pool:
            texts = [pool.map(way, requests) for way in ways]
        assert list(map(list, texts)) == [expected] * 2


def test_a_bfloat16_models_draws_are_rounded_as_its_loops_are():
    model = DESIGNS["bigram"]().bfloat16()
    assert own_text(lambda tokens: model(tokens)[0].float(), "a", 100, 2) != (expected := own_text(model, "a", 100, 2))
    assert letterpress.load(model, LETTERS).generate("a", max_tokens=100, seed=2, temperature=1).text == expected


def test_the_kernel_runs_what_it_can_and_the_rest_says_why(caplog):
    model = built(Transformer).train()
    plain = letterpress.load(model, LETTERS)
    assert (plain.backend, plain.backend_reason, plain.window, caplog.text) == ("kernel", None, WINDOW, "")
    own = letterpress.load(model, LETTERS, backend="module")
    texts = [gpt.generate("a", max_tokens=30, seed=1, temperature=1).text for gpt in (plain, own)]
    assert own.backend == "module" and texts == [own_text(model.eval(), "a", 30, seed=1)] * 2

    recurrent = letterpress.load(DESIGNS["lstm"](), LETTERS, WINDOW)
    assert all("the model uses an LSTM" in said for said in (recurrent.backend_reason, repr(recurrent), caplog.text))


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ([DESIGNS["bigram"]()], {}, "needs its vocabulary"),
        ([DESIGNS["bigram"](), "abc"], {}, "has 3 tokens, but the model has 23"),
        ([DESIGNS["bigram"](), LETTERS], {"precision": "int8"}, "int8 cannot work on Bigram"),
        (["story"], {"window": 8}, "are for a live model"),
        (["story"], {"backend": "module"}, "story has only weights"),
        (["missing.py"], {}, "there is no file at missing.py"),
    ],
)
def test_load_refuses_by_name(arguments, keywords, message):
    with pytest.raises(LetterpressError, match=message):
        letterpress.load(*arguments, **keywords)


@pytest.mark.parametrize(("parallel", "backend"), [(False, "kernel"), (True, "module")])
def test_a_vocabulary_may_be_the_owners_own_class(parallel, backend):
    model = built(Transformer, parallel=parallel)
    vocabulary = SimpleNamespace(
        encode=lambda text: [LETTERS.index(letter.lower()) for letter in text],
        decode=lambda ids: "".join(LETTERS[token] for token in ids).upper(),
    )
    gpt = letterpress.load(model, vocabulary)
    text = gpt.generate("A LAD", max_tokens=20, seed=1, temperature=1).text
    assert (gpt.backend, text) == (backend, own_text(model, "a lad", 20, seed=1).upper())


def test_live_models_of_one_class_are_served_together_under_their_own_names():
    model = DESIGNS["bigram"]()
    with letterpress.load(model, LETTERS) as first, letterpress.load(model, LETTERS, name="second") as second:
        with pytest.raises(LetterpressError, match="two models are named Bigram.*name="):
            letterpress.create_app(first, first)
        listed = TestClient(letterpress.create_app(first, second)).get("/v1/models").json()["data"]
    assert [each["id"] for each in listed] == ["Bigram", "second"]


def test_each_sample_of_a_model_of_lines_ends_at_token_0():
    model = DESIGNS["bigram"]()
    gpt = letterpress.load(model, ["<end>", *LETTERS[1:]], lines=True)
    sample = gpt.generate(max_tokens=200, seed=1, temperature=1)
    assert (sample.text, sample.finish_reason) == (own_text(model, "\n", 200, seed=1).partition("\n")[0], "stop")


@pytest.fixture(scope="module")
def served():
    """The model, and a client of its service."""
    model = DESIGNS["function"]()
    with letterpress.load(model, LETTERS, WINDOW) as gpt, gpt.serve(port=0) as server, Client(server.port) as client:
        yield model, client


def test_scores_and_next_letters_are_the_models_own(served):
    model, client = served
    assert client.ask("/score", text=PROMPTS[2])["logprobs"][1:] == pytest.approx(own_logprobs(model, PROMPTS[2]))
    best, *others = client.ask("/next-letter", prompt="a la", temperature=1)["candidates"]
    assert best["probability"] == pytest.approx(math.exp(own_logprobs(model, "a la" + best["letter"])[-1]), rel=1e-5)
    assert len(others) == SIZE - 2 and "a" not in [each["letter"] for each in others]
    assert client.ask("/score", text="aa")["logprobs"][1] == pytest.approx(-1e30)


def test_a_words_probability_is_the_models_own(served):
    model, client = served
    best = client.ask("/complete-word", prompt="a la", count=1)["words"][0]
    rest = best["word"].removeprefix("la")
    endings = [sum(own_logprobs(model, "a la" + rest + mark)[3:]) for mark in "\n ,."]
    assert best["probability"] == pytest.approx(sum(map(math.exp, endings)), rel=1e-4)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_patterns_and_openais_routes(served):
    model, client = served
    assert re.fullmatch(r"[a-f]{20}\.", client.generate(prompt="a", pattern=r"[a-f]{20}\.", seed=1)["text"])
    sdk = openai.OpenAI(base_url=f"{client.url}/v1", api_key="none")
    choice = sdk.completions.create(model="any", prompt="a", max_tokens=20, seed=1, temperature=1, logprobs=2).choices[
        0
    ]
    assert choice.text == own_text(model, "a", 20, seed=1)
    assert choice.logprobs.token_logprobs == pytest.approx(own_logprobs(model, "a" + choice.text), abs=1e-5)
    assert client.metric("generated_tokens_total", model="next_letter") >= 41


def test_attention_is_refused_by_name_and_the_model_says_so(served):
    _, client = served
    assert "inspect cannot work on next_letter" in client.refusal("/inspect", prompt="a")["message"]
    described = client.get("/model").json()
    assert (described["backend"], described["blocks"], described["limits"]["max_inspect_tokens"]) == ("module", None, 0)
    assert "is a function" in described["backend_reason"]


def test_a_causal_model_scores_each_window_in_one_call_whatever_a_step_can_hold(monkeypatch):
    monkeypatch.setattr("letterpress.model.backends.module.STEP_SECONDS", 1e-9)
    model, lengths = DESIGNS["parallel"](), []
    gpt = letterpress.load(lambda tokens: lengths.append(tokens.shape[1]) or model(tokens), LETTERS)
    lengths.clear()
    text = PROMPTS[2][: WINDOW + 2]
    assert gpt.score(text).logprobs[1:] == pytest.approx(own_logprobs(model, text), abs=1e-5)
    assert lengths == [WINDOW] * 3


def test_a_repeated_prompt_is_not_taken_for_cheap_work(monkeypatch):
    with letterpress.load(DESIGNS["parallel"](), LETTERS) as gpt:
        rows, advance = [], ModuleBackend.advance
        monkeypatch.setattr(ModuleBackend, "advance", lambda *given: rows.extend(given[1]) or advance(*given))
        for _ in range(2):
            gpt.next_letter("a lad named")
    assert [row.cached for row in rows] == [0, 0]


def test_a_text_whose_logits_would_not_fit_the_memory_is_refused():
    table = torch.nn.Embedding(SIZE, 64)
    with letterpress.load(table, LETTERS, window=100_000, cache_mb=1) as gpt:
        with pytest.raises(LetterpressError, match="send less text"):
            gpt.generate("a" * 5000, max_tokens=1)
        assert gpt.generate("a" * 500, max_tokens=1).usage.completion_tokens == 1


class Touchy(Transformer):
    def forward(self, tokens):
        assert tokens.shape[1] > 1, "one token is too few"
        if tokens[0, :2].tolist() == [LETTERS.index("s")] * 2:
            raise SystemExit("two of those")
        return super().forward(tokens)


def test_an_exception_fails_only_its_own_request():
    model = built(Touchy, parallel=True)
    expected = own_text(model, "ab", WINDOW - 2, seed=1)
    with letterpress.load(model, LETTERS) as gpt, gpt.serve(port=0) as server, Client(server.port) as client:

        def ask(prompt):
            return client.post("/generate", json={"prompt": prompt, "max_tokens": 10, "seed": 1, "temperature": 1})

        with ThreadPoolExecutor(6) as pool:
            replies = list(pool.map(ask, ["a", "ab", "ss"] * 6))
        assert [reply.json()["text"] for reply in replies[1::3]] == [expected] * 6
        for reply, cause in zip(replies[::3] + replies[2::3], ["too few"] * 6 + ["two of those"] * 6, strict=True):
            assert reply.status_code == 422 and cause in reply.json()["error"]["message"]
        for _ in range(5):
            with pytest.raises(LetterpressError, match="length 1, the model raised AssertionError: one token"):
                gpt.generate("a")
        assert client.get("/ready").status_code == 200


def test_a_file_runs_only_when_it_is_named(tmp_path):
    models = random_model(tmp_path / "models/names").parent
    random_model(models / "folder.py")
    for path in ("mine.py", "names/model.py", "folder.py/__main__.py"):
        (models / path).write_text("open('ran', 'w')")
    with serving(models) as client:
        client.service.reload()
        assert list(client.service.registry.by_name) == ["folder.py", "names"]
    assert not Path("ran").exists()


def test_the_docs_file_is_served_and_read_again_on_a_hang_up(tmp_path):
    folder, model = tmp_path / "models", DESIGNS["lstm"]()
    folder.mkdir()
    source = re.search(r"```python\n(# mine.py.*?)```", (ROOT / "docs/your-model.md").read_text(), re.DOTALL)[1]
    (folder / "mine.py").write_text(source)
    (folder / "my_gpt.py").write_text(
        f"import sys\nsys.path.append({str(ROOT)!r})\nfrom tests.model.own_designs import Recurrent as GPT\n"
        f"stoi, block_size = {dict(zip(LETTERS, itertools.count(), strict=False))}, {WINDOW}"
    )
    torch.save(model.state_dict(), folder / "weights.pt")

    def writes_the_models_text():
        text = client.generate(model="mine", prompt="a", max_tokens=20, seed=1, temperature=1)["text"]
        return text == own_text(model, "a", 20, seed=1)

    with serving_process(tmp_path / "log", "--model", "models/mine.py", cwd=tmp_path) as client:
        assert writes_the_models_text() and "mine runs on its own code" in (tmp_path / "log").read_text()

        model.head.weight.data.neg_()
        torch.save(model.state_dict(), folder / "weights.pt")
        assert not writes_the_models_text()
        client.process.send_signal(signal.SIGHUP)
        wait_until(writes_the_models_text)

        (folder / "mine.py").write_text("raise ValueError('half written')")
        client.process.send_signal(signal.SIGHUP)
        wait_until(lambda: "mine.py, line 1, raised ValueError: half written" in (tmp_path / "log").read_text())
        assert writes_the_models_text()
