"""Models that the kernel cannot run, written as their owners might write them, and such an owner's loop."""

import torch
import torch.nn.functional as F
from torch import nn

from tests.harness import LETTERS

SIZE, WIDTH, WINDOW = len(LETTERS), 16, 12


def own_text(model, prompt, count, seed, temperature=1.0, top_k=None, window=WINDOW):
    tokens = torch.tensor([[LETTERS.index(letter) for letter in prompt]])
    torch.manual_seed(seed)
    for _ in range(count):
        logits = last_logits(model, tokens[:, -window:]) / temperature
        if top_k:
            logits[logits < logits.topk(top_k).values[-1]] = -torch.inf
        tokens = torch.cat([tokens, torch.multinomial(logits.softmax(-1), 1)[None]], dim=1)
    return "".join(LETTERS[token] for token in tokens[0, len(prompt) :])


def own_logprobs(model, text, window=WINDOW):
    """Of each letter but the first, by one call for each."""
    tokens = torch.tensor([[LETTERS.index(letter) for letter in text]])
    return [
        last_logits(model, tokens[:, :end][:, -window:]).float().log_softmax(-1)[tokens[0, end]].item()
        for end in range(1, len(text))
    ]


@torch.no_grad()
def last_logits(model, tokens):
    output = model(tokens)
    output = output["logits"] if isinstance(output, dict) else output[0] if isinstance(output, tuple) else output
    return output.reshape(-1, output.shape[-1])[-1]


def built(design, *arguments, **keywords):
    torch.manual_seed(0)
    return design(*arguments, **keywords).eval()


class Recurrent(nn.Module):
    def __init__(self, batch_first=True):
        super().__init__()
        self.table, self.head = nn.Embedding(SIZE, WIDTH), nn.Linear(WIDTH, SIZE)
        self.lstm = nn.LSTM(WIDTH, WIDTH, 2, batch_first=batch_first, dropout=0.5)

    def forward(self, tokens, state=None):
        hidden, state = self.lstm(3 * self.table(tokens), state)
        return 9 * self.head(hidden), state


class Bigram(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(SIZE, SIZE)

    def forward(self, tokens):
        return self.table(tokens), None


class Experts(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.router = nn.Linear(width, 3)
        self.experts = nn.ModuleList(nn.Linear(width, width) for _ in range(3))

    def forward(self, hidden):
        choices, result = self.router(hidden).argmax(-1), torch.zeros_like(hidden)
        for index, expert in enumerate(self.experts):
            if (chosen := choices == index).any():
                result[chosen] = expert(hidden[chosen]).relu()
        return result


class Transformer(nn.Module):
    """One block. With no argument, it is a design that the kernel has."""

    def __init__(self, causal=True, parallel=False, experts=False, width=WIDTH, logits=SIZE):
        super().__init__()
        self.causal, self.parallel = causal, parallel
        self.table, self.positions = nn.Embedding(SIZE, width), nn.Embedding(WINDOW, width)
        self.first_norm, self.qkv, self.out = nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.second_norm = nn.LayerNorm(width)
        plain = nn.Sequential(nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width))
        self.mlp, self.dropout = Experts(width) if experts else plain, nn.Dropout(0.5)
        self.last_norm, self.head = nn.LayerNorm(width), nn.Linear(width, logits)

    def forward(self, tokens):
        hidden = self.table(tokens) + self.positions(torch.arange(tokens.shape[1], device=tokens.device))
        query, key, value = self.qkv(self.first_norm(hidden)).chunk(3, -1)
        attended = hidden + self.out(F.scaled_dot_product_attention(query, key, value, is_causal=self.causal))
        hidden = attended + self.dropout(self.mlp(self.second_norm(hidden if self.parallel else attended)))
        return self.head(self.last_norm(hidden))


def plain_function():
    """It gives the last position's log-probabilities, in a dict. No letter may follow itself."""
    table = torch.randn(SIZE, SIZE, generator=torch.Generator().manual_seed(0))

    def next_letter(tokens):
        logits = table[tokens[0]].mean(0) + table[tokens[0, -1]]
        logits[tokens[0, -1]] = -torch.inf
        return {"logits": logits.log_softmax(-1)[None]}

    return next_letter


DESIGNS = {
    "lstm": lambda: built(Recurrent),
    "bigram": lambda: built(Bigram),
    "experts": lambda: built(Transformer, experts=True),
    "no_mask": lambda: built(Transformer, causal=False),
    "parallel": lambda: built(Transformer, parallel=True),
    "bfloat16": lambda: built(Transformer).bfloat16(),
    "function": plain_function,
}
