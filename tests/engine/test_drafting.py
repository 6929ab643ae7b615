"""Drafts change no bit of any reply, and are made only where they gain."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from letterpress.model.backends.base import Result, Row
from letterpress.model.backends.cpu import backend as kernel
from letterpress.model.backends.drafting.planner import MAX_DRAFT, Planner
from letterpress.model.sampling.sampler import Sampler, Sampling
from letterpress.service.registry import drafts
from tests.harness import SHAKESPEARE, random_model, serving
from tests.model.test_backends import LLAMA, OVERFLOWING, overflowing_model, row, start, text


@pytest.fixture
def eager_drafts(monkeypatch):
    """Every model counts as large, every call is shared among the threads, and drafts have any length."""
    chooser = random.Random(0)
    monkeypatch.setattr(kernel, "CACHED_WEIGHTS", 0)
    monkeypatch.setattr(kernel, "MIN_COST_PER_THREAD", 1)
    monkeypatch.setattr(kernel, "MIN_COST_FOR_GROUP", 0)
    monkeypatch.setattr(Planner, "_best_length", lambda *_: chooser.randint(0, MAX_DRAFT))


def random_request(chooser, window):
    def maybe(**choices):
        return {name: chooser.choice(values) for name, values in choices.items() if chooser.random() < 0.25}

    page = "the cat sat on a mat, and a dog ran after it.\n".translate(str.maketrans("t", "s")) * 9
    length = chooser.choice([1, 3, 20, window - 9, window - 1, window, window + 5])  # so prompts begin alike
    request = {"prompt": page[:length], "seed": chooser.getrandbits(32), "max_tokens": chooser.randint(1, 40)}
    request |= {"sampler": chooser.choice(["cumulative", "multinomial"]), "stride": chooser.choice([5, window // 2])}
    request |= {"logprobs": chooser.choice([None, 0, 2])}  # without them, a row keeps no logits
    request |= maybe(temperature=[0, 0.5, 1.5], top_k=[3], top_p=[0.8], min_p=[0.1], n=[2, 5], presence_penalty=[0.7])
    request |= maybe(stop=[" ", ["ea", "s "]], min_tokens=[1], repetition_penalty=[1.4], frequency_penalty=[0.5])
    request |= maybe(pattern=["[a-s ]+", "([a-h]+ ){3}"], banned=[["e ", "an"]], logit_bias=[{"5": 2}], echo=[True])
    return request


@pytest.mark.parametrize(("name", "threads"), [("shakespeare", 2), ("lines", 1), ("llama", 3)])
@pytest.mark.usefixtures("eager_drafts")
def test_tokens_and_log_probabilities_are_the_same_with_drafts_as_without(tmp_path, name, threads):
    shape = {"lines": {"lines": True}, "llama": LLAMA}.get(name)
    folder = random_model(tmp_path / name, window=48, **shape) if shape else SHAKESPEARE
    with serving(folder, draft=False, threads=1) as plain, serving(folder, threads=threads) as drafting:
        chooser = random.Random(name)
        requests = [random_request(chooser, plain.backend.window) for _ in range(60)]

        def choices(client, request):
            return client.ask("/v1/completions", **request)["choices"]

        expected = [choices(plain, request) for request in requests]
        assert [choices(drafting, request) for request in requests] == expected
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(lambda request: choices(drafting, request), requests)) == expected

        reasons = {choice["finish_reason"] for each in expected for choice in each}
        assert reasons == {"stop", "length"}
        drafted, accepted = (drafting.metric(f"{each}_tokens_total") for each in ("drafted", "accepted_draft"))
        assert drafted / 3 < accepted < drafted and accepted > 300
        assert plain.metric("drafted_tokens_total") == 0


@pytest.mark.parametrize("right", range(5))
def test_a_row_stops_after_the_first_wrong_guess(odd_folder, right):
    backend = start(odd_folder)
    (plain,) = backend.advance([row(text(6), 5, first=2)])
    draft = [token if at != right else (token + 1) % 23 for at, token in enumerate(plain.tokens[:4])]
    (checked,) = backend.advance([row(text(6), 5, first=2)._replace(draft=draft)])
    assert (checked.tokens, checked.drafted, checked.accepted) == (plain.tokens[: right + 1], 4, right)
    assert checked.logits.tobytes() == plain.logits[: right + 4].tobytes()


def test_a_draft_is_checked_whole_where_the_pass_is_too_short_for_it(odd_folder, monkeypatch):
    monkeypatch.setattr(kernel, "PASS_CAPACITY", 4)
    backend = start(odd_folder)
    (plain,) = backend.advance([row(text(6), 9)])
    (checked,) = backend.advance([row(text(6), 9)._replace(draft=plain.tokens[:8])])
    assert (checked.tokens, checked.accepted) == (plain.tokens, 8)


def test_a_wrong_guess_that_overflows_does_no_harm(tmp_path):
    backend = start(overflowing_model(tmp_path / "model"))
    (plain,) = backend.advance([row([1, 2], 1)])
    (checked,) = backend.advance([row([1, 2], 3)._replace(draft=[OVERFLOWING, 1])])
    assert (checked.tokens, checked.overflowed) == (plain.tokens, False)


@pytest.mark.parametrize("draft", [[23], [-1], [1, 2]])
def test_a_bad_draft_never_reaches_compiled_code(odd_folder, draft):
    with pytest.raises(ValueError, match="out of range"):
        start(odd_folder).advance([row([1], 2)._replace(draft=draft)])


def simulated_gain(planner, streams, acceptance, draft_pass, calls=600):
    """The rate over that of plain passes, where a pass takes one second up to 10 positions, and then grows."""
    chooser, tokens, seconds = random.Random(0), 0, 0.0
    rows = [
        Row(slot, [1], 0, 0, steps=5, sampler=Sampler(Sampling(), 0, 99), spare_steps=50) for slot in range(streams)
    ]

    def pass_seconds(positions):
        return max(1, positions / 10)

    def result(length):
        accepted = next((at for at in range(length) if chooser.random() > acceptance), length)
        return Result([1] * (accepted + 1), None, drafted=length, accepted=accepted)

    for _ in range(calls):
        if (lengths := planner.draft_lengths(rows)) is None:
            ran, results, times = rows, [Result([1] * 5, None)] * streams, (0, 5 * pass_seconds(streams))
        else:
            ran = [each._replace(draft=[1] * length) for each, length in zip(rows, lengths, strict=True)]
            results = list(map(result, lengths))
            times = max(lengths) * draft_pass * pass_seconds(streams), pass_seconds(streams + sum(lengths))
        planner.record(ran, results, *times)
        tokens, seconds = tokens + sum(len(each.tokens) for each in results), seconds + sum(times)
    return tokens / seconds / (streams / pass_seconds(streams))


@pytest.mark.parametrize(
    ("streams", "acceptance", "draft_pass", "least_gain"),
    [(1, 0.95, 0.25, 2.3), (1, 0.7, 0.25, 1.35), (1, 0, 0.25, 0.96), (1, 0.95, 1.5, 0.98), (16, 0.95, 0.5, 0.98)],
    ids=["at best", "a fair acceptance", "no acceptance", "slow int8", "a full batch"],
)
def test_the_planner_takes_what_there_is_to_gain_and_loses_little(streams, acceptance, draft_pass, least_gain):
    assert simulated_gain(Planner(window=99), streams, acceptance, draft_pass) > least_gain


def test_the_planner_returns_to_drafts_after_bad_times():
    planner = Planner(window=99)
    simulated_gain(planner, 1, acceptance=0, draft_pass=0.25)
    simulated_gain(planner, 1, acceptance=0.95, draft_pass=3)
    assert simulated_gain(planner, 1, acceptance=0.95, draft_pass=0.25) > 2


def test_a_small_model_has_no_draft(client):
    assert not client.backend.is_drafting


@pytest.mark.usefixtures("eager_drafts")
def test_an_int8_model_has_no_draft(odd_folder):
    with serving(odd_folder, precision="int8") as client:
        assert not client.backend.is_drafting


@pytest.mark.parametrize(("room", "expected"), [(0.9, [False, False]), (1.5, [True, False]), (2, [True, True])])
@pytest.mark.usefixtures("eager_drafts")
def test_drafts_are_left_out_where_memory_is_short(tmp_path, monkeypatch, room, expected):
    monkeypatch.setattr(drafts, "room_for_drafts", lambda settings, backends, loaded: room * backends[0].draft_bytes)
    with serving([random_model(tmp_path / name) for name in "ab"]) as client:
        assert [model.backend.is_drafting for model in client.service.registry.by_name.values()] == expected
        client.generate(model="b", max_tokens=9)


@pytest.mark.usefixtures("eager_drafts")
def test_a_draft_gives_way_to_a_model_that_is_added(tmp_path, monkeypatch):
    random_model(tmp_path / "models/a")
    with serving(tmp_path / "models") as client:
        assert client.backend.is_drafting
        random_model(tmp_path / "models/b")
        monkeypatch.setattr(drafts, "room_for_drafts", lambda *_: 0)
        assert client.service.registry.reload()
        assert not any(model.backend.is_drafting for model in client.service.registry.by_name.values())
