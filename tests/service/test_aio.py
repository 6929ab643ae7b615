"""`gpt.aio`: the library's calls for asyncio."""

import asyncio

import pytest

import letterpress
from tests.harness import wait_until

LONG = {"max_tokens": 4096, "n": 8}


@pytest.fixture(scope="module")
def gpt():
    with letterpress.load(device="cpu") as gpt:
        yield gpt


def test_each_call_gives_what_its_blocking_twin_gives(gpt):
    calls = {"generate": {"seed": 1}, "next_letter": {"seed": 1}, "score": {}, "complete_word": {}, "complete_line": {}}
    texts = [f"Act {'I' * (index % 4)}" for index in range(70)]

    async def main():
        for name, fields in calls.items():
            assert await getattr(gpt.aio, name)("my good lo", **fields) == getattr(gpt, name)("my good lo", **fields)
        assert ((await gpt.aio.inspect("To be")).attention == gpt.inspect("To be").attention).all()
        assert await gpt.aio.score(texts) == gpt.score(texts) and await gpt.aio.score([]) == []
        stream = gpt.aio.stream("ROMEO:", seed=3)
        assert "".join([piece async for piece in stream]) == stream.result.text == gpt.generate("ROMEO:", seed=3).text
        with pytest.raises(letterpress.LetterpressError, match=r"prompt\[1\]: .* lacks '1'"):
            await gpt.aio.generate(["a", "1"], **LONG)

    asyncio.run(main())


async def read_stream(gpt):
    async for _ in gpt.aio.stream(**LONG):
        pass


@pytest.mark.parametrize(
    "call", [lambda gpt: gpt.aio.generate(**LONG), lambda gpt: gpt.aio.generate(["a", "b"], **LONG), read_stream]
)
def test_cancelling_a_call_stops_its_work(gpt, call):
    model = gpt._session.model()
    before = model.stats.generated_tokens

    async def main():
        task = asyncio.ensure_future(call(gpt))
        await asyncio.to_thread(wait_until, lambda: model.stats.generated_tokens > before)
        task.cancel()
        await asyncio.to_thread(wait_until, lambda: not model.engine._scheduler.requests and not model.kv_cache.held)
        assert task.cancelled()

    asyncio.run(main())
    assert model.stats.generated_tokens - before < 4096


def test_closing_the_model_ends_the_calls_in_progress():
    async def main():
        gpt = letterpress.load(device="cpu")
        task = asyncio.ensure_future(gpt.aio.generate(**LONG))
        await asyncio.sleep(0.05)
        gpt.close()
        with pytest.raises(letterpress.LetterpressError, match="closed"):
            await task

    asyncio.run(main())
