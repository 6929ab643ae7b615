"""How a command asks a model: one that it loads itself, or one of a running service."""

import contextlib
import json
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from multiprocessing.pool import ThreadPool
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

from letterpress.model.errors import LetterpressError
from letterpress.service.errors import InvalidRequest
from letterpress.service.settings import ModelSettings, Settings

if TYPE_CHECKING:
    import httpx2

    from letterpress.service.library.model import LanguageModel

Model = Annotated[str | None, Option(help="Run this model here, with no server. With --url: one of its.")]
Url = Annotated[str | None, Option(help="The service. By default, where `letterpress serve` would listen.")]
ApiKey = Annotated[str | None, Option(help="By default LETTERPRESS_API_KEY.")]

type Json = dict[str, Any]
Route = Literal["generate", "score"]
TEXT_FIELDS = {"generate": "prompt", "score": "text"}
CONNECTIONS = 32
REFUSALS = (413, 422, 504)  # statuses that one text can cause


class Client(ABC):
    def __init__(self, fields: Json) -> None:
        """The fields go with every request."""
        self._fields = fields

    @abstractmethod
    def reads_lines(self) -> bool: ...

    @abstractmethod
    def stream(self, prompt: str) -> Iterator[Json]:
        """The events of /generate's stream."""

    def ask_each(self, route: Route, texts: list[str]) -> Iterator[Json]:
        """Each text's reply, or its `error`, in order. A mistake in the other fields is raised."""
        for reply in self._replies(route, texts):
            if not isinstance(reply, InvalidRequest):
                yield reply
            elif reply.param in (TEXT_FIELDS[route], "novel", None):  # some prompts leave too few novel samples
                yield {"error": str(reply).removeprefix(f"{TEXT_FIELDS[route]}: ")}
            else:
                raise reply

    @abstractmethod
    def _replies(self, route: Route, texts: list[str]) -> Iterator[Json | InvalidRequest]: ...


@contextlib.contextmanager
def connect(fields: Json, url: str | None, api_key: str | None) -> Iterator[Client]:
    """A model among the fields is loaded here, unless there is a `url`."""
    settings = Settings.read(api_key=api_key)
    if fields.get("model") and not url:
        from letterpress.service.library.model import load

        with load(fields["model"], **settings.model_dump(include=set(ModelSettings.model_fields))) as gpt:
            yield LocalClient(fields, gpt)
    else:
        import httpx2

        url = url or f"http://127.0.0.1:{settings.port}"
        headers = {"authorization": f"Bearer {settings.api_key.get_secret_value()}"} if settings.api_key else {}
        base_url, timeout = url if "://" in url else f"http://{url}", httpx2.Timeout(None, connect=5)
        limits = httpx2.Limits(max_connections=CONNECTIONS, max_keepalive_connections=CONNECTIONS)
        try:
            with httpx2.Client(base_url=base_url, headers=headers, timeout=timeout, limits=limits) as http:
                yield RemoteClient(fields, http)
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise LetterpressError(f"no answer from {url} ({error}); is `letterpress serve` running?") from None
        except _StrangeReply:
            raise LetterpressError(f"{url} did not give a whole Letterpress reply") from None


class LocalClient(Client):
    def __init__(self, fields: Json, gpt: "LanguageModel") -> None:
        super().__init__(fields)
        self._gpt = gpt

    def reads_lines(self) -> bool:
        return self._gpt.reads_lines

    def stream(self, prompt: str) -> Iterator[Json]:
        stream = self._gpt.stream(prompt, **self._fields)
        for piece in stream:
            yield {"text": piece.text, "index": piece.index}
        assert stream.result
        yield {"seed": stream.result.seed}

    def _replies(self, route: Route, texts: list[str]) -> Iterator[Json | InvalidRequest]:
        for result in getattr(self._gpt, route).each(texts, **self._fields):
            yield result if isinstance(result, InvalidRequest) else vars(result)


class _StrangeReply(Exception):
    """Something other than Letterpress has answered, or a reply has broken off."""


class RemoteClient(Client):
    def __init__(self, fields: Json, http: "httpx2.Client") -> None:
        super().__init__(fields)
        self._http = http

    def reads_lines(self) -> bool:
        query = {"model": self._fields["model"]} if "model" in self._fields else {}
        return bool(_parse(self._http.get("/model", params=query).text).get("reads_lines"))

    def stream(self, prompt: str) -> Iterator[Json]:
        body = json.dumps(self._fields | {"prompt": prompt, "stream": True})
        with self._http.stream("POST", "/generate", content=body) as reply:
            for line in filter(None, reply.iter_lines()):
                if line == "data: [DONE]":
                    return
                event = _parse(line.removeprefix("data: "))
                if reply.is_success:
                    yield event
        raise _StrangeReply

    def _replies(self, route: Route, texts: list[str]) -> Iterator[Json | InvalidRequest]:
        threads = min(max(len(texts), 1), CONNECTIONS)  # a slow pipe brings one text at a time
        with ThreadPool(threads) as pool:  # unlike an executor's threads, these do not outlast Ctrl-C
            yield from pool.imap(lambda text: self._post(route, text), texts)

    def _post(self, route: Route, text: str) -> Json | InvalidRequest:
        body = json.dumps(self._fields | {TEXT_FIELDS[route]: text})
        while (reply := self._http.post(f"/{route}", content=body)).status_code == 429:
            time.sleep(1)
        try:
            fields = _parse(reply.text)
        except InvalidRequest as error:
            if reply.status_code in REFUSALS:
                return error
            raise
        if "prompt_changes" not in fields:
            raise _StrangeReply
        return fields


def _parse(text: str) -> Json:
    """A reply or an event. One that reports an error is raised."""
    try:
        fields = json.loads(text)
        if error := fields.get("error"):
            raise InvalidRequest(error["message"], error["param"])
    except (ValueError, TypeError, KeyError, AttributeError):
        raise _StrangeReply from None
    return fields
