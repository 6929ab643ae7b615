"""Every route's reply on both shipped models, as recorded in recorded.json.

`python -m tests.service.test_recorded` records them anew, after a change that is meant to alter them.
"""

import json
from pathlib import Path

import pytest

from tests.harness import serving

RECORD = Path(__file__).with_name("recorded.json")
MODELS = ("shakespeare", "story")
LONG = "The sun was warm, and the little bird sang in the tree. " * 3
MESSAGES = [{"role": "system", "content": "The sun"}, {"role": "user", "content": "It was "}]
REQUESTS = [
    ("/generate", {"prompt": "The ", "seed": 1}),
    ("/generate", {"seed": 2, "max_tokens": 30, "temperature": 1.3, "top_k": 9, "top_p": 0.9}),
    ("/generate", {"prompt": LONG, "seed": 3, "max_tokens": 90, "stride": 16}),
    ("/generate", {"prompt": "It\u2019s 1", "seed": 4, "stop": [". ", "\n"], "unknown": "skip"}),
    ("/generate", {"prompt": "The ", "seed": 5, "max_tokens": 20, "allowed": "aeht ", "n": 1}),
    ("/generate", {"prompt": "The ", "seed": 6, "max_tokens": 10, "n": 3}),
    ("/generate", {"prompt": "The ", "seed": 7, "max_tokens": 1, "stream": True}),
    ("/generate", {"prompt": "The 1"}),
    ("/generate", {"max_token": 5}),
    ("/next-letter", {"prompt": "my good lo", "seed": 1, "top_k": 8}),
    ("/next-letter", {"prompt": LONG, "seed": 2, "temperature": 2, "allowed": "aeiou", "stride": 5}),
    ("/score", {"text": "To be, or not"}),
    ("/score", {"text": LONG[:135], "stride": 3}),
    ("/complete-word", {"prompt": "my good lo"}),
    ("/complete-word", {"prompt": LONG, "count": 3}),
    ("/inspect", {"prompt": "The"}),
    ("/v1/completions", {"prompt": ["The", "It"], "seed": 1, "max_tokens": 3, "echo": True, "logprobs": 1}),
    ("/v1/completions", {"prompt": [3, 4], "seed": 1, "max_tokens": 1, "stream": True}),
    ("/v1/completions", {"prompt": [9999]}),
    ("/v1/chat/completions", {"messages": MESSAGES, "seed": 1, "max_tokens": 3, "logprobs": True, "top_logprobs": 1}),
    ("/tokenize", {"prompt": "The sun"}),
    ("/detokenize", {"tokens": [5, 6, 7]}),
    *[(route, None) for route in ("/model", "/v1/models", "/tokenizer_info", "/health", "/ready")],
]
VARYING = {"id", "created", "threads"}


def replies(client):
    for route, body in REQUESTS:
        reply = client.get(route) if body is None else client.post(route, json=body)
        events = [event.removeprefix("data: ") for event in reply.text.split("\n\n") if "{" in event]
        content = [json.loads(event, object_hook=without_varying) for event in events]
        yield {"route": route, "status": reply.status_code, "content": content}


def without_varying(fields):
    return {name: value for name, value in fields.items() if name not in VARYING}


def assert_holds(got, recorded):
    """A reply may gain fields. Another kind of CPU rounds differently, so numbers need only be close."""
    if isinstance(recorded, dict):
        for name, value in recorded.items():
            assert_holds(got[name], value)
    elif isinstance(recorded, list):
        for each, value in zip(got, recorded, strict=True):
            assert_holds(each, value)
    else:
        assert got == (pytest.approx(recorded, rel=1e-4, abs=1e-5) if isinstance(recorded, float) else recorded)


@pytest.mark.parametrize("model", MODELS)
def test_replies_are_as_recorded(model):
    with serving(model) as client:
        assert_holds(list(replies(client)), json.loads(RECORD.read_text())[model])


if __name__ == "__main__":
    parts = []
    for model in MODELS:
        with serving(model) as client:
            parts.append(f'"{model}": [\n' + ",\n".join(map(json.dumps, replies(client))) + "\n]")
    RECORD.write_text("{\n" + ",\n".join(parts) + "\n}\n")
