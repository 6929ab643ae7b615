"""A live torch module as the oracle: the tensors that it uses, and the logits that it gives."""

import contextlib
import copy
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from letterpress.model.errors import LetterpressError
from letterpress.model.importing.reading.checkpoint import Records
from letterpress.model.importing.recognising.layers import causal_mask_size, is_causal_mask, is_sinusoidal


class LiveModel:
    def __init__(self, module: nn.Module) -> None:
        """Use it inside `evaluating`."""
        self.module = module
        self._device = next(module.parameters()).device

    def logits(self, tokens: Tensor) -> Tensor:
        """[texts, time] -> [texts, time, logits], or [texts, 1, logits] from a model that gives only the last.

        Each text goes in alone, as in a notebook's loop.
        """
        return torch.stack([self._logits_of(text[None].to(self._device)) for text in tokens])

    def _logits_of(self, text: Tensor) -> Tensor:
        try:
            output = self.module(text)
            logits = output if isinstance(output, Tensor) else getattr(output, "logits", None)
            logits = output[0] if logits is None else logits
            logits = logits.reshape(-1, logits.shape[-1]).float().cpu()
        except Exception as error:
            cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0][:200]}"
            raise LetterpressError(
                f"model(tokens) must give logits, and failed on tokens of shape {tuple(text.shape)} ({cause})"
            ) from error
        if len(logits) not in (1, text.shape[1]):
            raise LetterpressError(
                f"model(tokens) gave {len(logits)} rows of logits for {text.shape[1]} tokens; if it cuts its input "
                f"short, give window={len(logits)}"
            )
        return logits

    def used_tensors(self, text: Tensor) -> dict[str, np.ndarray]:
        """The weights that a forward pass uses, in that order. A stored table of sinusoids counts as one."""
        tensors: dict[str, Tensor] = dict(self.module.named_parameters())
        tensors |= {name: tensor for name, tensor in self._constants().items() if _is_position_table(tensor)}
        with _Recorder({id(tensor): name for name, tensor in tensors.items()}) as recorder:
            self.logits(text[None])
        return {name: _array(tensors[name]) for name in recorder.used}

    def mask_size(self) -> int | None:
        return causal_mask_size(map(_array, self._constants().values()))

    def table_lengths(self) -> set[int]:
        """The sizes of the tensors that are kept and not trained. One may be the window's."""
        return {size for tensor in self._constants().values() for size in tensor.shape if size > 1}

    def records(self) -> Records:
        """Each module's attributes, and those of any config among them."""
        records = [record for module in self.module.modules() for record in vars(module).items()]
        configs = [value for key, value in records if not key.startswith("_")]
        inner = (config if isinstance(config, dict) else getattr(config, "__dict__", {}) for config in configs)
        records += [record for attributes in inner for record in attributes.items()]
        return [(key.lower(), value) for key, value in records if isinstance(key, str)]

    def _constants(self) -> dict[str, Tensor]:
        """Buffers, and tensors that are plain attributes."""
        attributes = (
            (f"{path}.{name}", value)
            for path, module in self.module.named_modules()
            for name, value in vars(module).items()
            if isinstance(value, Tensor)
        )
        return dict(chain(self.module.named_buffers(), attributes))


@contextlib.contextmanager
def evaluating(module: Any) -> Iterator[LiveModel]:
    """With dropout off and in float32. The module and torch's random numbers are left as they were."""
    if not isinstance(module, nn.Module) or next(module.parameters(), None) is None:
        raise LetterpressError(
            f"export needs the model itself, a torch.nn.Module with parameters, and got a {type(module).__name__}; "
            "`letterpress import` reads a checkpoint file"
        )
    while isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel) or hasattr(module, "_orig_mod"):
        module = getattr(module, "_orig_mod", None) or module.module
    if any(parameter.dtype in (torch.float16, torch.bfloat16) for parameter in module.parameters()):
        module = copy.deepcopy(module).float()
    device, modes = next(module.parameters()).device, {part: part.training for part in module.modules()}
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.no_grad())
        stack.enter_context(torch.random.fork_rng(devices=[]))
        stack.enter_context(torch.autocast("cpu", enabled=False))
        if device.type == "cuda":
            stack.enter_context(torch.autocast("cuda", enabled=False))
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("highest")  # no TF32
        for part, was_training in modes.items():
            stack.callback(setattr, part, "training", was_training)
        yield LiveModel(module.eval())


class _Recorder(TorchFunctionMode):
    """Sees every torch call, so it finds weights that hooks on modules would miss, such as MultiheadAttention's."""

    def __init__(self, names: dict[int, str]) -> None:
        super().__init__()
        self._names = names
        self.used: dict[str, None] = {}

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        result = function(*arguments, **(keywords or {}))
        if _tensors_in([result]):  # asking for a shape or a device is no use of a tensor
            for tensor in _tensors_in([*arguments, *(keywords or {}).values()]):
                if id(tensor) in self._names:
                    self.used[self._names[id(tensor)]] = None
        return result


def _tensors_in(values: Any) -> list[Tensor]:
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += _tensors_in(value)
    return found


def _is_position_table(tensor: Tensor) -> bool:
    table = _array(tensor).squeeze()
    return table.ndim == 2 and table.dtype.kind == "f" and not is_causal_mask(table) and is_sinusoidal(table)


def _array(tensor: Tensor) -> np.ndarray:
    tensor = tensor.detach().cpu()
    return (tensor.float() if tensor.is_floating_point() else tensor).numpy()
