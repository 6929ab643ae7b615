"""`system_fingerprint`, which differs between two served models wherever one request may give two texts."""

import hashlib
from functools import partial
from weakref import WeakKeyDictionary

from letterpress.model.storage.model import Defaults
from letterpress.service.core.served import ServedModel
from letterpress.service.engine.callers import Caller
from letterpress.service.settings import ModelSettings

INT8_REVISION = 2  # raised whenever int8 comes to round in another way, which changes its texts

_known: WeakKeyDictionary[ServedModel, str] = WeakKeyDictionary()


async def system_fingerprint(model: ServedModel, caller: Caller) -> str:
    """It is worked out at the model's first request, off the event loop, since a tokenizer can be megabytes long."""
    if model not in _known:
        _known[model] = await caller.offload(partial(_describe, model))
    return _known[model]


def _describe(model: ServedModel) -> str:
    parts = [model.fingerprint, model.backend.name, model.backend.device]
    if model.backend.precision == "int8":
        parts.append(f"int8.{INT8_REVISION}")
    if (choices := _choices(model)) != _usual_choices():
        parts.append(hashlib.sha256(repr(choices).encode()).hexdigest()[:8])
    return "-".join(parts)


def _choices(model: ServedModel) -> tuple[object, ...]:
    """What decides a request's text, and is no part of the model's own fingerprint."""
    defaults = Defaults(stride=model.default_window.stride, sampler=model.defaults.sampler)
    rules = None if model.tokenizer.unit == "letter" else model.tokenizer.to_json()  # merges, and the chat template
    lines = model.known_lines and model.known_lines.digests.tobytes()  # which `novel` avoids
    return defaults, _server_defaults(model.settings), rules, lines


def _usual_choices() -> tuple[object, ...]:
    return Defaults(), _server_defaults(ModelSettings()), None, None


def _server_defaults(settings: ModelSettings) -> tuple[int | None, int]:
    """The seed, and the limit to which a default `max_tokens` is lowered."""
    return settings.seed, min(settings.max_tokens, settings.max_request_tokens)
