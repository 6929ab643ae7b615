"""Working through a file of any length: its lines come in, and a JSON object goes out for each."""

import codecs
import contextlib
import io
import itertools
import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import orjson
from typer import Option

from letterpress.model.errors import LetterpressError
from letterpress.model.training import json_lists, spreadsheets
from letterpress.model.training.corpus import read_file
from letterpress.model.training.reading import WHOLE_LINES, summary, values_in
from letterpress.service.cli.clients import Json

if TYPE_CHECKING:
    from rich.progress import Progress

Column = Annotated[
    str | None, Option(help="Take this column of a table, or this key of JSON. '*' takes each line as it stands.")
]

STANDARD_INPUT = Path("-")
BLOCK_BYTES, BLOCK_VALUES = 1 << 16, 1024
MAX_LINE_LENGTH, SHOWN_OF_A_BAD_LINE = 1 << 20, 4096  # characters
UNDECODED = re.compile("[\udc80-\udcff]")  # a byte that is not UTF-8


class Block(NamedTuple):
    """Lines that are answered together."""

    lines: list[str]
    size: int  # their part of the file's size


class LineFile(NamedTuple):
    blocks: Iterator[Block]
    size: int | None  # for the progress bar; a pipe has none
    unit: str = "line"  # what an error's number counts


@contextlib.contextmanager
def open_lines(path: Path, column: str | None) -> Iterator[LineFile]:
    """Plain lines are read as they are needed. A table or JSON is read at once, and each value counts as a line."""
    is_table = path.suffix.lower() in (*spreadsheets.SUFFIXES, *json_lists.SUFFIXES)
    if column != WHOLE_LINES and (is_table or column is not None):
        values = _values(Path("/dev/stdin") if path == STANDARD_INPUT else path, column)
        yield LineFile(_blocks_of_values(values), len(values), "value")
    elif path == STANDARD_INPUT:
        yield LineFile(_blocks_of_lines(sys.stdin.buffer), None)
    else:
        with path.open("rb") as content:
            yield LineFile(_blocks_of_lines(content), path.stat().st_size or None)


def answer_each_line(file: LineFile, name: str, answer: Callable[[list[str]], Iterator[Json]]) -> None:
    """Print each line under the key `name`, with its answer. A line that has an `error` holds up no other."""
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    count = failed = 0
    with _progress_bar(file.unit) as bar:
        task = bar.add_task("", total=file.size, count=0)
        for lines, size in file.blocks:
            faults = list(map(_fault, lines))
            answers = answer([line for line, fault in zip(lines, faults, strict=True) if not fault])
            for line, fault in zip(lines, faults, strict=True):
                count += 1
                fields = {"error": fault} if fault else next(answers)
                if "error" in fields:
                    failed += 1
                    fields = {"error": f"{file.unit} {count}: {fields['error']}"}
                shown = UNDECODED.sub("\ufffd", line[:SHOWN_OF_A_BAD_LINE]) if fault else line
                sys.stdout.write(orjson.dumps({name: shown} | fields, option=orjson.OPT_APPEND_NEWLINE).decode())
                sys.stdout.flush()
                if not bar.disable:
                    bar.update(task, advance=size / len(lines), count=count)
    if failed == count > 0:
        raise LetterpressError(f"every {file.unit} has an error. The last is {fields['error']}")
    if failed:
        print(f"{failed:,} of {count:,} {file.unit}s had an error", file=sys.stderr)


def _values(path: Path, column: str | None) -> list[str]:
    report = partial(print, file=sys.stderr)
    values = values_in(path, read_file(path), lines=True, column=column, report=report) or []
    report(summary(path, values))
    return values


def _blocks_of_values(values: list[str]) -> Iterator[Block]:
    for batch in itertools.batched(values, BLOCK_VALUES):
        yield Block(list(batch), len(batch))


def _blocks_of_lines(content: Any) -> Iterator[Block]:
    """Yield the whole lines that have arrived in a buffered file of bytes. A slow pipe's lines wait for no others."""
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder("utf-8-sig")("surrogateescape"), translate=True)
    unfinished, size = "", 0
    while block := content.read1(BLOCK_BYTES):
        *lines, unfinished = (unfinished[: MAX_LINE_LENGTH + 1] + decoder.decode(block)).split("\n")
        size += len(block)
        if lines:
            yield Block(lines, size)
            size = 0
    if last := unfinished + decoder.decode(b"", final=True):
        yield Block([last.removesuffix("\n")], size)


def _fault(line: str) -> str | None:
    """Why a line cannot be given to a model."""
    if len(line) > MAX_LINE_LENGTH:
        return f"it has more than {MAX_LINE_LENGTH:,} characters"
    if "\0" in line:
        return "it holds NUL bytes, so the file is binary or UTF-16; save it as UTF-8"
    if UNDECODED.search(line):
        return "it is not UTF-8; save the file as UTF-8"
    return None


def _progress_bar(unit: str) -> "Progress":
    from rich import progress
    from rich.console import Console

    return progress.Progress(
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TextColumn(f"{{task.fields[count]:,}} {unit}s"),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True, soft_wrap=True),
        refresh_per_second=2,
        redirect_stdout=sys.stdout.isatty(),  # then the output scrolls above the bar
        disable=not sys.stderr.isatty(),
    )
