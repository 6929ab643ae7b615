"""The official client, unchanged."""

import re
import typing

import openai
import pytest
import typing_extensions
from openai import types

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
        {"presence_penalty": 2.5},
        {"logit_bias": {"65": 5}},
        {"best_of": 3},
        {"suffix": "x"},
        {"prompt": [65]},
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


ORDINARY = ["What is 2+2?", "Write a haiku (5-7-5).", 'Say "hi" 👋', "List 3 things:\n* one", "100% sure?"]
GREETING = [{"role": "user", "content": "ROMEO:\n"}]


def chat(sdk, messages=GREETING, **options):
    return sdk.chat.completions.create(model="any", messages=messages, **{"seed": 1, "max_tokens": 20} | options)


@pytest.mark.parametrize("text", ORDINARY)
def test_unknown_letters_are_skipped_and_reported(client, sdk, text):
    expected = client.generate(prompt=text, unknown="skip", seed=1, max_tokens=20, temperature=1)
    messages = [{"role": "user", "content": text}]
    reply = chat(sdk, messages)
    assert (reply.choices[0].message.content, reply.prompt_changes) == (expected["text"], expected["prompt_changes"])
    assert next(iter(chat(sdk, messages, stream=True))).prompt_changes == expected["prompt_changes"]


def test_unknown_letters_are_refused_on_request_and_where_the_prompt_is_scored(client):
    assert client.ask("/v1/completions", prompt=["a1", "b2"], echo=True)["prompt_changes"]["skipped"] == ["1", "2"]
    for options in ({"echo": True, "logprobs": 0}, {"unknown": "error"}):
        assert client.refusal("/v1/completions", 400, prompt="a1", **options)["code"] == "unknown_letter"


TOOLS = [{"type": "function", "function": {"name": "look_up", "parameters": {}}}]


@pytest.mark.parametrize(
    "options",
    [
        {"metadata": {"team": "a"}, "safety_identifier": "b", "prompt_cache_key": "c", "store": True},
        {"verbosity": None, "reasoning_effort": "high", "service_tier": "flex", "extra_body": {"top_k": -1}},
        {"tools": TOOLS, "tool_choice": "none", "parallel_tool_calls": False, "response_format": {"type": "text"}},
        {"tools": TOOLS},
        {"tools": TOOLS, "tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": TOOLS}}},
    ],
)
def test_what_cannot_change_the_text_is_accepted(sdk, options):
    assert chat(sdk, **options).choices == chat(sdk).choices


@pytest.mark.parametrize(
    "option", [{"functions": [TOOLS[0]["function"]]}, {"tool_choice": "required"}, {"verbosity": "high"}]
)
def test_what_would_change_it_is_refused_by_name(sdk, option):
    with pytest.raises(openai.BadRequestError) as caught:
        chat(sdk, **option)
    assert [caught.value.param] == list(option)


def test_a_part_that_is_not_text_is_refused_without_an_echo(client):
    messages = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]
    error = client.refusal("/v1/chat/completions", 400, messages=messages)
    assert error["message"] == 'messages.0.content.0: the model reads only parts of the type "text"'


def test_no_field_of_the_sdks_request_types_is_unknown(client):
    def assert_known(route, body):
        reply = client.post(route, json=body)
        assert reply.status_code == 200 or not re.search("not a field|Extra inputs", reply.text), (body, reply.text)

    texts, chats = {"max_tokens": 1}, {"max_tokens": 1, "messages": GREETING}
    for value in (None, True):
        for name in types.completion_create_params.CompletionCreateParamsStreaming.__annotations__:
            assert_known("/v1/completions", {name: value} | texts)
        for name in types.chat.completion_create_params.CompletionCreateParamsStreaming.__annotations__:
            assert_known("/v1/chat/completions", {name: value} | chats)
    for name in types.chat.ChatCompletionStreamOptionsParam.__annotations__:
        assert_known("/v1/chat/completions", chats | {"stream_options": {name: None}})
    for name in types.shared_params.response_format_json_schema.JSONSchema.__annotations__:
        response_format = {"type": "json_schema", "json_schema": {name: None}}
        assert_known("/v1/chat/completions", chats | {"response_format": response_format})
    for kind in typing.get_args(types.chat.ChatCompletionMessageParam):
        (role,) = typing.get_args(typing_extensions.get_type_hints(kind)["role"])
        part = dict.fromkeys(types.chat.ChatCompletionContentPartTextParam.__annotations__, "text")
        message = dict.fromkeys(kind.__annotations__) | {"role": role, "content": [part]}
        client.ask("/v1/chat/completions", max_tokens=1, messages=[message])


def test_the_sdks_own_replies_are_accepted_as_history(sdk):
    parsed = sdk.chat.completions.parse(model="any", messages=GREETING, seed=1, stop="\n").choices[0].message
    call = {"id": "call_1", "type": "function", "function": {"name": "look_up", "arguments": "{}"}}
    expected = chat(sdk, [*GREETING, {"role": "assistant", "content": parsed.content}]).choices
    for message in (parsed, parsed.model_dump(), parsed.model_dump() | {"id": "message_1", "tool_calls": [call]}):
        assert chat(sdk, [*GREETING, message]).choices == expected


def test_each_choice_of_a_stream_begins_with_its_role_alone(client):
    chunks = client.events("/v1/chat/completions", messages=GREETING, n=3, logprobs=True, max_tokens=5)
    role = {"delta": {"role": "assistant", "content": ""}, "logprobs": None, "finish_reason": None}
    assert [chunk["choices"] for chunk in chunks[:3]] == [[{"index": index} | role] for index in range(3)]


def test_the_sdks_stream_helper_adds_up_to_the_plain_reply(sdk):
    options = {"n": 3, "logprobs": True, "top_logprobs": 2, "stop": " ", "seed": 1}
    with sdk.chat.completions.stream(model="any", messages=GREETING, **options) as stream:
        final = stream.get_final_completion()
    assert [(each.message.content, each.logprobs) for each in final.choices] == [
        (each.message.content, each.logprobs) for each in chat(sdk, **options).choices
    ]


@pytest.mark.parametrize(("letters", "joined"), [("ab ", "a b"), ("ab", "ab")])
def test_messages_are_joined_with_what_the_model_has(tmp_path, letters, joined):
    messages = [{"role": "system", "content": "a"}, {"role": "user", "content": "b"}]
    with serving(random_model(tmp_path / "model", letters)) as client:
        reply = client.ask("/v1/chat/completions", messages=messages, unknown="error", seed=1, max_tokens=30)
        expected = client.generate(prompt=joined, seed=1, max_tokens=30, temperature=1)
    assert reply["choices"][0]["message"]["content"] == expected["text"]
    assert "prompt_changes" not in reply


def test_an_error_blames_the_field_that_was_sent():
    with serving(max_request_tokens=100) as client:
        for fields in ({"max_completion_tokens": 5000}, {"max_completion_tokens": 101}, {"max_tokens": 101}, {"n": 2}):
            error = client.refusal("/v1/chat/completions", 400, messages=GREETING, **fields)
            assert [error["param"]] == list(fields)
            assert error["message"].startswith(error["param"])
        assert client.ask("/v1/chat/completions", messages=GREETING)["usage"]["completion_tokens"] == 100


def test_each_route_has_a_whole_example_that_works(client):
    description = client.get("/openapi.json").json()
    posts = {route: methods["post"] for route, methods in description["paths"].items() if "post" in methods}
    assert len(posts) >= 10
    for route, post in posts.items():
        name = post["requestBody"]["content"]["application/json"]["schema"]["$ref"].split("/")[-1]
        (example,) = description["components"]["schemas"][name]["examples"]
        client.ask(route, **example)
