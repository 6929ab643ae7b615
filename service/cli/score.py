"""letterpress score"""

import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from letterpress.model.training.corpus import on_one_line
from letterpress.service.cli.clients import ApiKey, Client, Json, Model, Url, connect
from letterpress.service.cli.flags import fields_of_flags, with_flags
from letterpress.service.cli.line_files import Column, answer_each_line, open_lines
from letterpress.service.core.parameters import TextParameters

LINES_PER_REQUEST = 16  # on a model of lines, which reads each by itself


@with_flags(TextParameters)
def score(
    file: Annotated[Path, typer.Argument(help="One text a line. - is standard input.")],
    model: Model = None,
    url: Url = None,
    api_key: ApiKey = None,
    column: Column = None,
    **flags: Any,
) -> None:
    """Print how likely each line of a file is, as one JSON object a line. On a model of lines, a line's end counts."""
    fields = fields_of_flags(TextParameters, flags | {"model": model})
    with open_lines(file, column) as lines, connect(fields, url, api_key) as client:
        answer_each_line(lines, "text", partial(_score_whole_lines if client.reads_lines() else _score_texts, client))


def _score_texts(client: Client, texts: list[str]) -> Iterator[Json]:
    for reply in client.ask_each("score", texts):
        yield reply if "error" in reply else _summary(reply["tokens"], reply["logprobs"])


def _score_whole_lines(client: Client, lines: list[str]) -> Iterator[Json]:
    """Several lines share a request. If it fails, or has other line breaks than these, each line goes alone."""
    lines = [on_one_line(line) if "\n" in line else line for line in lines]  # a value, as training has learnt it
    groups = [lines[start : start + LINES_PER_REQUEST] for start in range(0, len(lines), LINES_PER_REQUEST)]
    replies = client.ask_each("score", ["\n".join(["", *group, ""]) for group in groups])
    for group, reply in zip(groups, replies, strict=True):
        if "error" in reply or reply["tokens"].count("\n") != len(group) + 1:
            yield from _score_texts(client, [f"{line}\n" if line else "\n\n" for line in group])
            continue
        tokens, start = reply["tokens"], 1  # a text's first line break only starts it
        for _ in group:
            end = tokens.index("\n", start) + 1
            yield _summary(tokens[start:end], reply["logprobs"][start:end])
            start = end


def _summary(tokens: list[str], logprobs: list[Any]) -> Json:
    """Both figures are null if the model had nothing to predict."""
    unscored = logprobs.count(None)  # the first token, if nothing comes before it
    logprob, letters = math.fsum(logprobs[unscored:]), len("".join(tokens[unscored:]))
    if not letters:
        return {"bits_per_letter": None, "logprob": None}
    return {"bits_per_letter": -logprob / math.log(2) / letters, "logprob": logprob}
