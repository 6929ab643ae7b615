"""Forced calls, and the clients that rely on them. jsonschema judges the arguments, and transformers the prompt."""

import contextlib
import json
from typing import Literal

import jsonschema
import openai
import pytest
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from openai.types.chat import ChatCompletion
from pydantic import BaseModel, Field
from pydantic_ai import Agent

from tests.harness import serving
from tests.service.chat_models import chat_model
from tests.service.test_openai_responses import named_events, stages
from tests.test_docs import blocks

CHAT, RESPONSES = "/v1/chat/completions", "/v1/responses"
QUESTION = [{"role": "user", "content": "Who goes there?"}]


def taking(name, schema, **more):
    return {"type": "object", "properties": {name: schema}, "required": [name], "additionalProperties": False} | more


# Two define the same name, one has a property that is named like a keyword, and one has a value like a reference.
SCHEMAS = {
    "paint": taking("default", {"$ref": "#/$defs/Kind"}, **{"$defs": {"Kind": {"enum": ["red", "}"]}}}),
    "count": taking("of", {"$ref": "#/$defs/Kind"}, **{"$defs": {"Kind": taking("legs", {"enum": [2, 4]})}}),
    "count_all": taking("link", {"const": {"$ref": "#/a"}}, **{"$id": "https://example.com/count"}),
    "nest": taking("inner", {"anyOf": [{"type": "null"}, {"$ref": "#"}]}),
    "wait": {"type": "object", "properties": {}},
}
FUNCTIONS = [{"name": name, "description": "It <is>.", "parameters": schema} for name, schema in SCHEMAS.items()]
TOOLS = [{"type": "function", "function": function} for function in FUNCTIONS]
FLAT_TOOLS = [{"type": "function"} | function for function in FUNCTIONS]


class Owner(BaseModel):
    city: Literal["Oslo", "Rome"]


class Pet(BaseModel):
    age: int = Field(ge=0, le=30)
    owner: Owner


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    """Its server has a seed, for the clients that send none."""
    folder = tmp_path_factory.mktemp("models") / "llama"
    model, tokenizer = chat_model(folder, window=2048)
    with serving(folder, seed=1) as client:
        client.model, client.tokenizer = model, tokenizer
        client.sdk = openai.OpenAI(base_url=f"{client.url}/v1", api_key="none", max_retries=0)
        yield client


@pytest.fixture
def environment(llama, monkeypatch):
    """Clients find the service, and call nothing else."""
    values = {"OPENAI_BASE_URL": f"{llama.url}/v1", "OPENAI_API_KEY": "none"}
    for name, value in (values | {"LANGSMITH_TRACING": "false", "DO_NOT_TRACK": "1"}).items():
        monkeypatch.setenv(name, value)


def calls_in_all_forms(llama, choice="required", **options):
    """The call's name and arguments, and whether it is whole. Both routes must agree, streamed or not."""
    flat_choice = choice if choice == "required" else {"type": "function", "name": choice}
    chat_choice = choice if choice == "required" else {"type": "function", "function": {"name": choice}}
    chat = {"messages": QUESTION, "tools": TOOLS, "tool_choice": chat_choice} | options
    (whole,) = ChatCompletion.model_validate(llama.ask(CHAT, **chat)).choices
    calls = [(call.function.name, call.function.arguments) for call in whole.message.tool_calls or ()]
    assert whole.message.content is None and whole.finish_reason in ("tool_calls", "length")

    chunks = [chunk["choices"][0] for chunk in llama.events(CHAT, **chat)]
    parts = [call["function"] for chunk in chunks for call in chunk["delta"].get("tool_calls", ())]
    assert [(part["name"], "".join(each["arguments"] for each in parts)) for part in parts if "name" in part] == calls
    assert chunks[-1]["finish_reason"] == whole.finish_reason

    body = {"input": QUESTION, "tools": FLAT_TOOLS, "tool_choice": flat_choice} | options
    events, status = named_events(llama, **body), "incomplete" if whole.finish_reason == "length" else "completed"
    for response in (llama.ask(RESPONSES, **body), events[-1].response.to_dict()):
        assert [(item["name"], item["arguments"]) for item in response["output"]] == calls
        assert {each["status"] for each in (response, *response["output"])} == {status}
    deltas = [event.delta for event in events if event.type.endswith(".delta")]
    assert "".join(deltas) == "".join(arguments for _, arguments in calls)
    return calls, status == "completed"


@pytest.mark.parametrize("name", SCHEMAS)
def test_a_named_function_is_called_with_arguments_that_fit(llama, name):
    [(called, arguments)], is_whole = calls_in_all_forms(llama, name)
    jsonschema.validate(json.loads(arguments), SCHEMAS[name])
    assert (called, is_whole) == (name, True)


def test_the_model_chooses_among_functions_and_each_keeps_its_references(llama):
    body = {"messages": QUESTION, "tools": TOOLS, "tool_choice": "required", "temperature": 100, "n": 128}
    choices = llama.ask(CHAT, **body)["choices"]
    calls = [call for choice in choices for call in choice["message"]["tool_calls"]]
    for call in calls:
        arguments = json.loads(call["function"]["arguments"])
        jsonschema.validate(arguments, SCHEMAS[call["function"]["name"]])
        assert bool(arguments) == (call["function"]["name"] != "wait")
    assert {call["function"]["name"] for call in calls} == set(SCHEMAS)
    assert (len({call["id"] for call in calls}), {choice["finish_reason"] for choice in choices}) == (
        128,
        {"tool_calls"},
    )

    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": TOOLS[:2]}}
    choices = llama.ask(CHAT, **body | {"tool_choice": allowed, "n": 32})["choices"]
    assert {choice["message"]["tool_calls"][0]["function"]["name"] for choice in choices} == {"paint", "count"}


def test_a_call_is_either_whole_or_reported_as_cut_off(llama):
    schema, outcomes = taking("code", {"const": "#" * 20}), set()
    tools = [{"type": "function", "name": name, "parameters": schema} for name in "ab"]
    for limit in range(0, 72, 3):
        calls, is_whole = calls_in_all_forms(llama, tools=tools, max_tokens=limit)
        outcomes.add((len(calls), is_whole))
        for _, arguments in calls:
            with contextlib.nullcontext() if is_whole else pytest.raises(json.JSONDecodeError):
                jsonschema.validate(json.loads(arguments), schema)
    assert outcomes == {(0, False), (1, False), (1, True)}
    [(name, arguments)], is_whole = calls_in_all_forms(llama, "paint", max_tokens=3)
    assert (name, arguments[0], is_whole) == ("paint", "{", False)


def test_a_calls_events(llama):
    events = named_events(llama, input="the", tools=FLAT_TOOLS, tool_choice="required")
    of_the_call = ["output_item.added", "function_call_arguments.delta", "function_call_arguments.done"]
    assert stages(events) == ["created", "in_progress", *of_the_call, "output_item.done", "completed"]
    assert (events[2].item.arguments, events[-2].item) == ("", events[-1].response.output[0])


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_the_template_gets_tools_and_calls_as_from_transformers(llama, choice):
    def history(arguments):
        calls = [{"id": id, "type": "function", "function": {"name": "paint", "arguments": arguments}} for id in "ab"]
        results = [{"role": "tool", "content": "done", "tool_call_id": id} for id in "ab"]
        answer = {"role": "assistant", "content": "Nobody", "tool_calls": calls}
        return [{"role": "system", "content": "the"}, *QUESTION, answer, *results]

    arguments, shown = {"default": "café"}, TOOLS[:1] if choice == "required" else None
    prompt = llama.tokenizer.apply_chat_template(history(arguments), tools=shown, add_generation_prompt=True)
    schema = {"type": "json_schema", "json_schema": {"schema": SCHEMAS["paint"]}} if shown else None
    ids = prompt["input_ids"]
    expected = llama.ask("/v1/completions", prompt=ids, response_format=schema, logprobs=0, max_tokens=30)

    options = {"tools": TOOLS[:1], "tool_choice": choice, "max_tokens": 30}
    chat = llama.ask(CHAT, messages=history(json.dumps(arguments)), logprobs=True, **options)
    logprobs = [each["logprob"] for each in chat["choices"][0]["logprobs"]["content"]]
    assert (logprobs, chat["usage"]) == (expected["choices"][0]["logprobs"]["token_logprobs"], expected["usage"])

    items = [*QUESTION, {"role": "assistant", "content": "Nobody"}]
    items += [
        {"type": "function_call", "call_id": id, "name": "paint", "arguments": json.dumps(arguments)} for id in "ab"
    ]
    items += [{"type": "function_call_output", "call_id": id, "output": "done"} for id in "ab"]
    response = llama.ask(RESPONSES, instructions="the", input=items, **options)
    (item,) = response["output"]
    text = item["arguments"] if shown else item["content"][0]["text"]
    assert (text, response["usage"]["input_tokens"]) == (expected["choices"][0]["text"], len(ids))


BROKEN = {"type": "object", "properties": {"a": {"$ref": "#/nowhere"}}, "required": ["a"]}


@pytest.mark.parametrize(
    ("options", "param"),
    [
        ({"tool_choice": {"type": "function", "name": "another"}}, "tool_choice"),
        ({"tools": FLAT_TOOLS * 2}, "tools"),
        ({"tools": [{"type": "function", "name": 'a"b'}]}, "tools"),
        ({"tools": [{"type": "function", "name": "a", "parameters": BROKEN}]}, "tools"),
        ({"tool_choice": "auto", "text": {"format": {"type": "json_schema", "schema": BROKEN}}}, "text.format"),
        ({"stop": "}"}, "stop"),
        ({"pattern": "a"}, "pattern"),
        ({"input": "fox " * 3000}, "input"),
    ],
)
def test_an_error_blames_the_field_that_was_sent(llama, options, param):
    error = llama.refusal(RESPONSES, 400, **{"input": "a", "tools": FLAT_TOOLS, "tool_choice": "required"} | options)
    assert error["param"] == param and error["message"].startswith(param)


@pytest.mark.parametrize("arguments", ["", '{"a": ', '"\\ud800"', "[" * 5000])
def test_broken_arguments_are_accepted_as_history(llama, arguments):
    call = {"type": "function_call", "call_id": "a", "name": "a", "arguments": arguments}
    reply = llama.post(RESPONSES, json={"input": [call], "max_output_tokens": 1})
    assert reply.status_code == 200 or reply.json()["error"]["code"] == "context_length_exceeded"


def test_the_sdk_parses_responses_and_calls(llama):
    responses, options = llama.sdk.responses, {"model": "any", "input": QUESTION}
    parsed = responses.parse(**options, text_format=Pet)
    with responses.stream(**options, text_format=Pet) as stream:
        assert (
            isinstance(parsed.output_parsed, Pet) and stream.get_final_response().output_parsed == parsed.output_parsed
        )
    tools = [openai.pydantic_function_tool(kind) for kind in (Pet, Owner)]
    with responses.stream(**options, tools=tools, tool_choice="required") as stream:
        (call,) = stream.get_final_response().output
    assert type(call.parsed_arguments).__name__ == call.name
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "done"}
    for earlier in (call, call.model_dump(warnings=False)):
        assert responses.create(model="any", input=[*parsed.output, earlier, result], tools=FLAT_TOOLS).output_text


def test_the_sdks_chat_makes_a_round_trip(llama):
    chat, tools = llama.sdk.chat.completions, [openai.pydantic_function_tool(kind) for kind in (Pet, Owner)]
    with chat.stream(model="any", messages=QUESTION, tools=tools, tool_choice="required") as stream:
        message = stream.get_final_completion().choices[0].message
    (call,) = message.tool_calls
    assert type(call.function.parsed_arguments).__name__ == call.function.name
    history = [*QUESTION, message, {"role": "tool", "tool_call_id": call.id, "content": "done"}]
    answer = chat.create(model="any", messages=history, tools=tools).choices[0].message
    assert answer.content and not answer.tool_calls


def test_pydantic_ai(llama, environment):
    before = llama.metric("requests_total", route=RESPONSES, status="200")
    agent = Agent("openai:any", output_type=Pet, instructions="Describe a dog.", retries=0)
    first = agent.run_sync("Who goes there?")
    assert isinstance(first.output, Pet)
    with agent.run_stream_sync("And then?", message_history=first.all_messages()) as second:
        assert isinstance(second.get_output(), Pet)
    assert Agent("openai:any").run_sync("Who goes there?").output
    assert llama.metric("requests_total", route=RESPONSES, status="200") > before


@pytest.mark.parametrize("use_responses_api", [False, True])
def test_langchain(environment, use_responses_api):
    @tool
    def weather(city: Literal["Oslo", "Rome"]) -> str:
        """Tell a city's weather."""
        return f"It is warm in {city}."

    model, question = ChatOpenAI(model="any", use_responses_api=use_responses_api), HumanMessage("Is it warm?")
    forced = model.bind_tools([weather], tool_choice="any")
    asked = forced.invoke([question])
    first, *rest = forced.stream([question])
    assert [call["args"] for call in sum(rest, first).tool_calls] == [call["args"] for call in asked.tool_calls]
    result = weather.invoke(*asked.tool_calls)
    answer = model.bind_tools([weather]).invoke([question, asked, result])
    assert result.content.startswith("It is warm in") and answer.text and not answer.tool_calls


def test_the_examples(llama, environment, capsys):
    round_trip, agent = blocks("docs/clients.md", "python")[4:6]
    exec(round_trip.replace("http://localhost:8000", llama.url), names := {})
    assert names["city"] in ("Oslo", "Rome")
    exec(agent, {})
    assert capsys.readouterr().out.endswith(("is_warm=True\n", "is_warm=False\n"))
