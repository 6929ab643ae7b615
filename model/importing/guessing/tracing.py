"""Watching a live model's forward pass, to learn which weights it uses, in what order, and with what constants."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor
from torch.overrides import TorchFunctionMode

from letterpress.model.importing.guessing.live import LiveModel, as_array, call_name
from letterpress.model.importing.recognising.by_use import Factors
from letterpress.model.importing.recognising.layers import is_causal_mask, is_sinusoidal

ADDING, MULTIPLYING, DIVIDING = {"add", "radd", "iadd"}, {"mul", "rmul", "imul"}, {"div", "truediv", "itruediv"}
# Scaling what one of these calls gives is the same as scaling what it was given.
LINEAR_CALLS = ADDING | {"getitem", "view", "reshape", "unsqueeze", "expand", "to", "float", "dropout", "matmul"}


class Trace(NamedTuple):
    tensors: dict[str, np.ndarray]  # the weights, in the order of their first use
    factors: Factors
    calls: set[str]  # the names of the torch functions that were called


def trace(live: LiveModel, text: Tensor) -> Trace:
    """Run the model on one text. A stored table of sinusoids counts as a weight."""
    parameters = list(live.module.named_parameters(remove_duplicate=False))
    tables = [(name, tensor) for name, tensor in live.constants().items() if _is_position_table(tensor)]
    names: dict[int, str] = {}
    # Of a tensor's several names, the one in a torch layer pairs it with its weight or bias.
    for name, tensor in sorted(parameters + tables, key=lambda named: not named[0].endswith((".weight", ".bias"))):
        names.setdefault(id(tensor), name)
    with _Recorder(names) as recorder:
        live.call(text)
    return Trace({name: as_array(tensor) for name, tensor in recorder.used.items()}, recorder.factors(), recorder.calls)


@dataclass
class _Use:
    """One use of a matrix, and the number by which its result was then multiplied."""

    name: str
    factor: float = 1.0


class _Recorder(TorchFunctionMode):
    """Sees every torch call, so it finds weights that hooks on modules would miss, such as MultiheadAttention's."""

    def __init__(self, names: dict[int, str]) -> None:
        super().__init__()
        self._names = names
        self.used: dict[str, Tensor] = {}
        self.calls: set[str] = set()
        self._uses: list[_Use] = []
        self._sources: dict[int, tuple[Tensor, list[_Use]]] = {}  # by id; keeping the tensor keeps its id unique

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        result = function(*arguments, **(keywords or {}))
        if results := _tensors_in([result]):  # asking for a shape or a device is no use of a tensor
            call = call_name(function)
            self.calls.add(call)
            self._record(call, [*arguments, *(keywords or {}).values()], results[0])
        return result

    def _record(self, call: str, arguments: list[Any], result: Tensor) -> None:
        inputs, number = _tensors_in(arguments), _number_in(arguments)
        weights = {self._names[id(tensor)]: tensor for tensor in inputs if id(tensor) in self._names}
        for name, weight in weights.items():
            self.used.setdefault(name, weight)
            if call in ADDING and number is not None and weight.ndim == 1:  # a norm's gain that is stored less one
                self.used[name] = result

        new_uses = [_Use(name) for name, weight in weights.items() if weight.ndim > 1]
        self._uses += new_uses
        is_scaling = bool(number) and call in MULTIPLYING | DIVIDING
        sources = list(new_uses)
        if is_scaling or call in LINEAR_CALLS:
            sources += [use for tensor in inputs if id(tensor) in self._sources for use in self._sources[id(tensor)][1]]
        if is_scaling and number:
            for use in sources:
                use.factor *= number if call in MULTIPLYING else 1 / number
        self._sources[id(result)] = result, list({id(use): use for use in sources}.values())

    def factors(self) -> Factors:
        first_uses = {use.name: use.factor for use in reversed(self._uses)}
        first, second, *_ = [first_uses.get(name, 1.0) for name in self.used] + [1.0, 1.0]
        return Factors(first, second, head=self._uses[-1].factor if self._uses else 1.0)


def _tensors_in(values: Any) -> list[Tensor]:
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += _tensors_in(value)
    return found


def _number_in(arguments: list[Any]) -> float | None:
    """The plain number that a call on two operands was given, if there is one."""
    for operand in arguments if len(arguments) == 2 else []:
        if isinstance(operand, int | float) or (isinstance(operand, Tensor) and _is_one_float(operand)):
            return float(operand)
    return None


def _is_one_float(tensor: Tensor) -> bool:
    return tensor.shape in ((), (1,)) and tensor.is_floating_point()


def _is_position_table(tensor: Tensor) -> bool:
    table = as_array(tensor).squeeze()
    return table.ndim == 2 and table.dtype.kind == "f" and is_sinusoidal(table) and not is_causal_mask(table)
