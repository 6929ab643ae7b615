"""/v1/responses, against /generate, the chat route and the SDK's own types."""

import json
import re

import openai
import pytest
from openai.types import responses as types
from pydantic import TypeAdapter

from tests.harness import serving
from tests.test_docs import blocks

ROUTE = "/v1/responses"
EVENT = TypeAdapter(types.ResponseStreamEvent)
OPENINGS = ["created", "in_progress", "output_item.added", "content_part.added"]
ENDINGS = ["output_text.done", "content_part.done", "output_item.done"]


@pytest.fixture(scope="module")
def sdk(client):
    return openai.OpenAI(base_url=f"{client.url}/v1", api_key="none", max_retries=0)


def respond(sdk, **options):
    return sdk.responses.create(**{"model": "any", "input": "ROMEO:", "extra_body": {"seed": 1}} | options)


def named_events(client, **body):
    """A stream's events. Each must be named, numbered and valid, and nothing may follow them."""
    *frames, nothing = client.post(ROUTE, json=body | {"stream": True}).text.split("\n\n")
    names, lines = zip(*(re.fullmatch("event: (.+)\ndata: (.+)", frame).groups() for frame in frames), strict=True)
    events = [EVENT.validate_json(line) for line in lines]
    assert ([(each.sequence_number, each.type) for each in events], nothing) == (list(enumerate(names)), "")
    return events


def stages(events):
    return list(dict.fromkeys(event.type.removeprefix("response.") for event in events))


@pytest.mark.parametrize(("limit", "status"), [({"stop": "\n"}, "completed"), ({"max_tokens": 70}, "incomplete")])
def test_a_response_gives_generates_text_whole_or_streamed(client, limit, status):
    expected = client.generate(prompt="JULIET:\nO ", seed=3, temperature=0.7, **limit)
    body = {"instructions": "JULIET:", "input": "O ", "seed": 3, "temperature": 0.7, "top_logprobs": 2} | limit
    whole, events = types.Response.model_validate(client.ask(ROUTE, **body)), named_events(client, **body)
    assert stages(events) == [*OPENINGS, "output_text.delta", *ENDINGS, status]
    for response in (whole, events[-1].response):
        assert (response.output_text, response.status, response.output[0].status) == (expected["text"], status, status)
        assert [response.usage.input_tokens, response.usage.output_tokens] == list(expected["usage"].values())
        assert (response.incomplete_details is None) == (status == "completed")
    deltas = [event for event in events if event.type == "response.output_text.delta"]
    assert "".join(event.delta for event in deltas) == expected["text"]
    scores = client.ask("/score", text="JULIET:\nO " + expected["text"] + limit.get("stop", ""))["logprobs"][10:]
    assert [each.logprob for event in deltas for each in event.logprobs] == pytest.approx(scores, abs=1e-4)
    assert [each.logprob for each in whole.output[0].content[0].logprobs] == pytest.approx(scores, abs=1e-4)


def test_the_sdks_stream_helper(sdk):
    options = {"model": "any", "input": "ROMEO:\n", "extra_body": {"seed": 1, "stop": "\n"}}
    with sdk.responses.stream(**options) as stream:
        text = "".join(event.delta for event in stream if event.type == "response.output_text.delta")
        assert stream.get_final_response().output_text == text == sdk.responses.create(**options).output_text != ""


def test_output_items_are_accepted_as_history(client, sdk):
    first = respond(sdk, max_output_tokens=10)
    expected = client.generate(prompt=f"ROMEO:\n{first.output_text}\nO", seed=1, temperature=1)["text"]
    opening = {"role": "developer", "content": [{"type": "input_text", "text": "ROMEO:"}]}
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": []}
    for answer in (first.output[0], first.output[0].model_dump(), {"role": "assistant", "content": first.output_text}):
        history = [opening, reasoning, answer, {"type": "message", "role": "user", "content": "O"}]
        assert respond(sdk, input=history).output_text == expected


def test_what_cannot_change_the_text_is_accepted(sdk):
    options = {
        "store": True,
        "background": False,
        "previous_response_id": None,
        "reasoning": {"effort": "high"},
        "include": ["reasoning.encrypted_content"],
        "text": {"format": {"type": "text"}},
        "tools": [{"type": "function", "name": "count", "parameters": {"maximum": 10**30, "default": None}}],
        "metadata": {"team": "a"},
    }
    reply = respond(sdk, **options)
    assert reply.output_text == respond(sdk).output_text
    assert ([tool.to_dict() for tool in reply.tools], reply.metadata) == (options["tools"], options["metadata"])


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ({"previous_response_id": "resp_1"}, "stores nothing"),
        ({"conversation": "conv_1"}, "stores nothing"),
        ({"prompt": {"id": "pmpt_1"}}, "stores nothing"),
        ({"background": True}, "stores nothing"),
        ({"input": [{"type": "item_reference", "id": "msg_1"}]}, "'item_reference'"),
        ({"input": [{"role": "user", "content": [{"type": "input_image"}]}]}, "only parts"),
        ({"tools": [{"type": "web_search"}]}, "'web_search'"),
        ({"tool_choice": {"type": "file_search"}}, "'file_search'"),
        ({"tool_choice": {"type": "function"}}, "name: Field required"),
        ({"tool_choice": "any"}, "'required'"),
        ({"text": {"verbosity": "low"}}, "text.verbosity"),
        ({"text": {"format": {"type": "text", "schema": {}}}}, "json_schema"),
        ({"max_output_tokens": 5000}, "max_output_tokens must"),
        ({"n": 2}, "one sample"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(client, option, words):
    error = client.refusal(ROUTE, 400, stream=True, **option)
    assert [error["param"]] == list(option) and words in error["message"]


def test_no_field_of_the_sdks_request_types_is_unknown(client):
    def filled(kind, **fields):
        return dict.fromkeys(kind.__annotations__) | fields

    text = filled(types.ResponseOutputTextParam, type="output_text", text="a")
    items = [
        filled(types.EasyInputMessageParam, type="message", role="user", content="a"),
        filled(types.ResponseOutputMessageParam, type="message", role="assistant", content=[text]),
        filled(types.ResponseReasoningItemParam, type="reasoning"),
        filled(types.ResponseFunctionToolCallParam, type="function_call", call_id="a", name="a", arguments="{"),
        filled(types.response_input_param.FunctionCallOutput, type="function_call_output", call_id="a", output="a"),
    ]
    tools = [filled(types.FunctionToolParam, type="function", name="a")]
    body = filled(types.response_create_params.ResponseCreateParamsStreaming, input=items, tools=tools)
    assert client.ask(ROUTE, **body | {"text": filled(types.ResponseTextConfigParam)})["output"]


def test_truncation(client):
    assert client.ask(ROUTE, input="a" * 130, max_output_tokens=1)["prompt_changes"]["outside_window"] == 2
    error = client.refusal(ROUTE, 400, input="a" * 130, truncation="disabled")
    assert (error["code"], error["param"]) == ("context_length_exceeded", "input")


def test_a_failure_on_the_way_is_the_streams_last_event(odd_folder, monkeypatch):
    with serving(odd_folder) as client:
        advance, steps = client.backend.advance, []

        def fail_after_some_text(*arguments):
            steps.append(1)
            assert len(steps) % 2
            return advance(*arguments)

        monkeypatch.setattr(client.backend, "advance", fail_after_some_text)
        body = {"input": "a", "max_output_tokens": 4000}  # which takes several steps
        *_, error = named_events(client, **body)
        assert (error.type, error.code) == ("error", "internal_error")
        sdk = openai.OpenAI(base_url=f"{client.url}/v1", api_key="none", max_retries=0)
        with pytest.raises(openai.APIError, match=re.escape(error.message)):
            list(sdk.responses.create(model="any", stream=True, extra_body=body))


def test_a_deeply_nested_option_is_repeated(client):
    nested = json.loads("[" * 190 + "]" * 190)
    assert client.ask(ROUTE, metadata=nested, max_output_tokens=0)["metadata"] == nested


def test_the_example(sdk, capsys):
    exec(blocks("docs/clients.md", "python")[3], {"client": sdk})
    assert len(capsys.readouterr().out) == 40 + 1
