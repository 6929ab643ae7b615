"""The sampler against torch, transformers and the plain loop: alone, and inside both backends."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from letterpress.model.backends.base import Row
from letterpress.model.backends.startup import Launcher
from letterpress.model.importing.loading import noise_type
from letterpress.model.native.vectors import padded
from letterpress.model.sampling.distribution import log_softmax, token_mask
from letterpress.model.sampling.generator import pick
from letterpress.model.sampling.sampler import Sampler, Sampling, draw_one
from letterpress.model.storage.folder import read_model
from letterpress.service.settings import Settings
from tests import oracle

SEEDS = [0, 7, 2**32 - 1, 2**32 + 7, 2**64 - 1, -1, -(2**63)]
SIZE = 23  # of the odd model's vocabulary
PROMPT = [3, 1, 4, 1, 5]


def draw(scores, seed=0, context=(), **settings):
    logits = np.resize(np.float32(scores), padded(len(scores)))
    drawn, probabilities = draw_one(logits, len(scores), Sampling(**settings), seed, context), np.zeros(len(scores))
    probabilities[drawn.candidates] = drawn.probabilities
    assert drawn.candidates == np.argsort(-probabilities, kind="stable")[: np.count_nonzero(probabilities)].tolist()
    return drawn.token, probabilities


def start(model, kind):
    with Launcher(kind, "cpu", "float32", 1, Settings().cache_dir) as launcher:
        return launcher.start(model, 4)


@pytest.fixture(scope="module", params=["kernel", "torch"])
def backend(request, odd_folder):
    return start(read_model(odd_folder), request.param)


def row(sampler, tokens=PROMPT, slot=0, steps=None):
    steps = steps or sampler.tokens_left
    return Row(slot, tokens, cached=0, first_scored=len(tokens) - 1, keep_logits=True, steps=steps, sampler=sampler)


def write(backend, count, seed=0, **settings):
    return backend.advance([row(Sampler(Sampling(**settings), seed, count, context=PROMPT))])[0]


@given(
    scores=st.lists(st.integers(-40, 40).map(lambda quarter: quarter / 4), min_size=1, max_size=70),
    temperature=st.sampled_from([0.0, 0.5, 1.0, 3.0]),
    top_k=st.integers(0, 80),
    top_p=st.sampled_from([0.0, 0.3137, 0.9137, 1.0]),
    seed=st.integers(0, 1000) | st.sampled_from(SEEDS),
)
def test_the_distribution_and_the_draw_follow_the_plain_loop(scores, temperature, top_k, top_p, seed):
    expected = oracle.distribution(np.array(scores), temperature, top_k, top_p)
    token, probabilities = draw(scores, seed, temperature=temperature, top_k=top_k, top_p=top_p)
    np.testing.assert_allclose(probabilities, expected, rtol=1e-5, atol=1e-12)
    assert token == oracle.choose(expected, torch.rand(1, generator=torch.Generator().manual_seed(seed)).item())


@pytest.mark.parametrize("top_k", [1, 7, 50, 700, 3000])
@pytest.mark.parametrize("possible", [20, 50_257])
def test_top_k_on_a_large_vocabulary_with_ties(top_k, possible):
    chooser = np.random.default_rng(top_k)
    scores = np.float32(chooser.normal(0, 3, 50_257).round(2))
    scores[chooser.permutation(50_257)[possible:]] = -np.inf
    expected = oracle.distribution(np.float64(scores), top_k=top_k)
    np.testing.assert_allclose(draw(scores, top_k=top_k)[1], expected, rtol=1e-5)


def test_extreme_settings():
    assert draw([1, 3, 2], temperature=5e-324)[1].tolist() == [0, 1, 0]
    assert draw([1, 3, 2], temperature=1.7e308, top_k=2)[1].tolist() == [0, 0.5, 0.5]
    assert draw([1e10, 3e10, 0], context=[0, 2], repetition_penalty=5e-324)[1].tolist() == [1, 0, 0]
    assert draw([-1e10, -1e10], context=[0, 1], repetition_penalty=1.7e308)[1].tolist() == [0.5, 0.5]


@pytest.mark.parametrize(("uniform", "token"), [(0.0, 17), (0.5, 17), (0.51, 20), (1.0, 20), (1.1, 20)])
def test_a_token_of_probability_zero_is_never_chosen(uniform, token):
    weights = np.zeros(48, np.float32)
    weights[[17, 20]] = 1
    assert pick(weights, 2.0, uniform) == token


def test_log_softmax_ignores_the_padding():
    logits = np.float32(np.random.default_rng(0).normal(-80, 5, (3, 1008)))
    expected = torch.from_numpy(logits[:, :1000]).double().log_softmax(-1)
    logits[:, 1000:] = 0
    np.testing.assert_allclose(log_softmax(logits, 1000), expected, atol=1e-5)


@pytest.mark.parametrize("size", [1, 27, 312, 1000, 50_257])
@pytest.mark.parametrize("top_k", [0, 20])
def test_the_first_multinomial_draw_is_torchs(size, top_k):
    for seed in [*SEEDS, *range(100, 120)]:
        scores = np.random.default_rng(seed % 1000).normal(0, 2, size)
        token, probabilities = draw(scores, seed, top_k=top_k, sampler="multinomial")
        generator = torch.Generator().manual_seed(seed)
        assert token == torch.multinomial(torch.from_numpy(probabilities).float(), 1, generator=generator)


@pytest.mark.parametrize("logits_type", ["bfloat16", "float16"])
@pytest.mark.parametrize(("size", "temperature", "draws"), [(65, 1.0, 1500), (65, 0.7, 1500), (5000, 1.3, 300)])
def test_16_bit_logits_are_drawn_with_torchs_rounding(logits_type, size, temperature, draws):
    noise = noise_type(getattr(torch, logits_type))
    sampling = Sampling(temperature, sampler="multinomial", logits_type=logits_type, noise_type=noise)
    for seed in range(draws):
        logits = torch.tensor(np.random.default_rng(seed).normal(3, 2, size)).to(getattr(torch, logits_type))
        line = np.pad(logits.float().numpy(), (0, -size % 16))
        generator = torch.Generator().manual_seed(seed)
        expected = torch.multinomial((logits / temperature).softmax(-1), 1, generator=generator)
        assert draw_one(line, size, sampling, seed).token == expected


@pytest.mark.parametrize("logits_type", ["bfloat16", "float16"])
def test_a_torch_that_rounds_its_random_numbers_is_noticed(logits_type, monkeypatch):
    def as_in_torch_2_13(probabilities, count, generator):
        return (probabilities / torch.empty_like(probabilities).exponential_(generator=generator)).argmax(-1)

    monkeypatch.setattr(torch, "multinomial", as_in_torch_2_13)
    assert noise_type(getattr(torch, logits_type)) == logits_type


def test_a_long_text_uses_torchs_uniform_numbers(backend):
    result = write(backend, 700, seed=5)  # the generator makes 624 at a time
    uniforms = torch.rand(700, generator=torch.Generator().manual_seed(5)).tolist()
    distributions = oracle.softmax(np.float64(result.logits[:, :SIZE]))
    assert result.tokens == list(map(oracle.choose, distributions, uniforms))


@pytest.mark.parametrize("width", [SIZE, 64, 1000])
def test_multinomial_text_is_nanogpts_whatever_its_padding(backend, width):
    result = write(backend, 60, seed=1337, temperature=0.8, top_k=9, sampler="multinomial", logits_width=width)
    generator = torch.Generator().manual_seed(1337)
    for token, line in zip(result.tokens, torch.from_numpy(result.logits), strict=True):
        logits = torch.cat([line[:SIZE], torch.full([width - SIZE], -50.0)])[None] / 0.8
        logits[logits < logits.topk(9).values[:, [-1]]] = -torch.inf
        assert token == torch.multinomial(logits.softmax(-1), 1, generator=generator)


@given(
    seed=st.integers(0, 1000),
    bias=st.dictionaries(st.integers(0, SIZE - 1), st.sampled_from([-100.0, -1.5, 2.0]), min_size=1, max_size=4),
    penalty=st.sampled_from([0.7, 1.0, 1.8]),
    min_tokens=st.sampled_from([0, 9]),
    temperature=st.sampled_from([0.6, 1.0, 2.0]),
    top_k=st.sampled_from([5, SIZE]),
    top_p=st.sampled_from([0.7, 1.0]),
    min_p=st.sampled_from([0.0, 0.3]),
)
def test_the_settings_agree_with_transformers_processors(backend, seed, bias, penalty, **settings):
    from transformers.generation import logits_process as hf

    ends = [2, 11]
    processors = [
        lambda ids, scores: scores + torch.tensor([bias.get(token, 0.0) for token in range(SIZE)]),
        hf.RepetitionPenaltyLogitsProcessor(penalty),
        hf.MinNewTokensLengthLogitsProcessor(len(PROMPT), settings["min_tokens"], ends),
        hf.TemperatureLogitsWarper(settings["temperature"]),
        hf.TopKLogitsWarper(settings["top_k"]),
        hf.TopPLogitsWarper(settings["top_p"]),
        hf.MinPLogitsWarper(settings["min_p"]),
    ]
    settings |= {"mask": token_mask(SIZE, bias=bias), "end_tokens": tuple(ends), "sampler": "multinomial"}
    result = write(backend, 12, seed, repetition_penalty=penalty, **settings)

    generator, ids = torch.Generator().manual_seed(seed), list(PROMPT)
    for line in result.logits:
        scores = torch.from_numpy(line[None, :SIZE])
        for process in processors:
            scores = process(torch.tensor([ids]), scores)
        ids.append(torch.multinomial(scores.softmax(-1), 1, generator=generator).item())
    assert PROMPT + result.tokens == ids
    assert result.ended == (ids[-1] in ends)
    assert not set(ends) & set(result.tokens[:-1])


def test_frequency_and_presence_count_only_the_new_text(backend):
    result = write(backend, 40, temperature=0, frequency_penalty=0.3, presence_penalty=0.9)
    counts = np.zeros(SIZE)
    for token, line in zip(result.tokens, result.logits, strict=True):
        assert token == np.argmax(line[:SIZE] - 0.3 * counts - 0.9 * (counts > 0))
        counts[token] += 1
    assert counts.max() > 1


@pytest.mark.parametrize("sampler", ["cumulative", "multinomial"])
def test_a_sample_is_the_same_in_one_call_in_many_and_from_draw_one(backend, sampler):
    sampling = Sampling(0.9, sampler=sampler, repetition_penalty=1.3, frequency_penalty=0.2, min_p=0.01)
    (whole,) = backend.advance([row(Sampler(sampling, 4, 30, PROMPT))])
    mine, tokens = Sampler(sampling, 4, 30, PROMPT), list(PROMPT)
    for steps in (1, 7, 2, 20):
        neighbour = row(Sampler(sampling, steps, 5), slot=1)
        tokens += backend.advance([neighbour, row(mine, tokens, steps=steps)])[1].tokens
    assert tokens == PROMPT + whole.tokens
    assert draw_one(whole.logits[0].copy(), SIZE, sampling, 4, PROMPT).token == whole.tokens[0]


@pytest.mark.parametrize(
    "bad",
    [
        row(Sampler(Sampling(), 0, 3), steps=4),
        row(Sampler(Sampling(end_tokens=(SIZE,)), 0, 3)),
        row(Sampler(Sampling(mask=token_mask(33)), 0, 3)),
        row(Sampler(Sampling(repetition_penalty=2), 0, 3, context=[SIZE])),
        Row(0, PROMPT, cached=0, first_scored=4, steps=1),
    ],
)
def test_a_sampler_that_does_not_fit_never_reaches_compiled_code(backend, bad):
    with pytest.raises(ValueError, match="out of range"):
        backend.advance([bad])


@pytest.mark.parametrize("kind", ["kernel", "torch"])
def test_a_row_that_overflows_is_flagged_and_harms_no_other(odd_folder, kind):
    model, poison = read_model(odd_folder), 19  # the start-up check does not read this token
    tensors = {name: np.array(tensor) for name, tensor in model.tensors.items()}
    tensors["head.weight"] = tensors["token_table.weight"].copy()
    model = replace(model, architecture=replace(model.architecture, tied=False), tensors=tensors)
    model.tensors["token_table.weight"][poison] = np.nan
    backend = start(model, kind)
    sampling = Sampling(mask=token_mask(SIZE, [token for token in range(SIZE) if token != poison]))

    def healthy(slot):
        return row(Sampler(sampling, 0, 6), slot=slot)

    (alone,) = backend.advance([healthy(0)])
    writing = row(Sampler(sampling, 0, 6), [1] * 8 + [poison], slot=1)
    scoring = Row(2, [1, 2, poison, 3, 4, 5, 6, 7, 8, 9, 10], cached=0, first_scored=0, keep_logits=True)
    results = backend.advance([writing, healthy(0), scoring])
    assert [result.overflowed for result in results] == [True, False, True]
    assert (results[0].tokens, results[1].tokens) == ([], alone.tokens)
    for result in backend.advance([healthy(1), healthy(2)]):  # in the slots that overflowed
        assert (result.overflowed, result.tokens) == (False, alone.tokens)
