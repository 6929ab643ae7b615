"""How often a letter model writes an impossible word: one with three letters in a row that no word of a corpus has."""

import unicodedata
from itertools import groupby
from typing import NamedTuple

from letterpress.model.sampling.sampler import Sampling
from letterpress.model.storage.model import Model
from letterpress.model.training.writer import Machine, Writer

SAMPLE_LETTERS = 120
TEMPERATURE = 0.8


class Misspellings(NamedTuple):
    impossible: list[str]
    word_count: int


def find_misspellings(model: Model, corpus: str, samples: int, machine: Machine) -> Misspellings:
    possible = {triple for word in set(words_of(corpus)) for triple in triples_of(word)}
    words = _written_words(model, samples, machine)
    return Misspellings([word for word in words if not possible.issuperset(triples_of(word))], len(words))


def words_of(text: str) -> list[str]:
    """Runs of letters, with their accents and vowel signs, in lower case."""
    runs = groupby(text.lower(), key=lambda letter: unicodedata.category(letter)[0] in "LM")
    return ["".join(run) for is_word, run in runs if is_word]


def triples_of(word: str) -> list[str]:
    """The word's two ends count as letters."""
    return [f" {word} "[start : start + 3] for start in range(len(word))]


def _written_words(model: Model, samples: int, machine: Machine) -> list[str]:
    tokenizer = model.tokenizer
    prompts, sampling = [tokenizer.context([])] * samples, Sampling(TEMPERATURE, end_tokens=tokenizer.ends)
    results = Writer(model, machine).write(prompts, SAMPLE_LETTERS, sampling, first_seed=0)
    words = []
    for result in results:
        text = tokenizer.decode([token for token in result.tokens if token not in tokenizer.special])
        is_cut_short = bool(words_of(text[-1:])) and result.tokens[-1] not in tokenizer.ends
        words += words_of(text)[:-1] if is_cut_short else words_of(text)
    return words
