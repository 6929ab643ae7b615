"""Turns, slots and prefixes, with no threads and no model."""

import random
from collections import Counter

import pytest

from tests.engine.toy import TOKENIZER, Bench, plain_loop, writing


def text(length, seed=0):
    return random.Random(seed).choices(range(8), k=length)


@pytest.mark.parametrize("seed", range(60))
def test_random_arrivals_and_departures_write_the_right_text_and_leave_nothing(seed):
    """Bursts overlap and end in any order. The toy backend checks every reused position."""
    chooser = random.Random(seed)
    bench = Bench(threads=chooser.choice([1, 2, 3]), kv_bytes=chooser.choice([48, 130, 10**6]))
    slots = chooser.choice([1, 2, 5, 30])
    queues = [bench.model(window=48, slots=slots, is_small=is_small) for is_small in (True, chooser.random() < 0.5)]
    bursts, jobs = [], {}
    for turn in range(10**5):
        action = chooser.random()
        if action < 0.2 and turn < 150:
            context = text(chooser.randint(1, 60), chooser.randint(0, 2)) + text(chooser.randint(0, 3), turn)
            count, stride = chooser.randint(1, 30), chooser.choice([1, 5, 24])
            sequences = [writing(context, count, 48, stride) for _ in range(chooser.choice([1, 1, 4]))]
            jobs[bench.submit(chooser.choice(queues), *sequences)] = sequences, plain_loop(context, count, 48, stride)
        elif action < 0.22 and jobs and turn < 150:
            bench.scheduler.withdraw(leaving := chooser.choice(list(jobs)))
            del jobs[leaving]
        elif action < 0.6 and bursts:
            bench.finish(bursts.pop(chooser.randrange(len(bursts))))
        elif burst := bench.scheduler.next_burst(quiet=False):
            bursts.append(burst)
            assert len(bursts) == 1 or not any(each.all_threads for each in bursts)
        elif not bursts and turn >= 150:
            break
        assert bench.memory.held <= bench.memory.used <= bench.memory.limit
        assert sum(len(held) for queue in queues for held in queue.backend.held) <= bench.memory.limit or bursts
    for job, (sequences, expected) in jobs.items():
        assert [sequence.text for sequence in sequences] == [expected] * len(sequences) and job.remaining == 0
    assert bench.scheduler.sequences == bench.memory.held == sum(queue.slots.held for queue in queues) == 0


def test_turns_go_by_request_and_not_by_sample():
    bench = Bench(threads=2)
    queue = bench.model(window=500, slots=64)
    bench.submit(queue, *[writing(text(2, seed), 400, 500) for seed in range(128)])
    bench.step()
    single = bench.submit(queue, writing(text(2), 20, 500))
    while single.unfinished:
        assert single in {member.job for member in bench.step().members}


@pytest.mark.parametrize(("slots", "kv_bytes"), [(8, 10**6), (64, 8 * 400)])
def test_no_request_holds_every_slot(slots, kv_bytes):
    bench = Bench(kv_bytes=kv_bytes)
    queue = bench.model(window=500, slots=slots)
    job = bench.submit(queue, *[writing(text(2, seed), 399, 500) for seed in range(20)])
    assert max(len(job.slots) for _ in range(50) if bench.step()) == 6


def test_short_work_takes_a_slot_from_long_work_that_holds_them_all():
    bench = Bench()
    queue = bench.model(window=500, slots=2)
    long_ones = [writing(text(5, seed), 400, 500) for seed in range(4)]
    for sequence in long_ones:
        bench.submit(queue, sequence)
    bench.step()
    short = bench.submit(queue, writing(text(5), 3, 500))
    bench.step()
    assert not short.unfinished
    bench.run()
    assert [each.text for each in long_ones] == [plain_loop(text(5, seed), 400, 500) for seed in range(4)]


def test_a_stream_of_short_work_does_not_starve_long_work():
    bench = Bench()
    queue = bench.model(window=500, slots=64)
    long_one = bench.submit(queue, writing(text(300), 1, 500))
    for turn in range(200):
        while len(queue.jobs) < 8:
            bench.submit(queue, writing(text(30, turn), 1, 500))
        bench.step()
    assert not long_one.unfinished


def test_on_a_large_model_a_long_prompt_does_not_stretch_a_light_requests_steps():
    bench = Bench(threads=2)
    queue = bench.model(window=1000, burst_positions=32, is_small=False)
    bench.submit(queue, writing(text(900), 1, 1000))
    assert [len(member.row.tokens) for member in bench.step().members] == [64]
    bench.submit(queue, writing([1], 9, 1000))
    assert sorted(len(member.row.tokens) - member.row.cached for member in bench.step().members) == [1, 16]


def test_on_a_large_model_many_samples_leave_a_burst_short_enough_for_an_arrival():
    bench = Bench(threads=2)
    queue = bench.model(window=100, slots=128, burst_positions=32, is_small=False)
    bench.submit(queue, *[writing([1], 9, 100) for _ in range(128)])
    assert [sum(member.row.steps for member in bench.step().members) for _ in range(3)] == [32] * 3


@pytest.mark.parametrize(("beside_other_work", "bursts"), [(False, 1), (True, 2)])
def test_requests_that_are_mostly_python_leave_it_a_core(beside_other_work, bursts):
    bench = Bench(threads=2)
    queue = bench.model(slots=64)
    for seed in range(32):
        bench.submit(queue, writing(text(2, seed), 1)).is_mostly_python = bool(seed) or not beside_other_work
    started = list(iter(lambda: bench.scheduler.next_burst(quiet=False), None))
    assert len(started) == bursts
    for burst in started:
        bench.finish(burst)
    bench.run()


def test_models_get_equal_time():
    bench, seconds = Bench(), Counter()
    slow, fast = bench.model(), bench.model()
    for queue in (slow, fast):
        bench.submit(queue, writing([1], 10**4))
    for _ in range(200):
        burst = bench.scheduler.next_burst(quiet=False)
        seconds[burst.queue] += (taken := 0.01 if burst.queue is slow else 0.001)
        bench.finish(burst, taken)
    assert seconds[slow] == pytest.approx(seconds[fast], abs=0.011)


def test_the_samples_of_one_request_read_its_prompt_once():
    bench, context = Bench(), text(400)
    queue = bench.model(window=500, slots=16)
    bench.submit(queue, *[writing(context, 3, 500) for _ in range(10)])
    bench.run()
    assert queue.backend.computed == 400 + 9 + 10 * 2


@pytest.mark.parametrize("length", [20, 62, 200])
def test_the_branches_of_a_search_share_one_pass_whatever_their_stems_length(length):
    bench, stem = Bench(threads=2), text(length)
    queue = bench.model(window=500, slots=16, burst_positions=32, is_small=False)
    job = bench.submit(queue, writing(stem, 1, 500))
    bench.run()
    bench.scheduler.add(job, [writing([*stem, token], 1, 500) for token in range(8)])
    assert len(bench.step().members) == 8


def test_texts_that_reuse_nothing_keep_to_few_slots_and_a_typist_among_them_is_still_served():
    bench = Bench()
    queue = bench.model(window=500, slots=64)

    def send(tokens):
        before = queue.backend.computed
        bench.submit(queue, writing(tokens, 1, 500))
        return bench.step().members[0].slot.index, queue.backend.computed - before

    slots = [send(text(30, seed))[0] for seed in range(300)]
    assert len(set(slots[-32:])) <= 4
    costs = []
    for turn in range(40):
        costs.append(send(text(40 + turn, seed=999))[1])
        for stranger in range(2):
            send(text(30, seed=1000 + 2 * turn + stranger))
    assert costs[-10:] == [1] * 10


def cost_after(cached, typed):
    bench = Bench()
    queue = bench.model(window=500)
    for prompt in (cached, typed):
        before = queue.backend.computed
        bench.submit(queue, writing(TOKENIZER.encode(prompt), 1, 500))
        bench.run()
    return queue.backend.computed - before


SECRET = "a bad cab faded " * 5 + "a bagged egg"


@pytest.mark.parametrize(
    ("typed", "cost"), [(SECRET + "e", 1), (SECRET, 1), (SECRET[:-1], 3), (SECRET[:-4], 1), (SECRET + " cafe", 5)]
)
def test_a_keystroke_or_a_backspace_costs_at_most_a_word(typed, cost):
    assert cost_after(SECRET, typed) == cost


def test_a_guess_that_is_right_by_one_more_letter_costs_no_less():
    costs = [cost_after(SECRET, SECRET[:right].ljust(100, "d")) for right in range(len(SECRET))]
    assert set(costs) == {100, 100 - 32, 100 - 64, 100 - SECRET.rindex(" ")}
