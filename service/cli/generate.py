"""letterpress generate"""

import json
import sys
from collections.abc import Iterator
from typing import Annotated, Any

import typer
from typer import Option

from letterpress.model.errors import LetterpressError
from letterpress.service.cli.flags import takes_json, with_flags
from letterpress.service.core.parameters import GenerateParameters
from letterpress.service.settings import ModelSettings, Settings
from letterpress.service.validation import validate

Event = dict[str, Any]  # as in /generate's stream


@with_flags(GenerateParameters)
def generate(
    prompt: Annotated[str, typer.Argument(help="The text to continue.")] = "",
    model: Annotated[str | None, Option(help="Run this model here, with no server. With --url: one of its.")] = None,
    url: Annotated[str | None, Option(help="The service. By default, where `letterpress serve` would listen.")] = None,
    api_key: Annotated[str | None, Option(help="By default LETTERPRESS_API_KEY.")] = None,
    **flags: Any,
) -> None:
    """Stream text to the terminal, from a model or from a running service. The options are /generate's fields."""
    fields = _fields(flags | {"prompt": prompt, "model": model})
    settings = Settings.read(api_key=api_key)
    if model and not url:
        events = _local_events(model, fields, settings)
    else:
        headers = {"authorization": f"Bearer {settings.api_key.get_secret_value()}"} if settings.api_key else {}
        events = _remote_events(url or f"http://127.0.0.1:{settings.port}", fields | {"stream": True}, headers)

    later = [prompt] * (fields.get("n", 1) - 1)  # the first sample streams, and the others follow it
    unprinted = prompt
    for event in events:
        if event.get("index"):
            later[event["index"] - 1] += event["text"]
        else:
            print(unprinted + event.get("text", ""), end="", flush=True)
            unprinted = ""
    print("", *later, sep="\n")
    if "seed" not in fields:
        print(f"(seed {event['seed']})", file=sys.stderr)


def _fields(flags: dict[str, Any]) -> dict[str, Any]:
    """The flags that were given, as JSON's values."""
    given = {name: value for name, value in flags.items() if value is not None}
    for name in given:
        if takes_json(GenerateParameters.model_fields[name]):
            try:
                given[name] = json.loads(given[name])
            except ValueError as error:
                raise LetterpressError(f"--{name.replace('_', '-')} is not JSON: {error}") from None
    checked = validate(GenerateParameters, given, from_text=True)
    return checked.model_dump(mode="json", exclude_unset=True, by_alias=True)


def _local_events(model: str, fields: dict[str, Any], settings: Settings) -> Iterator[Event]:
    from letterpress.service.library.model import load

    with load(model, **settings.model_dump(include=set(ModelSettings.model_fields))) as gpt:
        stream = gpt.stream(**fields)
        for piece in stream:
            yield {"text": piece.text, "index": piece.index}
        assert stream.result
        yield {"seed": stream.result.seed}


def _remote_events(url: str, body: dict[str, Any], headers: dict[str, str]) -> Iterator[Event]:
    import httpx

    address = f"{url if '://' in url else 'http://' + url}".rstrip("/") + "/generate"
    try:
        timeout = httpx.Timeout(None, connect=5)
        with httpx.stream("POST", address, content=json.dumps(body), headers=headers, timeout=timeout) as reply:
            for line in reply.iter_lines():
                if line == "data: [DONE]":
                    return
                event = json.loads(line.removeprefix("data: ") or "{}")
                if "error" in event:
                    raise LetterpressError(event["error"]["message"])
                if event and reply.is_success:
                    yield event
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise LetterpressError(f"no answer from {url} ({error}); is `letterpress serve` running?") from None
    except (ValueError, TypeError, KeyError):
        pass
    raise LetterpressError(f"{url} did not give a whole Letterpress reply")
