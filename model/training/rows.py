"""A text as rows of tokens to learn from. The model reads row[:-1] and predicts row[1:]."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from letterpress.model.config import Architecture
from letterpress.model.tokenizers.base import Tokenizer
from letterpress.model.training.corpus import lines_of

PADDING = -100  # fills a row past its text; cross_entropy ignores it
TOKENS_PER_PASS = 1 << 12
LOGITS_PER_PASS = 1 << 24


@dataclass(frozen=True)
class Rows:
    """Spans of one array of tokens, so that memory follows the text however rows overlap or differ in length."""

    tokens: Tensor
    starts: Tensor
    lengths: Tensor

    @classmethod
    def of(cls, text: str, tokenizer: Tokenizer, window: int, step: int | None = None) -> "Rows":
        """Running text gives a row every `step` tokens (default: no overlap). A list gives each line a row."""
        if not tokenizer.reads_lines:
            return cls.of_tokens(torch.tensor(tokenizer.encode(text), dtype=torch.int32), window + 1, step or window)
        # One newline ends a line and starts the next.
        tokens = torch.tensor(tokenizer.encode("\n".join(["", *lines_of(text), ""])), dtype=torch.int32)
        newlines = torch.nonzero(tokens == tokens[0]).flatten()
        return cls(tokens, starts=newlines[:-1], lengths=newlines.diff().clamp(max=window) + 1)

    @classmethod
    def of_tokens(cls, tokens: Tensor, length: int, step: int) -> "Rows":
        length = min(length, len(tokens))
        starts = torch.arange(0, len(tokens) - length + 1, step, dtype=torch.int32)
        return cls(tokens, starts, lengths=torch.tensor(length).expand(len(starts)))

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, indices: Tensor) -> "Rows":
        return Rows(self.tokens, self.starts[indices], self.lengths[indices])

    @property
    def target_count(self) -> int:
        return int(self.lengths.sum()) - len(self)

    def spread(self, most_tokens: int) -> "Rows":
        """Evenly spaced rows, that together predict about so many tokens."""
        count = max(1, most_tokens * len(self) // max(1, self.target_count))
        return self if len(self) <= count else self[torch.arange(count) * len(self) // count]

    def padded(self) -> Tensor:
        """[rows, the longest's length]"""
        offsets = torch.arange(int(self.lengths.max()))
        places = (self.starts[:, None] + offsets).clamp(max=len(self.tokens) - 1)
        return self.tokens[places].masked_fill(offsets >= self.lengths[:, None], PADDING)

    def passes(self, shape: Architecture) -> Iterator[Tensor]:
        """The rows' indices in groups that one forward pass can hold. A long row pads only a few others."""
        most_tokens = tokens_per_pass(shape)
        if len(self) * (int(self.lengths.max()) - 1) <= most_tokens:
            yield torch.arange(len(self))
            return
        remaining = self.lengths.argsort(descending=True, stable=True)
        while len(remaining):
            count = max(1, most_tokens // (int(self.lengths[remaining[0]]) - 1))
            yield remaining[:count]
            remaining = remaining[count:]


def tokens_per_pass(shape: Architecture) -> int:
    return min(TOKENS_PER_PASS, LOGITS_PER_PASS // shape.vocabulary_size)


def inputs_and_targets(padded: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
    padded = padded.to(device, torch.int64)
    return padded[:, :-1].clamp(min=0), padded[:, 1:]
