"""`letterpress.export`: a live torch module becomes a model folder, verified against its own logits."""

import copy
import os
from pathlib import Path
from typing import Any, get_args

import torch
from torch import nn

from letterpress.model.config import LARGEST, SamplerName
from letterpress.model.errors import DoesNotFit, LetterpressError
from letterpress.model.importing.guessing.live import LiveModel
from letterpress.model.importing.verifying import convert_module, other_float_type
from letterpress.model.storage.folder import check_vacant, write_model
from letterpress.model.user_model import evaluating, unwrapped


def export(
    model: Any,
    vocabulary: Any,
    folder: str | os.PathLike[str],
    window: int | None = None,
    *,
    lines: bool | None = None,
    sampler: SamplerName | None = None,
    force: bool = False,
) -> Path:
    """Write a model folder whose logits equal the model's own, or raise a LetterpressError that says why none does.

    `model(tokens)` gives logits or log-probabilities, for every position or only the last. They may be a tensor, the
    first of a tuple, or the `logits` of a dict or an object. A folder is always in float32.
    `vocabulary` is a string, a list, a `stoi` or `itos` dict, or a tokenizer: a `tokenizers.Tokenizer`, a
    `tiktoken.Encoding`, a `SentencePieceProcessor`, or one of transformers'.
    `window` is the most tokens that your loop gives the model, if the model itself does not show that.
    `lines` says that token 0 starts and ends each sample, as in makemore. `force` replaces a model in `folder`.
    """
    if not isinstance(folder, str | os.PathLike):
        raise LetterpressError(f"folder must be a path, not a {type(folder).__name__}")
    if window is not None and not (isinstance(window, int) and 1 <= window <= LARGEST["window"]):
        raise LetterpressError(f"window must be a whole number from 1 to {LARGEST['window']:,}")
    if sampler not in (None, *get_args(SamplerName)):
        raise LetterpressError(f"sampler must be {' or '.join(get_args(SamplerName))}")
    if not callable(model):
        raise LetterpressError(
            f"export needs the model itself, a torch.nn.Module, and got a {type(model).__name__}; "
            "`letterpress import` reads a checkpoint file"
        )
    folder = Path(folder).expanduser()
    check_vacant(folder, force, how_to_replace="force=True")
    converted = convert_module(_in_float32(model), vocabulary, window, lines, sampler, skip_pad_tokens=True)
    write_model(converted, folder, replace=force)
    return folder


def _in_float32(model: Any) -> Any:
    """The model itself, or a float32 copy if its weights are of another type."""
    if not isinstance(model, nn.Module) or not (float_type := other_float_type(model)):
        return model
    widened = copy.deepcopy(unwrapped(model)).float()
    try:
        with evaluating(widened):
            LiveModel(widened).call(torch.zeros(1, dtype=torch.int64))
    except DoesNotFit as error:
        raise DoesNotFit(f"the model is in {float_type}, and in a float32 copy {error.cause}") from error
    return widened
