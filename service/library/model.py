"""`letterpress.load`, and the model that it returns."""

import os
from typing import TYPE_CHECKING, Any, Self

from letterpress.service.core.complete_word import complete_word
from letterpress.service.core.generate import generate
from letterpress.service.core.inspect import inspect
from letterpress.service.core.next_letter import next_letter
from letterpress.service.core.parameters import (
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
        self.inspect = AsyncMethod(session, InspectParameters, inspect)


class LanguageModel:
    """A loaded model. Any number of threads and tasks may call it, and their calls are batched."""

    def __init__(self, registry: Registry) -> None:
        self._session = session = Session(registry)
        model = session.model()
        self.name, self.fingerprint, self.architecture = model.name, model.fingerprint, model.architecture
        self.generate = BlockingMethod(session, GenerateParameters, generate)
        self.stream = StreamMethod(session, GenerateParameters, Stream)
        self.next_letter = BlockingMethod(session, NextLetterParameters, next_letter)
        self.score = BlockingMethod(session, ScoreParameters, score, text_field="text")
        self.complete_word = BlockingMethod(session, CompleteWordParameters, complete_word)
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
        return f"<LanguageModel {self.name}: {self.architecture.parameters:,} parameters>"


def load(model: str | os.PathLike[str] | None = None, **settings: Any) -> LanguageModel:
    """Load a shipped model by name, a model folder, or a model on the Hugging Face hub.

    The keywords are those of `ModelSettings`, such as `threads`, `device` and `precision`.
    """
    if not isinstance(model, str | os.PathLike | None):
        raise InvalidRequest(f"load takes a name or a folder, not a {type(model).__name__}; see letterpress.export")
    checked = validate(ModelSettings, fields_of((), settings, ""), from_text=True)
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
