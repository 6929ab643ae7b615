"""letterpress generate"""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from letterpress.model.errors import LetterpressError
from letterpress.service.cli.clients import ApiKey, Client, Json, Model, Url, connect
from letterpress.service.cli.flags import fields_of_flags, with_flags
from letterpress.service.cli.line_files import Column, answer_each_line, open_lines
from letterpress.service.core.parameters import GenerateParameters


@with_flags(GenerateParameters)
def generate(
    prompt: Annotated[str, typer.Argument(help="The text to continue. - reads it from standard input.")] = "",
    prompts: Annotated[
        Path | None, Option(help="A file of one prompt a line, or -. This prints one JSON object for each.")
    ] = None,
    model: Model = None,
    url: Url = None,
    api_key: ApiKey = None,
    column: Column = None,
    **flags: Any,
) -> None:
    """Stream text to the terminal, from a model or from a running service. The options are /generate's fields."""
    fields = fields_of_flags(GenerateParameters, flags | {"model": model})
    if prompts and prompt:
        raise LetterpressError("give a prompt or --prompts, and not both")
    if column is not None and not prompts:
        raise LetterpressError("--column needs --prompts")

    if prompts:
        with open_lines(prompts, column) as lines, connect(fields, url, api_key) as client:
            answer_each_line(lines, "prompt", partial(_continue_each, client, "n" in fields))
    else:
        if prompt == "-":
            prompt = _piped_prompt()
        with connect(fields, url, api_key) as client:
            _print_stream(client, prompt, fields)


def _piped_prompt() -> str:
    """All of standard input but its last line break, which `echo` and editors add unasked."""
    try:
        text = sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise LetterpressError(f"standard input is not UTF-8 (see byte {error.start:,})") from None
    return text.replace("\r\n", "\n").removesuffix("\n")


def _print_stream(client: Client, prompt: str, fields: Json) -> None:
    later = [prompt] * (fields.get("n", 1) - 1)  # the first sample streams, and the others follow it
    unprinted = prompt
    for event in client.stream(prompt):
        if event.get("index"):
            later[event["index"] - 1] += event["text"]
        else:
            print(unprinted + event.get("text", ""), end="", flush=True)
            unprinted = ""
    print("", *later, sep="\n")
    if "seed" not in fields:
        print(f"(seed {event['seed']})", file=sys.stderr)


def _continue_each(client: Client, lists_samples: bool, prompts: list[str]) -> Iterator[Json]:
    for reply in client.ask_each("generate", prompts):
        yield {name: value for name, value in reply.items() if lists_samples or name != "samples"}
