"""A sequence and its window, with no scheduler."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from letterpress.model.window import Window
from letterpress.service.engine.sequence import TokenSequence, cost_of
from tests.engine.toy import ToyBackend, next_token, plain_loop, visible, writing

TEXTS = st.lists(st.integers(0, 7), min_size=1, max_size=50)
SIZES = {"stride": st.integers(1, 8), "positions": st.integers(1, 70), "passes": st.integers(1, 20)}


def run(sequence, positions, passes):
    backend = ToyBackend()
    while not sequence.finish_reason:
        row = sequence.plan_row(0, max(positions, 1), passes)
        sequence.record(row, backend.advance([row])[0])
        assert backend.held[0][: len(sequence.cached_tokens)] == sequence.cached_tokens
    return backend


@given(context=TEXTS, count=st.integers(1, 40), **SIZES)
def test_any_division_into_rows_writes_the_plain_loops_text_at_the_stated_cost(
    context, count, stride, positions, passes
):
    sequence = writing(context, count, stride=stride)
    cost = sequence.remaining
    assert run(sequence, positions, passes).computed == cost == cost_of(sequence.window, len(context), max_tokens=count)
    assert (sequence.text, sequence.finish_reason) == (plain_loop(context, count, 16, stride), "length")


@given(context=TEXTS, **SIZES)
def test_an_observer_sees_each_position_once_with_what_followed_it(context, stride, positions, passes):
    logits, following = [], []

    def observe(lines, tokens):
        logits.extend(lines[:, 0])
        following.extend(tokens)

    run(TokenSequence(Window(16, stride), context, observer=observe, scored=len(context)), positions, passes)
    assert logits == [next_token(visible(context[:end], 16, stride)) for end in range(1, len(context) + 1)]
    assert following == context[1:]


@given(context=TEXTS, **SIZES)
def test_a_stop_string_ends_it_wherever_the_row_would_have(context, stride, positions, passes):
    sequence, whole = writing(context, 40, stride=stride, stops=(b"ab", b"g")), plain_loop(context, 40, 16, stride)
    run(sequence, positions, passes)
    assert sequence.text == whole.split("ab")[0].split("g")[0]


@pytest.mark.parametrize(("length", "stride", "start"), [(16, 1, 0), (17, 1, 1), (17, 8, 8), (24, 8, 8), (25, 8, 16)])
def test_where_the_window_starts(length, stride, start):
    assert Window(16, stride).start(length) == start
