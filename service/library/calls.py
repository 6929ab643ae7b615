"""The library's methods. Each is a use case, whose keywords, types and help come from its class of parameters."""

import asyncio
import inspect
import weakref
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, overload

import numpy as np

from letterpress.service.core.served import ServedModel
from letterpress.service.engine.callers import MAX_AT_ONCE, AsyncCaller, BlockingCaller, Caller
from letterpress.service.engine.engine import CLOSED
from letterpress.service.errors import InvalidRequest, RequestError, Unavailable
from letterpress.service.registry.registry import Registry
from letterpress.service.validation import validate


class Session:
    """Keeps a model's threads alive for as long as anything refers to it."""

    def __init__(self, registry: Registry) -> None:
        self.registry = registry
        self.close = weakref.finalize(self, registry.close)

    def model(self) -> ServedModel:
        for model in self.registry.by_name.values():
            return model
        raise Unavailable(CLOSED)


class _Method[**Keywords, Result]:
    def __init__(
        self,
        session: Session,
        kind: Callable[Keywords, Any],
        use_case: Callable[[ServedModel, Caller, Any], Awaitable[Result]],
        text_field: str = "prompt",
    ) -> None:
        self._session, self._use_case, self._text_field = session, use_case, text_field
        self._kind: Any = kind
        self.__doc__, self.__signature__ = use_case.__doc__, signature_of(kind, text_field)

    def _run(self, caller: Caller, fields: dict[str, Any]) -> Awaitable[Result]:
        return self._use_case(self._session.model(), caller, validate(self._kind, fields))

    async def _run_element(self, caller: Caller, fields: dict[str, Any], index: int) -> Result:
        """Run one text of a list. An error that concerns the text says which one it is."""
        name = self._text_field
        try:
            return await self._run(caller, fields | {name: fields[name][index]})
        except RequestError as error:
            if error.param not in (name, None):
                raise
            raise type(error)(f"{name}[{index}]: {str(error).removeprefix(f'{name}: ')}", error.param) from None


class BlockingMethod[**Keywords, Result](_Method[Keywords, Result]):
    @overload
    def __call__(self, texts: list[str], /, *args: Keywords.args, **fields: Keywords.kwargs) -> list[Result]: ...
    @overload
    def __call__(self, text: str = "", /, *args: Keywords.args, **fields: Keywords.kwargs) -> Result: ...
    def __call__(self, *texts: Any, **fields: Any) -> Any:  # type: ignore[misc]
        fields, caller = fields_of(texts, fields, self._text_field), BlockingCaller()
        if not isinstance(given := fields.get(self._text_field), list):
            return caller.run(self._run(caller, fields))
        return list(caller.run_each(self._run_element(caller, fields, index) for index in range(len(given))))

    def each(
        self, texts: list[str], /, *args: Keywords.args, **fields: Keywords.kwargs
    ) -> Iterator[Result | InvalidRequest]:
        """Yield each text's result in order, or the error that refuses it. The texts are batched as a list's are."""
        others, caller = fields_of(args, fields, self._text_field), BlockingCaller()

        async def run_or_refuse(text: str) -> Result | InvalidRequest:
            try:
                return await self._run(caller, others | {self._text_field: text})
            except InvalidRequest as error:
                return error

        return caller.run_each(map(run_or_refuse, texts))


class AsyncMethod[**Keywords, Result](_Method[Keywords, Result]):
    @overload
    async def __call__(self, texts: list[str], /, *args: Keywords.args, **fields: Keywords.kwargs) -> list[Result]: ...
    @overload
    async def __call__(self, text: str = "", /, *args: Keywords.args, **fields: Keywords.kwargs) -> Result: ...
    async def __call__(self, *texts: Any, **fields: Any) -> Any:  # type: ignore[misc]
        fields = fields_of(texts, fields, self._text_field)
        if not isinstance(given := fields.get(self._text_field), list):
            return await self._run(AsyncCaller(), fields)
        results: list[Result | None] = [None] * len(given)

        async def run_next_ones(indices: Iterator[int]) -> None:
            for index in indices:
                results[index] = await self._run_element(AsyncCaller(), fields, index)

        indices = iter(range(len(given)))
        tasks = [asyncio.create_task(run_next_ones(indices)) for _ in range(min(len(given), MAX_AT_ONCE))]
        try:
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
        return results


def fields_of(texts: tuple[Any, ...], fields: dict[str, Any], text_field: str) -> dict[str, Any]:
    """A call's arguments as JSON would bring them: NumPy numbers and tuples become plain ones and lists."""
    if len(texts) + (text_field in fields) > 1:
        raise InvalidRequest(f"give one {text_field}, or a list of them, and the other fields by name", text_field)
    if texts:
        fields = fields | {text_field: texts[0]}
    return {name: _plain(value) for name, value in fields.items()}


def _plain(value: Any) -> Any:
    if isinstance(value, (np.generic, np.ndarray)):
        return value.tolist()
    return list(value) if isinstance(value, (tuple, set)) else value


def signature_of(kind: Any, text_field: str) -> inspect.Signature:
    keywords = dict(inspect.signature(kind).parameters)
    first = keywords.pop(text_field).replace(kind=inspect.Parameter.POSITIONAL_OR_KEYWORD)
    return inspect.Signature([each.replace(annotation=each.empty) for each in (first, *keywords.values())])
