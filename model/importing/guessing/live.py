"""A live torch module as the oracle: the logits that it gives, and the numbers and constants that it keeps."""

import contextlib
from collections.abc import Iterator
from functools import cached_property
from itertools import chain

import numpy as np
import torch
from torch import Tensor, nn

from letterpress.model.errors import DoesNotFit, LetterpressError
from letterpress.model.importing.reading.checkpoint import Records
from letterpress.model.user_model import device_of, read_logits, summary

MAX_LOGITS = 1 << 22  # that are kept of one text; beyond that, positions are left out at even distances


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

        Each text goes in alone, as in a notebook's loop.
        """
        return torch.stack([self._kept_logits(text).float().cpu() for text in tokens])

    def _kept_logits(self, text: Tensor) -> Tensor:
        kept = self.kept_positions(len(text))
        if len(kept) < len(text):
            with contextlib.suppress(Exception), self._head_limited_to(kept, len(text)):  # its code may need them all
                return read_logits(self.module(text[None].to(self._device)), len(kept))
        logits = self.call(text)
        return logits if len(logits) == 1 else logits[kept]

    @contextlib.contextmanager
    def _head_limited_to(self, kept: Tensor, length: int) -> Iterator[None]:
        """Hand the head only the kept positions, since all the logits of a long text can take gigabytes."""

        def select(head: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor | None:
            return inputs[0][:, kept] if inputs[0].shape[:-1] == (1, length) else None

        linears = [part for part in self.module.modules() if isinstance(part, nn.Linear)]
        head = next(part for part in reversed(linears) if part.out_features == self.logits_width)
        with head.register_forward_pre_hook(select):
            yield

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


def as_array(tensor: Tensor) -> np.ndarray:
    tensor = tensor.detach().cpu()
    return (tensor.float() if tensor.is_floating_point() else tensor).numpy()
