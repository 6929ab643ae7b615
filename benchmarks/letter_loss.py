"""GPT-2's bits per letter, with and without backing up over the last word."""

import math
from collections import Counter
from collections.abc import Iterator

import torch

from benchmarks.contenders.letterpress import serving
from benchmarks.workloads import DISTILGPT2, PAGE
from letterpress.model.gpt import GPT, attend_to_the_past
from letterpress.model.locating import open_model

MIN_PROBABILITY = 2**-30  # for a letter that is not among the candidates


def bits_per_letter(seconds: int) -> Iterator[tuple[str, str]]:
    """Each letter of the page after the first, given the 200 before it."""
    text, model = PAGE.strip(), open_model(DISTILGPT2)
    cases = [(text[max(0, at - 200) : at], text[at]) for at in range(1, len(text))]

    def bits(probabilities: list[float]) -> str:
        return f"{-sum(math.log2(max(each, MIN_PROBABILITY)) for each in probabilities) / len(cases):.2f} bits a letter"

    with serving("--model", DISTILGPT2, "--device", "cpu") as running:
        ours = []
        for prompt, letter in cases:
            candidates = running.post("/next-letter", {"prompt": prompt})["candidates"]
            ours.append(Counter({each["letter"]: each["probability"] for each in candidates})[letter])
        yield f"`/next-letter` on distilgpt2, over {len(cases):,} letters", bits(ours)
        yield (
            "`/score` on the whole page",
            f"{running.post('/score', {'text': text})['bits_per_letter']:.2f} bits a letter",
        )

    gpt, naive = GPT.from_tensors(model.architecture, model.tensors), []
    first_bytes = torch.tensor([piece[0] for piece in model.tokenizer.pieces])
    for prompt, letter in cases:
        tokens = torch.tensor([model.tokenizer.encode(prompt)])
        hidden = gpt.hidden_states(tokens, torch.arange(tokens.shape[1]), attend_to_the_past)[-1]
        naive.append(gpt.logits(hidden[0, -1]).softmax(0)[first_bytes == ord(letter)].sum().item())
    yield "The next token's first letter, without backing up", bits(naive)
