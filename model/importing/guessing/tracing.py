"""Watching a live model's forward pass, to learn which weights it uses, in what order, and with what constants."""

from collections.abc import Callable
from dataclasses import dataclass, field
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


@dataclass
class Trace:
    """What one forward pass did."""

    tensors: dict[str, np.ndarray] = field(default_factory=dict)  # the weights, in the order of their first use
    earlier_weights: dict[str, frozenset[str]] = field(default_factory=dict)  # those that each weight's input came from
    factors: Factors = field(default_factory=Factors)
    calls: set[str] = field(default_factory=set)  # torch functions' names, and "a, b" where b was given a's result
    sizes: set[int] = field(default_factory=set)  # of the results' axes
    floats: set[float] = field(default_factory=set)  # the plain ones among the arguments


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
    recorder.trace.factors = recorder.factors()
    return recorder.trace


@dataclass(eq=False)
class _Use:
    """One use of a matrix, and the number by which its result was then multiplied."""

    name: str
    factor: float = 1.0


class _Origin(NamedTuple):
    """Where a tensor came from."""

    tensor: Tensor  # keeping it keeps its id unique
    call: str
    weights: frozenset[str]  # all that it depends on
    linear_in: set[_Use]  # the uses whose results have reached it through linear calls alone


class _Recorder(TorchFunctionMode):
    """Sees every torch call, so it finds weights that hooks on modules would miss, such as MultiheadAttention's."""

    def __init__(self, names: dict[int, str]) -> None:
        super().__init__()
        self.trace = Trace()
        self._names = names
        self._uses: list[_Use] = []
        self._origins: dict[int, _Origin] = {}  # by id

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        result = function(*arguments, **(keywords or {}))
        if results := _tensors_in([result]):  # asking for a shape or a device is no use of a tensor
            self._record(call_name(function), [*arguments, *(keywords or {}).values()], results)
        return result

    def _record(self, call: str, arguments: list[Any], results: list[Tensor]) -> None:
        trace, inputs, number = self.trace, _tensors_in(arguments), _number_in(arguments)
        origins = [self._origins[id(tensor)] for tensor in inputs if id(tensor) in self._origins]
        weights = {self._names[id(tensor)]: tensor for tensor in inputs if id(tensor) in self._names}
        earlier = frozenset(name for origin in origins for name in origin.weights)
        trace.calls |= {call, *(f"{origin.call}, {call}" for origin in origins)}
        trace.sizes |= {size for result in results for size in result.shape}
        trace.floats |= {argument for argument in arguments if isinstance(argument, float)}
        for name, weight in weights.items():
            if name not in trace.tensors:
                trace.tensors[name], trace.earlier_weights[name] = as_array(weight), earlier
            if call in ADDING and number is not None and weight.ndim == 1:  # a norm's gain that is stored less one
                trace.tensors[name] = as_array(results[0])

        new_uses = [_Use(name) for name, weight in weights.items() if weight.ndim > 1]
        self._uses += new_uses
        factor = number and (number if call in MULTIPLYING else 1 / number if call in DIVIDING else None)
        linear_in = set(new_uses)
        if factor or call in LINEAR_CALLS:
            linear_in = linear_in.union(*(origin.linear_in for origin in origins))
        for use in linear_in:
            use.factor *= factor or 1
        for result in results:
            self._origins[id(result)] = _Origin(result, call, earlier.union(weights), linear_in)

    def factors(self) -> Factors:
        first_uses = {use.name: use.factor for use in reversed(self._uses)}
        first, second, *_ = [first_uses.get(name, 1.0) for name in self.trace.tensors] + [1.0, 1.0]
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
