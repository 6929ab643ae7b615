"""letterpress generate"""

import json
import sys
from collections.abc import Iterator
from typing import Annotated, Any

import typer
from typer import Option

from letterpress.model.errors import LetterpressError
from letterpress.service.settings import Settings, Unknown


def generate(
    prompt: Annotated[str, typer.Argument(help="The text to continue.")] = "",
    url: Annotated[str | None, Option(help="The service. By default, where `letterpress serve` would listen.")] = None,
    max_tokens: int | None = None,
    temperature: float | None = None,
    top_k: int | None = None,
    top_p: float | None = None,
    seed: int | None = None,
    stop: Annotated[list[str] | None, Option(help="Text that ends a sample; may be repeated.")] = None,
    allowed: Annotated[str | None, Option(help="The only letters that may be written.")] = None,
    n: Annotated[int | None, Option("--n", "-n", help="So many samples, one after the other.")] = None,
    stride: int | None = None,
    unknown: Unknown | None = None,
    api_key: Annotated[str | None, Option(help="By default LETTERPRESS_API_KEY.")] = None,
) -> None:
    """Stream a running service's text to the terminal. The options are /generate's fields."""
    fields = {"prompt": prompt, "max_tokens": max_tokens, "temperature": temperature, "top_k": top_k, "top_p": top_p}
    fields |= {"seed": seed, "stop": stop, "allowed": allowed, "n": n, "stride": stride, "unknown": unknown}  # type: ignore[dict-item]
    body = {name: value for name, value in fields.items() if value is not None} | {"stream": True}
    settings = Settings.read(api_key=api_key)
    headers = {"authorization": f"Bearer {settings.api_key.get_secret_value()}"} if settings.api_key else {}

    later = [prompt] * ((n or 1) - 1)  # the first sample streams, and the others follow it
    unprinted = prompt
    for event in _events(url or f"http://127.0.0.1:{settings.port}", body, headers):
        if event.get("index"):
            later[event["index"] - 1] += event["text"]
        else:
            print(unprinted + event.get("text", ""), end="", flush=True)
            unprinted = ""
    print("", *later, sep="\n")
    if seed is None:
        print(f"(seed {event['seed']})", file=sys.stderr)


def _events(url: str, body: dict[str, Any], headers: dict[str, str]) -> Iterator[dict[str, Any]]:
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
