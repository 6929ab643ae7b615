"""Prefix reuse spares work, and never changes a bit."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import serving


def session(play, seed):
    """A client that types, deletes, edits and pastes, and asks something after each change."""
    chooser, text = random.Random(seed), play[: 20 * (seed % 3)]
    for turn in range(25):
        at, typed = chooser.randint(0, len(text)), play[len(text) :]
        edits = [
            text + typed[:1],
            text + typed[:1],
            text[:-1],
            text + typed[:30],
            text[:at] + "e" + text[at:],
            text[:at],
        ]
        text = chooser.choice(edits)
        yield chooser.choice(
            [
                ("/next-letter", {"prompt": text, "seed": turn}),
                ("/generate", {"prompt": text, "seed": turn, "n": 3, "max_tokens": 12, "stop": " ", "stride": 16}),
                ("/v1/completions", {"prompt": text, "seed": turn, "logprobs": 2, "echo": turn % 2 == 0}),
                ("/complete-word", {"prompt": text, "count": 2, "stride": 64}),
                ("/score", {"text": text, "stride": 64}),
            ]
        )


def replies(client, requests):
    answers = [client.ask(route, **body) for route, body in requests]
    return [answer.get("choices", answer) for answer in answers]


@pytest.fixture(scope="module")
def without(play):
    with serving(prefix_reuse=False) as client:
        return [replies(client, session(play, seed)) for seed in range(6)]


@pytest.mark.parametrize("settings", [{}, {"max_batch": 3}, {"cache_mb": 1, "threads": 3}], ids=str)
def test_random_edits_interleaved_among_clients_give_the_same_bits(play, without, settings):
    with serving(**settings) as client, ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda seed: replies(client, session(play, seed)), range(6))) == without


@pytest.mark.parametrize("backend", ["kernel", "torch"])
def test_keystrokes_backspaces_and_a_chats_turns_compute_only_what_is_new(backend, monkeypatch):
    text, computed = "Now is the winter of our discontent made glorious", []
    with serving(backend=backend) as client:
        expected = client.ask("/next-letter", prompt=text + " s", seed=1)["candidates"]
        advance = client.backend.advance

        def counting(rows, *rest):
            computed.extend(len(row.tokens) - row.cached for row in rows)
            return advance(rows, *rest)

        monkeypatch.setattr(client.backend, "advance", counting)
        for typed in (" su", " sum", " su", " s"):
            candidates = client.ask("/next-letter", prompt=text + typed, seed=1)["candidates"]
        assert computed == [1, 1, 3, 2]
        assert candidates[0]["probability"] == pytest.approx(expected[0]["probability"], abs=1e-5)

        messages = [{"role": "user", "content": text}]
        messages.append(client.ask("/v1/chat/completions", messages=messages, max_tokens=9)["choices"][0]["message"])
        messages = [{"role": "user", "content": text + messages[1]["content"]}, {"role": "user", "content": "Ay"}]
        computed.clear()
        client.ask("/v1/chat/completions", messages=messages, max_tokens=1)
        assert computed == [1 + len("\nAy")]
