"""Converting a live torch module to a model that the kernel runs, verified against the module's own logits."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from letterpress.model.config import LARGEST, SamplerName
from letterpress.model.errors import DoesNotFit, LetterpressError
from letterpress.model.importing.guessing import layouts
from letterpress.model.importing.guessing.assembling import Impossible, assemble
from letterpress.model.importing.guessing.causes import foreign_part, odd_norm_count
from letterpress.model.importing.guessing.comparing import Mismatch, Texts, verified_settings
from letterpress.model.importing.guessing.live import LiveModel
from letterpress.model.importing.guessing.matching import live_options
from letterpress.model.importing.guessing.search import check_shapes
from letterpress.model.importing.guessing.tracing import Trace, trace
from letterpress.model.importing.guessing.window import shown_window
from letterpress.model.importing.recognising.by_use import possible_parts
from letterpress.model.importing.recognising.layers import NotServed, layers_of
from letterpress.model.importing.recognising.parts import Parts
from letterpress.model.importing.vocabulary import tokenizer_for
from letterpress.model.storage.model import Defaults, Model
from letterpress.model.tokenizers.base import Tokenizer
from letterpress.model.user_model import device_of, evaluating, summary, unwrapped


def convert_module(
    module: Any,
    vocabulary: Any,
    window: int | None = None,
    lines: bool | None = None,
    sampler: SamplerName | None = None,
    *,
    skip_pad_tokens: bool = False,
) -> Model:
    """A model in memory that gives the module's logits. Raises `DoesNotFit`, with the cause, if there is none.

    `vocabulary` is a ready `Tokenizer`, or anything that `tokenizer_for` takes. The module is left as it was.
    `skip_pad_tokens` accepts a module that hides a pad token from attention, since no real text has one.
    """
    if not isinstance(module, nn.Module):
        raise DoesNotFit(f"the model is a {type(module).__name__}, and only a torch.nn.Module shows its weights")
    if float_type := other_float_type(module):
        raise DoesNotFit(f"the model computes in {float_type}, which rounds otherwise than the kernel's float32")
    live = LiveModel(unwrapped(module))
    with evaluating(live.module), _full_precision(device_of(module)):
        is_ready = isinstance(vocabulary, Tokenizer)
        tokenizer = vocabulary if is_ready else tokenizer_for(vocabulary, live.logits_width, lines, live.module)
        try:
            return _convert(live, tokenizer, Texts(tokenizer, skip_pad_tokens), window, sampler)
        except DoesNotFit:
            raise
        except LetterpressError as error:  # such as a size beyond the kernel's limits
            raise DoesNotFit(str(error)) from error
        except Exception as error:  # a module can hold anything, and its own code can still serve it
            raise DoesNotFit(f"the model's layers could not be read ({summary(error)})") from error


def other_float_type(module: nn.Module) -> str | None:
    """The name of a floating-point type other than float32 that the module's weights have."""
    types = (weight.dtype for weight in module.parameters() if weight.is_floating_point())
    return next((str(dtype).removeprefix("torch.") for dtype in types if dtype != torch.float32), None)


@contextlib.contextmanager
def _full_precision(device: torch.device) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.autocast("cpu", enabled=False))
        if device.type == "cuda":
            stack.enter_context(torch.autocast("cuda", enabled=False))
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("highest")  # no TF32
        yield


def _convert(
    live: LiveModel, tokenizer: Tokenizer, texts: Texts, window: int | None, sampler: SamplerName | None
) -> Model:
    traced = trace(live, texts.random(1, min(2, window or 2))[0])
    failures: list[LetterpressError] = []
    for parts in _possible_parts(traced, live.logits_width):
        try:
            options = live_options(parts, traced)
            check_shapes(parts, options)
            size = _window(live, parts, window)
            settings, difference = verified_settings(live, parts, options, texts, size)
        except (NotServed, Impossible) as failure:
            failures.append(failure)
            continue
        architecture, tensors = assemble(parts, settings, len(tokenizer.pieces), size)
        layout = layouts.identify(live.module.state_dict(), parts)
        decisions = {field.replace("_", " "): str(value) for field, value in settings._asdict().items()}
        return Model(
            architecture,
            tokenizer,
            {name: tensor.copy() for name, tensor in tensors.items()},  # or more training would change them
            {"class": type(live.module).__name__, "decisions": decisions, "largest_difference": difference},
            defaults=Defaults(sampler=sampler or layout.sampler),
            verification="live_model",
            padding_ids=live.logits_width - len(tokenizer.pieces),
        )
    raise foreign_part(traced) or max(failures, key=lambda failure: isinstance(failure, Mismatch))


def _possible_parts(traced: Trace, logits_width: int) -> list[Parts]:
    try:
        return possible_parts(layers_of(traced.tensors), logits_width, traced.factors)
    except NotServed as failure:
        raise foreign_part(traced) or odd_norm_count(traced) or failure from None


def _window(live: LiveModel, parts: Parts, given: int | None) -> int:
    window = given or shown_window(live.module, parts.position_table)
    if window is None:
        raise DoesNotFit("the model does not show how many tokens your loop gives it at most; give window=")
    if window > LARGEST["window"]:
        raise DoesNotFit(
            f"the model's window of {window:,} tokens is beyond the kernel's {LARGEST['window']:,}; "
            "give a smaller window="
        )
    return window
