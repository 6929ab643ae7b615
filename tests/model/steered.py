"""Small vocabularies, and samples that follow a grammar on a random model."""

from types import SimpleNamespace

import numpy as np

from letterpress.model.backends.base import Result, Row
from letterpress.model.native.vectors import padded
from letterpress.model.sampling.grammar.compiler import Constraints, GrammarCompiler
from letterpress.model.sampling.sampler import Sampler, Sampling, draw_one


def vocabulary(pieces, end=None):
    pieces = [piece.encode() if isinstance(piece, str) else piece for piece in pieces]
    tokenizer = SimpleNamespace(pieces=pieces, start=None, ends=() if end is None else (end,), special=())
    tokenizer.compiler = GrammarCompiler(tokenizer)
    return tokenizer


BYTES = vocabulary([*[bytes([byte]) for byte in range(256)], '":', '",', '{"', "true", '"}', "<end>"], end=261)


def compile_for(tokenizer, **rules):
    return tokenizer.compiler.compile(Constraints(**rules))


def generate(backend, tokenizer, grammar, seed, count=30, **settings):
    sampler = Sampler(Sampling(3.0, end_tokens=tokenizer.ends, grammar=grammar, **settings), seed, count)
    result = Result([], None)
    while not result.ended and len(tokens := [1, *result.tokens]) <= count:  # a slow grammar makes a row stop early
        (more,) = backend.advance([Row(0, tokens, 0, len(tokens) - 1, steps=count + 1 - len(tokens), sampler=sampler)])
        assert more.error is None
        result = more._replace(tokens=result.tokens + more.tokens)
    return b"".join([tokenizer.pieces[token] for token in result.tokens if token not in tokenizer.ends]), result


def first_pieces(tokenizer, grammar):
    size, sampling = len(tokenizer.pieces), Sampling(end_tokens=tokenizer.ends, grammar=grammar)
    drawn = draw_one(np.zeros(padded(size), np.float32), size, sampling, 0)
    return [tokenizer.pieces[token] for token in drawn.candidates]


def accepts(tokenizer, grammar, text):
    """Whether the sampler, offered one byte or letter after another, takes them all and then ends."""
    units = [each.encode() for each in text] if tokenizer is not BYTES else [bytes([byte]) for byte in text.encode()]
    sampler = Sampler(Sampling(0.0, end_tokens=tokenizer.ends, grammar=grammar), 0, 10_000)
    for index, token in enumerate([*map(tokenizer.pieces.index, units), *tokenizer.ends]):
        logits = np.zeros(padded(len(tokenizer.pieces)), np.float32)
        logits[token] = 1
        drawn = sampler.draw(logits, len(tokenizer.pieces))
        if drawn.token != token or drawn.ends:
            return drawn.token == token and index >= len(units) - 1
    return False
