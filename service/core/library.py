"""The Python API."""

import inspect as reflection
import os
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any, Generic, ParamSpec, TypeVar, overload

import numpy as np

from letterpress.service.core.blocking import BlockingCaller
from letterpress.service.core.generation import generate, start_generation
from letterpress.service.core.inspection import inspect
from letterpress.service.core.keyboard import complete_word, next_letter
from letterpress.service.core.models import Models
from letterpress.service.core.parameters import (
    CompleteWordParameters,
    GenerateParameters,
    InspectParameters,
    NextLetterParameters,
    ScoreParameters,
    validate,
)
from letterpress.service.core.results import GenerateResult
from letterpress.service.core.scoring import score
from letterpress.service.core.served import ServedModel
from letterpress.service.core.settings import CoreSettings
from letterpress.service.engine.handle import Caller, NewText
from letterpress.service.errors import InvalidRequest, Unavailable

Keywords = ParamSpec("Keywords")
Result = TypeVar("Result")


class Piece(str):
    """New text of a stream. It is a string, and also has the fields of the route's events."""

    index: int  # type: ignore[assignment]  # of its sample

    @property
    def text(self) -> str:
        return str(self)


class Stream(Iterator[Piece]):
    """Pieces of text as they appear. Dropping it, or `close`, stops the work."""

    def __init__(self, model: ServedModel, parameters: GenerateParameters, owner: object) -> None:
        self._caller, self._owner = BlockingCaller(model.engine), owner
        self._generation = self._caller.run(start_generation(model, self._caller, parameters, [parameters.prompt]))
        self._news: AsyncIterator[list[NewText]] = self._generation.stream()
        self._unread: Iterator[NewText] = iter(())
        self._free = weakref.finalize(self, self._generation.__exit__)
        self.result: GenerateResult | None = None  # once the stream has ended

    def __next__(self) -> Piece:
        while not (new := next((new for new in self._unread if new.text), None)):
            self._unread = iter(self._more())
        piece = Piece(new.text)
        piece.index = new.sample
        return piece

    def close(self) -> None:
        self._free()

    def _more(self) -> list[NewText]:
        if not self._free.alive:
            raise StopIteration
        try:
            return self._caller.run(anext(self._news))
        except StopAsyncIteration:
            self.result = self._generation.result()
            self.close()
            raise StopIteration from None
        except BaseException:
            self.close()
            raise


class Method(Generic[Keywords, Result]):
    """A use case as a blocking call. Its keywords, their types and its help come from the parameters' class."""

    def __init__(
        self,
        session: "_Session",
        kind: Callable[Keywords, Any],
        use_case: Callable[[ServedModel, Caller, Any], Awaitable[Result]],
        text_field: str = "prompt",
    ) -> None:
        self._session, self._kind, self._use_case, self._text_field = session, kind, use_case, text_field
        self.__doc__, self.__signature__ = use_case.__doc__, _signature(kind, text_field)

    @overload
    def __call__(self, texts: list[str], /, *args: Keywords.args, **fields: Keywords.kwargs) -> list[Result]: ...
    @overload
    def __call__(self, text: str = "", /, *args: Keywords.args, **fields: Keywords.kwargs) -> Result: ...
    def __call__(self, *texts: Any, **fields: Any) -> Any:  # type: ignore[misc]
        fields = _fields(texts, fields, self._text_field)
        several = isinstance(fields.get(self._text_field), list)
        each = [fields | {self._text_field: text} for text in fields[self._text_field]] if several else [fields]
        requests = [self._session.check(self._kind, one) for one in each]
        caller = BlockingCaller(self._session.models.engine)
        results = caller.run_together(self._use_case(model, caller, parameters) for model, parameters in requests)
        return results if several else results[0]


class StreamMethod(Generic[Keywords]):
    """Continue a prompt, and yield the text as it appears."""

    def __init__(self, session: "_Session", kind: Callable[Keywords, GenerateParameters]) -> None:
        self._session, self._kind = session, kind
        self.__signature__ = _signature(kind, "prompt")

    def __call__(self, text: str | None = None, /, *args: Keywords.args, **fields: Keywords.kwargs) -> Stream:
        given = _fields(args if text is None else (text, *args), fields, "prompt")
        return Stream(*self._session.check(self._kind, given), owner=self._session)


class _Session:
    """Stops the engine's threads when nothing refers to it any more."""

    def __init__(self, models: Models) -> None:
        self.models = models
        self.close = weakref.finalize(self, models.close)

    def check(self, kind: Any, fields: dict[str, Any]) -> tuple[ServedModel, Any]:
        if not self.close.alive:
            raise Unavailable("this model has been closed; load it again")
        parameters = validate(kind, fields)
        return self.models.pick(parameters.model), parameters


class LanguageModel:
    """A loaded model. Any number of threads may call it, and their calls are batched."""

    def __init__(self, models: Models) -> None:
        self._session = session = _Session(models)
        model = models.pick(None)
        self.name, self.fingerprint, self.architecture = model.name, model.fingerprint, model.architecture
        self.generate = Method(session, GenerateParameters, generate)
        self.stream = StreamMethod(session, GenerateParameters)
        self.next_letter = Method(session, NextLetterParameters, next_letter)
        self.score = Method(session, ScoreParameters, score, text_field="text")
        self.complete_word = Method(session, CompleteWordParameters, complete_word)
        self.inspect = Method(session, InspectParameters, inspect)

    def close(self) -> None:
        """Free its threads and memory now, and not when it is dropped."""
        self._session.close()

    def __enter__(self) -> "LanguageModel":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<LanguageModel {self.name}: {self.architecture.parameters:,} parameters>"


def load(model: str | os.PathLike[str] | None = None, **settings: Any) -> LanguageModel:
    """Load a shipped model by name, a model folder, or a model on the Hugging Face hub.

    The keywords are those of `CoreSettings`, such as `threads`, `device` and `precision`.
    """
    if not isinstance(model, str | os.PathLike | None):
        raise InvalidRequest(f"load takes a name or a folder, not a {type(model).__name__}; see letterpress.export")
    checked = validate(CoreSettings, _fields((), settings, ""), from_text=True)
    return LanguageModel(Models([] if model is None else [os.fspath(model)], checked))


def _fields(texts: tuple[Any, ...], fields: dict[str, Any], text_field: str) -> dict[str, Any]:
    """Keywords as JSON would bring them: a notebook's NumPy numbers and tuples become plain ones and lists."""
    if len(texts) + (text_field in fields) > 1:
        raise InvalidRequest(f"give one {text_field}, or a list of them, and the other fields by name", text_field)
    if texts:
        fields = fields | {text_field: texts[0]}
    return {name: _plain(value) for name, value in fields.items()}


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return list(value) if isinstance(value, tuple | set) else value


def _signature(kind: Any, text_field: str) -> reflection.Signature:
    keywords = dict(reflection.signature(kind).parameters)
    first = keywords.pop(text_field).replace(kind=reflection.Parameter.POSITIONAL_OR_KEYWORD)
    return reflection.Signature([each.replace(annotation=each.empty) for each in (first, *keywords.values())])
