"""A sequence and its window, with no scheduler."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from letterpress.model.window import Window
from letterpress.service.engine.sequence import Sequence
from tests.engine.toy import Sample, ToyBackend, next_token, plain_loop, visible

TEXTS = st.lists(st.integers(0, 7), min_size=1, max_size=50)
SIZES = {"stride": st.integers(1, 8), "allowance": st.floats(0, 70), "pass_cost": st.integers(0, 20)}


def run(sequence, allowance, pass_cost):
    backend = ToyBackend()
    while not sequence.finish_reason:
        sequence.slot, before = 0, backend.computed
        row = sequence.plan_row(allowance, pass_cost)
        sequence.record(row, backend.advance([row])[0])
        assert 0 < backend.computed - before <= allowance + 1
        assert backend.held[0][: len(sequence.cached_tokens)] == sequence.cached_tokens
    return backend


@given(context=TEXTS, count=st.integers(1, 40), **SIZES)
def test_any_division_into_rows_generates_the_plain_loops_text_at_the_stated_cost(
    context, count, stride, allowance, pass_cost
):
    sequence = Sample(context, count, stride=stride)
    cost = sequence.remaining
    assert run(sequence, allowance, pass_cost).computed == cost
    assert (sequence.text, sequence.finish_reason) == (plain_loop(context, count, 16, stride), "length")


@given(context=TEXTS, **SIZES)
def test_an_observer_sees_each_position_once_with_what_followed_it(context, stride, allowance, pass_cost):
    logits, following = [], []

    def observe(lines, tokens):
        logits.extend(lines[:, 0])
        following.extend(tokens)

    run(
        Sequence(ToyBackend(), Window(16, stride), context, observer=observe, scored=len(context)), allowance, pass_cost
    )
    assert logits == [next_token(visible(context[:end], 16, stride)) for end in range(1, len(context) + 1)]
    assert following == context[1:]


@given(context=TEXTS, **SIZES)
def test_a_stop_string_ends_it_wherever_the_row_would_have(context, stride, allowance, pass_cost):
    sequence, whole = Sample(context, 40, stride=stride, stops=(b"ab", b"g")), plain_loop(context, 40, 16, stride)
    run(sequence, allowance, pass_cost)
    assert sequence.text == whole.split("ab")[0].split("g")[0]


@pytest.mark.parametrize(("length", "stride", "start"), [(16, 1, 0), (17, 1, 1), (17, 8, 8), (24, 8, 8), (25, 8, 16)])
def test_where_the_window_starts(length, stride, start):
    assert Window(16, stride).start(length) == start
