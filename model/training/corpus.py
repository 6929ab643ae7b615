"""Text files as rows of tokens to learn from."""

import hashlib
import random
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from letterpress.model.errors import LetterpressError
from letterpress.model.tokenizers.base import Tokenizer

PADDING = -100  # fills a row past its text; cross_entropy ignores it


def read_text(paths: Sequence[Path]) -> str:
    """The files' text, one after the other, with no BOM and with LF line ends."""
    text = ""
    for path in paths:
        try:
            content = path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError as error:
            raise LetterpressError(f"{path} is not UTF-8 (see byte {error.start:,}); save it as UTF-8") from error
        if "\0" in content:
            raise LetterpressError(f"{path} holds NUL bytes, so it is binary or UTF-16; save it as UTF-8")
        text += content if not text or text.endswith("\n") else "\n" + content
    return text


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def lines_of(text: str) -> list[str]:
    return [stripped for line in text.split("\n") if (stripped := line.strip())]


def split(text: str, lines: bool) -> tuple[str, str]:
    """The training text and the validation tenth: the end of a text, or a fixed random choice of lines."""
    if not lines:
        cut = int(0.9 * len(text))
        return text[:cut], text[cut:]
    shuffled = lines_of(text)
    random.Random(0).shuffle(shuffled)
    cut = int(0.9 * len(shuffled))
    return "\n".join(shuffled[:cut]), "\n".join(shuffled[cut:])


def rows_of(text: str, tokenizer: Tokenizer, window: int, step: int | None = None) -> Tensor:
    """[rows, window + 1] tokens: the model reads row[:-1] and predicts row[1:].

    Running text gives a row every `step` tokens (default: no overlap). A model with a start token
    gives each line a row, between its start and end tokens.
    """
    if tokenizer.start is None:
        tokens = torch.tensor(tokenizer.encode(text), dtype=torch.int32)
        return tokens.unfold(0, min(window + 1, len(tokens)), step or window)
    lines = [[tokenizer.start, *tokenizer.encode(line), tokenizer.end][: window + 1] for line in lines_of(text)]
    longest = max(map(len, lines))
    return torch.tensor([line + [PADDING] * (longest - len(line)) for line in lines], dtype=torch.int32)


def inputs_and_targets(rows: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
    rows = rows[:, : int((rows != PADDING).sum(1).max())].to(device, torch.int64)
    return rows[:, :-1].clamp(min=0), rows[:, 1:]


def spread(rows: Tensor, most_tokens: int) -> Tensor:
    """Evenly spaced rows, that together hold at most so many tokens."""
    count = max(1, most_tokens // (rows.shape[1] - 1))
    return rows if len(rows) <= count else rows[torch.arange(count) * len(rows) // count]
