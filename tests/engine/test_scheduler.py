"""Turns, slots and prefixes, with no threads and no model."""

import random
from collections import Counter

import pytest

from tests.engine.toy import TOKENIZER, Bench, Sample, plain_loop


def text(length, seed=0):
    return random.Random(seed).choices(range(8), k=length)


@pytest.mark.parametrize("seed", range(60))
def test_random_arrivals_and_departures_generate_the_right_text_and_leave_nothing(seed):
    """Steps overlap and end in any order. The toy backend checks every reused position."""
    chooser = random.Random(seed)
    bench = Bench(threads=chooser.choice([1, 2, 3]), kv_bytes=chooser.choice([48, 130, 10**6]))
    slots = chooser.choice([1, 2, 5, 30])
    models = [bench.model(window=48, slots=slots, is_small=is_small) for is_small in (True, chooser.random() < 0.5)]
    steps, requests = [], {}
    for turn in range(10**5):
        action = chooser.random()
        if action < 0.2 and turn < 150:
            context = text(chooser.randint(1, 60), chooser.randint(0, 2)) + text(chooser.randint(0, 3), turn)
            count, stride = chooser.randint(1, 30), chooser.choice([1, 5, 24])
            sequences = [Sample(context, count, 48, stride) for _ in range(chooser.choice([1, 1, 4]))]
            requests[bench.submit(chooser.choice(models), *sequences)] = (
                sequences,
                plain_loop(context, count, 48, stride),
            )
        elif action < 0.22 and requests and turn < 150:
            bench.scheduler.remove(leaving := chooser.choice(list(requests)))
            del requests[leaving]
        elif action < 0.6 and steps:
            bench.finish(steps.pop(chooser.randrange(len(steps))))
        elif step := bench.scheduler.schedule():
            steps.append(step)
            assert len(steps) == 1 or not any(each.all_threads for each in steps)
        elif not steps and turn >= 150:
            break
        assert bench.memory.held <= bench.memory.used <= bench.memory.limit
        assert sum(len(held) for model in models for held in model.backend.held) <= bench.memory.limit or steps
    for request, (sequences, expected) in requests.items():
        assert [sequence.text for sequence in sequences] == [expected] * len(sequences) and request.remaining == 0
    assert len(bench.scheduler.requests) == bench.memory.held == sum(model.kv_cache.held for model in models) == 0


def test_turns_go_by_request_and_not_by_sample():
    bench = Bench(threads=2)
    model = bench.model(window=500, slots=64)
    bench.submit(model, *[Sample(text(2, seed), 400, 500) for seed in range(128)])
    bench.step()
    single = bench.submit(model, Sample(text(2), 20, 500))
    while single.unfinished:
        assert single in bench.step().requests


@pytest.mark.parametrize(("slots", "kv_bytes"), [(8, 10**6), (64, 8 * 400)])
def test_no_request_holds_every_slot(slots, kv_bytes):
    bench = Bench(kv_bytes=kv_bytes)
    model = bench.model(window=500, slots=slots)
    request = bench.submit(model, *[Sample(text(2, seed), 399, 500) for seed in range(20)])
    assert max(request.slots for _ in range(50) if bench.step()) == 6


def test_short_work_takes_a_slot_from_long_work_that_holds_them_all():
    bench = Bench()
    model = bench.model(window=500, slots=2)
    long_ones = [Sample(text(5, seed), 400, 500) for seed in range(4)]
    for sequence in long_ones:
        bench.submit(model, sequence)
    bench.step()
    short = bench.submit(model, Sample(text(5), 3, 500))
    bench.step()
    assert not short.unfinished
    bench.run()
    assert [each.text for each in long_ones] == [plain_loop(text(5, seed), 400, 500) for seed in range(4)]


def test_a_stream_of_short_work_does_not_starve_long_work():
    bench = Bench()
    model = bench.model(window=500, slots=64)
    long_one = bench.submit(model, Sample(text(300), 1, 500))
    for turn in range(200):
        while len(bench.scheduler.requests) < 8:
            bench.submit(model, Sample(text(30, turn), 1, 500))
        bench.step()
    assert not long_one.unfinished


def test_a_text_that_needs_the_whole_cache_ends_beside_a_stream_of_short_ones():
    bench = Bench(kv_bytes=1000)
    model, context = bench.model(window=1000), text(1000)
    long_one = bench.submit(model, Sample(context, 1, 1000))
    for turn in range(100):
        bench.submit(model, Sample(text(5, turn), 1, 1000))
        bench.step()
    assert not long_one.unfinished and model.backend.computed < 2 * 1000 + 5 * 100


def test_a_text_that_needs_the_whole_cache_is_not_starved_by_shorter_ones_that_overlap():
    bench = Bench(kv_bytes=1000)
    model, long_one = bench.model(window=1000, slots=64), None
    for turn in range(200):
        bench.submit(model, Sample(text(2, turn), 20, 1000))
        long_one = bench.submit(model, Sample(text(1000), 1, 1000)) if turn == 5 else long_one
        bench.step()
    assert not long_one.unfinished


def test_a_typist_beside_long_work_that_outnumbers_the_slots_never_waits():
    bench = Bench()
    model = bench.model(window=5000, slots=8)
    for seed in range(10):
        bench.submit(model, Sample(text(2, seed), 4000, 5000))
    for turn in range(50):
        bench.step()
        keystroke = bench.submit(model, Sample(text(5, turn), 1, 5000))
        assert keystroke in bench.step().requests


@pytest.mark.parametrize("heavy", [[(900, 1)], [(1, 9)] * 128], ids=["a long prompt", "many samples"])
def test_a_step_keeps_to_its_budget_and_beside_another_request_one_gets_a_third(heavy):
    bench = Bench(threads=2)
    model = bench.model(window=1000, slots=128, budget=32, is_small=False)

    def tokens_of(request):
        step = bench.step()
        rows = [row for (owner, _), row in zip(step.entries, step.rows, strict=True) if owner is request]
        return sum(len(row.tokens) - row.cached + max(row.steps - 1, 0) for row in rows)

    request = bench.submit(model, *[Sample(text(length), count, 1000) for length, count in heavy])
    assert 64 <= tokens_of(request) <= 65
    bench.submit(model, Sample([1], 9, 1000))
    assert 21 <= tokens_of(request) <= 23


def test_on_a_large_model_a_streams_first_token_does_not_wait_for_later_ones():
    bench = Bench(threads=2)
    bench.submit(bench.model(window=500, is_small=False), Sample(text(5), 100, 500)).streams = True
    assert bench.step().generated == 1


def test_models_get_equal_time():
    bench, seconds = Bench(), Counter()
    slow, fast = bench.model(), bench.model()
    for model in (slow, fast):
        bench.submit(model, Sample([1], 10**4))
    for _ in range(200):
        step = bench.scheduler.schedule()
        seconds[step.model] += (taken := 0.01 if step.model is slow else 0.001)
        bench.finish(step, taken)
    assert seconds[slow] == pytest.approx(seconds[fast], abs=0.011)


def test_the_samples_of_one_request_read_its_prompt_once():
    bench, context = Bench(), text(400)
    model = bench.model(window=500, slots=16)
    bench.submit(model, *[Sample(context, 3, 500) for _ in range(10)])
    bench.run()
    assert model.backend.computed == 400 + 9 + 10 * 2


@pytest.mark.parametrize("length", [20, 62, 200])
def test_the_branches_of_a_search_share_one_pass_whatever_their_stems_length(length):
    bench, stem = Bench(threads=2), text(length)
    model = bench.model(window=500, slots=16, budget=32, is_small=False)
    request = bench.submit(model, Sample(stem, 1, 500))
    bench.run()
    bench.scheduler.add(request, [Sample([*stem, token], 1, 500) for token in range(8)])
    assert len(bench.step().entries) == 8


def test_a_search_copies_its_prompt_into_each_slot_only_once():
    bench, stem = Bench(), text(400)
    model = bench.model(window=500, slots=8)
    request = bench.submit(model, Sample(stem, 1, 500))
    bench.run()
    for first in range(8):
        bench.scheduler.add(request, [Sample([*stem, first, second], 1, 500) for second in range(8)])
        bench.run()
    assert model.backend.copied <= 7 * 400 + 64


def cost_after(cached, typed):
    bench = Bench()
    model = bench.model(window=500)
    for prompt in (cached, typed):
        before = model.backend.computed
        bench.submit(model, Sample(TOKENIZER.encode(prompt), 1, 500))
        bench.run()
    return model.backend.computed - before


SECRET = "a bad cab faded " * 5 + "a bagged egg"


@pytest.mark.parametrize(
    ("typed", "cost"), [(SECRET + "e", 1), (SECRET, 1), (SECRET[:-1], 3), (SECRET[:-4], 1), (SECRET + " cafe", 5)]
)
def test_a_keystroke_or_a_backspace_costs_at_most_a_word(typed, cost):
    assert cost_after(SECRET, typed) == cost


def test_a_guess_that_is_right_by_one_more_letter_costs_no_less():
    costs = [cost_after(SECRET, SECRET[:right].ljust(100, "d")) for right in range(len(SECRET))]
    assert set(costs) == {100, 100 - 32, 100 - 64, 100 - SECRET.rindex(" ")}
