"""A live torch module as the oracle: the logits that it gives, and the numbers and constants that it keeps."""

import contextlib
from collections.abc import Callable
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from letterpress.model.errors import DoesNotFit, LetterpressError
from letterpress.model.importing.reading.checkpoint import Records
from letterpress.model.user_model import device_of, read_logits, summary

MAX_LOGITS = 1 << 22  # that are kept of one text; beyond that, positions are left out at even distances
RULED_OUT = 100  # a logit this far below the highest has no probability in float32


class LiveModel:
    def __init__(self, module: nn.Module) -> None:
        """Use it inside `user_model.evaluating`."""
        self.module, self._device = module, device_of(module)

    @cached_property
    def logits_width(self) -> int:
        return self.call(torch.zeros(1, dtype=torch.int64)).shape[-1]

    def call(self, text: Tensor) -> Tensor:
        """The logits of one text as the model gives them, for every position or only the last."""
        try:
            return read_logits(self.module(text[None].to(self._device)), len(text))
        except LetterpressError as error:
            raise DoesNotFit(str(error)) from error
        except Exception as error:
            raise DoesNotFit(
                f"model(tokens) must give logits, and failed on tokens of shape (1, {len(text)}) ({summary(error)})"
            ) from error

    def kept_positions(self, length: int) -> Tensor:
        """The positions of a text whose logits are compared. The last is always among them."""
        count = min(length, MAX_LOGITS // self.logits_width)
        return torch.linspace(0, length - 1, count).round().long()

    def logits(self, tokens: Tensor) -> Tensor:
        """[texts, time] -> [texts, kept positions, width], or [texts, 1, width] from a model that gives only the last.

        Each text goes in alone, as in a notebook's loop. No logit is returned below `floor_of` them, so that a token
        that is banned with -1e9 does not make every other difference look like rounding.
        """
        logits = torch.stack([self._kept_logits(text).float().cpu() for text in tokens])
        return logits.maximum(floor_of(logits))

    def _kept_logits(self, text: Tensor) -> Tensor:
        kept = self.kept_positions(len(text))
        if len(kept) < len(text):
            # The model's code may fail without the other positions. Then it gets them all, below.
            with contextlib.suppress(Exception), _LimitedHead(kept, len(text), self.logits_width):
                return read_logits(self.module(text[None].to(self._device)), len(kept))
        logits = self.call(text)
        return logits if len(logits) == 1 else logits[kept]

    def records(self) -> Records:
        """Each module's attributes, and those of any config among them."""
        records = [record for module in self.module.modules() for record in vars(module).items()]
        configs = [value for key, value in records if not key.startswith("_")]
        inner = (config if isinstance(config, dict) else getattr(config, "__dict__", {}) for config in configs)
        records += [record for attributes in inner for record in attributes.items()]
        return [(key.lower(), value) for key, value in records if isinstance(key, str)]

    def constants(self) -> dict[str, Tensor]:
        """The tensors that are kept and not trained: buffers, and tensors that are plain attributes."""
        attributes = (
            (f"{path}.{name}", value)
            for path, module in self.module.named_modules()
            for name, value in vars(module).items()
            if isinstance(value, Tensor)
        )
        return dict(chain(self.module.named_buffers(), attributes))


class _LimitedHead(TorchFunctionMode):
    """Hands the head's product only the kept positions, since all the logits of a long text can take gigabytes."""

    def __init__(self, kept: Tensor, length: int, logits_width: int) -> None:
        super().__init__()
        self._kept, self._length, self._logits_width = kept, length, logits_width

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        if call_name(function) in ("linear", "matmul"):
            hidden, matrix, *others = arguments
            if hidden.shape[:-1] == (1, self._length) and matrix.ndim == 2 and self._logits_width in matrix.shape:
                arguments = (hidden[:, self._kept], matrix, *others)
        return function(*arguments, **(keywords or {}))


def floor_of(logits: Tensor) -> Tensor:
    """For each position, the logit below which a token is ruled out."""
    return logits.amax(-1, keepdim=True) - RULED_OUT


def call_name(function: Callable[..., Any]) -> str:
    """A torch function's name, which is the same for `a @ b` and `torch.matmul(a, b)`."""
    return getattr(function, "__name__", "").strip("_")


def as_array(tensor: Tensor) -> np.ndarray:
    tensor = tensor.detach().cpu()
    return (tensor.float() if tensor.is_floating_point() else tensor).numpy()
