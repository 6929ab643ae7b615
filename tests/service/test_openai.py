"""The official client, unchanged."""

import openai
import pytest

from tests.harness import random_model, serving

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
SETTINGS = {"seed": 5, "max_tokens": 150, "temperature": 0.7, "top_p": 0.9}


@pytest.fixture(scope="module")
def sdk(client):
    return openai.OpenAI(base_url=f"{client.url}/v1", api_key="none", max_retries=0)


def test_completions_give_generates_text(client, sdk):
    expected = [client.generate(prompt=prompt, n=2, stop=".", **SETTINGS) for prompt in ("ROMEO:", "The")]
    ids = [client.ask("/tokenize", prompt=prompt)["tokens"] for prompt in ("ROMEO:", "The")]
    samples = [(sample["text"], sample["finish_reason"]) for reply in expected for sample in reply["samples"]]
    for prompt, count in (("ROMEO:", 2), (ids[0], 2), (["ROMEO:", "The"], 4), (ids, 4)):
        reply = sdk.completions.create(model="any", prompt=prompt, n=2, stop=["."], **SETTINGS)
        assert [(choice.text, choice.finish_reason) for choice in reply.choices] == samples[:count]
        assert [choice.index for choice in reply.choices] == list(range(count))
    assert reply.usage.total_tokens == sum(sum(each["usage"].values()) for each in expected)
    assert client.ask("/detokenize", tokens=ids[0]) == {"prompt": "ROMEO:"}


def test_a_stream_adds_up_to_the_plain_reply(sdk):
    body = {"model": "any", "prompt": "ROMEO:", "echo": True, "logprobs": 2} | SETTINGS
    plain = sdk.completions.create(**body)
    *chunks, last = sdk.completions.create(**body, stream=True, stream_options={"include_usage": True})
    assert "".join(chunk.choices[0].text for chunk in chunks) == plain.choices[0].text
    for name, values in plain.choices[0].logprobs.model_dump().items():
        assert [value for chunk in chunks for value in getattr(chunk.choices[0].logprobs, name)] == values
    assert [chunk.choices[0].finish_reason for chunk in chunks] == [None] * (len(chunks) - 1) + ["length"]
    assert (last.choices, last.usage) == ([], plain.usage)


def test_chat_continues_the_joined_messages(client, sdk):
    messages = [
        {"role": "system", "content": "ROMEO:"},
        {"role": "user", "content": [{"type": "text", "text": "Good"}]},
    ]
    expected = client.generate(prompt="ROMEO:\nGood", **SETTINGS)["text"]
    choice = sdk.chat.completions.create(
        model="any", messages=messages, logprobs=True, top_logprobs=3, **SETTINGS
    ).choices[0]
    assert choice.message.content == expected == "".join(entry.token for entry in choice.logprobs.content)
    assert {len(entry.top_logprobs) for entry in choice.logprobs.content} == {3}
    deltas = [
        chunk.choices[0].delta
        for chunk in sdk.chat.completions.create(model="any", messages=messages, stream=True, **SETTINGS)
    ]
    assert (deltas[0].role, "".join(delta.content for delta in deltas)) == ("assistant", expected)
    again = sdk.chat.completions.create(model="any", messages=[*messages, choice.message], max_completion_tokens=4)
    assert len(again.choices[0].message.content) == 4


def test_prompt_logprobs_are_scores_one_a_token(client, sdk):
    choice = sdk.completions.create(model="any", prompt="my lord", echo=True, logprobs=1, max_tokens=0).choices[0]
    assert choice.logprobs.token_logprobs == client.ask("/score", text="my lord")["logprobs"]
    assert (choice.text, choice.logprobs.tokens, choice.logprobs.text_offset) == (
        "my lord",
        list("my lord"),
        list(range(7)),
    )


def test_logprobs_are_the_models_own_and_finite(client):
    reply = client.ask("/v1/completions", prompt="my lor", top_k=1, logprobs=5, echo=True, max_tokens=1)
    logprobs = reply["choices"][0]["logprobs"]
    assert logprobs["token_logprobs"][-1] == max(logprobs["top_logprobs"][-1].values()) < 0
    assert all(
        len(top) in (5, 6) and all(-100 < value < 0 for value in top.values()) for top in logprobs["top_logprobs"][1:]
    )


def test_an_end_token_keeps_its_logprob_entry(tmp_path):
    with serving(random_model(tmp_path / "lines", lines=True)) as client:
        choices = client.ask(
            "/v1/completions", prompt="ab", echo=True, logprobs=0, max_tokens=1, n=64, seed=0, allowed="a"
        )["choices"]
        client.refusal("/v1/completions", 400, ignore_eos=True)
    assert {(each["text"], each["finish_reason"], len(each["logprobs"]["tokens"])) for each in choices} == {
        ("ab", "stop", 3),
        ("aba", "length", 3),
    }


def test_neutral_options_pass(sdk):
    neutral = {
        "frequency_penalty": 0,
        "logit_bias": {},
        "best_of": 1,
        "suffix": None,
        "stop": [],
        "n": None,
        "user": "a",
    }
    extra = {"repetition_penalty": 1.0, "ignore_eos": True}
    assert len(sdk.completions.create(model="any", prompt=None, **neutral, extra_body=extra).choices[0].text) == 16


@pytest.mark.parametrize(
    "option",
    [
        {"presence_penalty": 0.5},
        {"logit_bias": {"1": 5}},
        {"best_of": 3},
        {"suffix": "x"},
        {"prompt": [65]},
        {"prompt": "1"},
    ],
)
def test_other_options_are_refused_by_name(sdk, option):
    with pytest.raises(openai.BadRequestError) as caught:
        sdk.completions.create(**{"model": "any", "prompt": "a"} | option)
    assert [caught.value.param] == list(option)


def test_models(sdk):
    assert [model.id for model in sdk.models.list()] == [sdk.models.retrieve("shakespeare").id] == ["shakespeare"]
    with pytest.raises(openai.NotFoundError):
        sdk.models.retrieve("another")
