"""From a live module or function to a model: one for the kernel where that is verified, and else the code as it is."""

import hashlib
import json
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from letterpress.model.errors import DoesNotFit, LetterpressError
from letterpress.model.importing.guessing.window import shown_window
from letterpress.model.importing.verifying import convert_module
from letterpress.model.importing.vocabulary import live_tokenizer
from letterpress.model.own_code.calling import OwnCode, own_code
from letterpress.model.own_code.model import OwnModel
from letterpress.model.own_code.probing import logits_width, probe, trial_texts
from letterpress.model.storage.model import Model
from letterpress.model.tokenizers.base import Tokenizer
from letterpress.model.user_model import unwrapped

MAX_WINDOW = 1 << 20  # tokens
TRIAL_DRAWS = 100_000
NARROW_TYPES = {torch.bfloat16: "bfloat16", torch.float16: "float16"}


def open_live_model(
    model: Any,
    vocabulary: Any,
    window: int | None = None,
    lines: bool | None = None,
    *,
    name: str | None = None,
    try_kernel: bool = True,
) -> Model | OwnModel:
    """The arguments are those of `letterpress.load`. The model and torch's random numbers are left as they were."""
    _check_arguments(model, vocabulary, window, lines, name)
    window = None if window is None else int(window)
    model = unwrapped(model) if isinstance(model, nn.Module) else model
    name = name or getattr(model, "__name__", type(model).__name__).strip("<>")
    # The engine's threads will have no autocast either.
    with torch.random.fork_rng(devices=[]), torch.autocast("cpu", enabled=False):
        code = own_code(model, trial_texts(window))
        with torch.autocast(code.device.type, enabled=False):
            width = logits_width(code, window)
            tokenizer = live_tokenizer(vocabulary, width, lines, next(iter(code.modules), None))
            why = "that backend was asked for"
            if try_kernel:
                try:
                    converted = convert_module(code.function, tokenizer, window)
                except DoesNotFit as refusal:
                    why = refusal.cause
                else:
                    converted.name = name
                    return converted
            return _as_it_is(code, tokenizer, window or _shown_window(code), name, why)


def _check_arguments(model: Any, vocabulary: Any, window: Any, lines: Any, name: Any) -> None:
    if isinstance(model, type):
        raise LetterpressError(f"the model is the class {model.__name__}; pass an instance that holds your weights")
    if not callable(model):
        raise LetterpressError(
            f"the model must be a name, a folder, a torch.nn.Module or a function, and is a {type(model).__name__}"
        )
    if vocabulary is None:
        raise LetterpressError("a live model needs its vocabulary, as in letterpress.load(model, stoi)")
    if window is not None and not (isinstance(window, int | np.integer) and 1 <= window <= MAX_WINDOW):
        raise LetterpressError(f"window must be a whole number from 1 to {MAX_WINDOW:,}")
    if not isinstance(lines, bool | None):
        raise LetterpressError("lines must be True or False")
    if not isinstance(name, str | None):
        raise LetterpressError("name must be a string")


def _shown_window(code: OwnCode) -> int | None:
    """A function shows the window of the first module that it calls."""
    window = shown_window(code.modules[0]) if code.modules else None
    return window if window and window <= MAX_WINDOW else None


def _as_it_is(code: OwnCode, tokenizer: Tokenizer, window: int | None, name: str, why: str) -> OwnModel:
    found = probe(code, tokenizer, window)
    if window is None and not found.is_bigram:
        raise LetterpressError(
            "the model does not show how many tokens your loop gives it at most, and its text depends on that; "
            "give window=, as in window=block_size. If your loop never cuts the text, give a large one"
        )
    window = window or 1
    return OwnModel(
        name=name,
        tokenizer=tokenizer,
        code=code,
        window=window,
        why=why,
        fingerprint=_fingerprint([window, tokenizer.to_json()], [*code.parameters, *code.buffers, found.logits]),
        logits_width=found.logits.shape[-1],
        logits_type=NARROW_TYPES.get(found.logits.dtype, "float32"),
        noise_type=noise_type(found.logits.dtype),
        is_causal=found.is_causal,
        gives_every_position=len(found.logits) > 1,
        sample_text=found.text[:window],
    )


def _fingerprint(settings: Any, tensors: list[Tensor]) -> str:
    """No record describes the code, so the logits of a probe stand for it."""
    digest = hashlib.sha256(json.dumps(settings).encode())
    for tensor in tensors:
        digest.update(tensor.detach().to_dense().cpu().float().contiguous().numpy().data)
    return digest.hexdigest()[:16]


def noise_type(logits_type: torch.dtype) -> str:
    """The type of torch.multinomial's random numbers: float32 in torch 2.16, and the logits' own in 2.13.

    Between two equally likely tokens only those numbers decide, so rounding them changes a few draws in a thousand.
    """
    if logits_type not in NARROW_TYPES:
        return "float32"
    even = torch.ones(TRIAL_DRAWS, 2, dtype=logits_type, device="cpu")
    narrow, wide = (
        torch.multinomial(each, 1, generator=torch.Generator().manual_seed(0)) for each in (even, even.float())
    )
    return "float32" if torch.equal(narrow, wide) else NARROW_TYPES[logits_type]
