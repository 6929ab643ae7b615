"""`letterpress.load`, and the model that it returns."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

from letterpress.service.core.complete_line import complete_line
from letterpress.service.core.complete_word import complete_word
from letterpress.service.core.generate import generate
from letterpress.service.core.inspect import inspect
from letterpress.service.core.next_letter import next_letter
from letterpress.service.core.parameters import (
    CompleteLineParameters,
    CompleteWordParameters,
    GenerateParameters,
    InspectParameters,
    NextLetterParameters,
    ScoreParameters,
)
from letterpress.service.core.score import score
from letterpress.service.errors import InvalidRequest
from letterpress.service.library.calls import AsyncMethod, BlockingMethod, Session, fields_of
from letterpress.service.library.streams import AsyncStream, Stream, StreamMethod
from letterpress.service.registry.registry import Registry
from letterpress.service.registry.sources import LiveArguments
from letterpress.service.settings import ModelSettings
from letterpress.service.validation import validate

if TYPE_CHECKING:
    from fastapi import FastAPI

    from letterpress.service.library.serving import BackgroundServer


class AsyncCalls:
    """The model's calls for asyncio. Cancelling one stops its work."""

    def __init__(self, session: Session) -> None:
        self.generate = AsyncMethod(session, GenerateParameters, generate)
        self.stream = StreamMethod(session, GenerateParameters, AsyncStream)
        self.next_letter = AsyncMethod(session, NextLetterParameters, next_letter)
        self.score = AsyncMethod(session, ScoreParameters, score, text_field="text")
        self.complete_word = AsyncMethod(session, CompleteWordParameters, complete_word)
        self.complete_line = AsyncMethod(session, CompleteLineParameters, complete_line)
        self.inspect = AsyncMethod(session, InspectParameters, inspect)


class LanguageModel:
    """A loaded model. Any number of threads and tasks may call it, and their calls are batched."""

    def __init__(self, registry: Registry) -> None:
        self._session = session = Session(registry)
        model = session.model()
        self.name, self.fingerprint, self.architecture = model.name, model.fingerprint, model.architecture
        self.parameters, self.window = model.parameters, model.backend.window
        self.reads_lines = model.tokenizer.reads_lines  # whether each sample is a line, such as a name
        self.backend = model.backend.name  # "kernel", "torch", or "module" for the model's own code
        self.backend_reason = model.backend_reason  # why it runs on its own code; else None
        self.generate = BlockingMethod(session, GenerateParameters, generate)
        self.stream = StreamMethod(session, GenerateParameters, Stream)
        self.next_letter = BlockingMethod(session, NextLetterParameters, next_letter)
        self.score = BlockingMethod(session, ScoreParameters, score, text_field="text")
        self.complete_word = BlockingMethod(session, CompleteWordParameters, complete_word)
        self.complete_line = BlockingMethod(session, CompleteLineParameters, complete_line)
        self.inspect = BlockingMethod(session, InspectParameters, inspect)
        self.aio = AsyncCalls(session)

    def serve(self, port: int = 8000, **settings: Any) -> "BackgroundServer":
        """Serve the playground and the whole API in the background, until the result's `stop()`.

        The keywords are the server's settings, such as `host`, `api_key` and `max_queue`.
        """
        from letterpress.service.library.serving import BackgroundServer

        return BackgroundServer(self._session, settings | {"port": port})

    def close(self) -> None:
        """Free its threads and memory now, and not when it is dropped."""
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        reason = f", because {self.backend_reason}" if self.backend_reason else ""
        return f"<LanguageModel {self.name}: {self.parameters:,} parameters, on the {self.backend} backend{reason}>"


def load(
    model: str | os.PathLike[str] | Callable[..., Any] | None = None,
    vocabulary: Any = None,
    window: int | None = None,
    lines: bool | None = None,
    *,
    name: str | None = None,
    **settings: Any,
) -> LanguageModel:
    """Load a shipped model by name, a model folder, a model on the Hugging Face hub, a Python file, or a live model.

    A live model is a `torch.nn.Module`, or any function from [1, time] token ids to logits. The kernel runs it if that
    gives the same logits, and otherwise its own code does. `vocabulary` is then what `export` takes, or any object with
    `encode` and `decode`. `window` is the most tokens that your loop gives the model, if the model does not show that.
    `lines` says that token 0 starts and ends each sample, as in makemore. `name` is by default its class's.

    The other keywords are those of `ModelSettings`, such as `threads`, `device` and `precision`.
    """
    checked = validate(ModelSettings, fields_of((), settings, ""), from_text=True)
    if not isinstance(model, str | os.PathLike | None):
        return LanguageModel(Registry([LiveArguments(model, vocabulary, window, lines, name)], checked))
    if any(each is not None for each in (vocabulary, window, lines, name)):
        raise InvalidRequest("vocabulary, window, lines and name are for a live model; a folder or a file has its own")
    return LanguageModel(Registry([] if model is None else [os.fspath(model)], checked))


def create_app(*models: "str | os.PathLike[str] | LanguageModel | list[Any]", **settings: Any) -> "FastAPI":
    """The whole service as an ASGI app, to run on any server or to mount in your own app.

    Each model is a name, as `load` takes it, or a model that is loaded already. The keywords are those of
    `AppSettings`, such as `api_key` and `max_queue`.
    """
    from letterpress.service.library.serving import app_for

    given = [model for each in models for model in (each if isinstance(each, list | tuple) else [each])]
    if not all(isinstance(model, str | os.PathLike | LanguageModel) for model in given):
        raise InvalidRequest("create_app takes names, folders, and models that letterpress.load has returned")
    return app_for([each._session if isinstance(each, LanguageModel) else os.fspath(each) for each in given], settings)
