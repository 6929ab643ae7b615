"""A CUDA device that is not there: the arithmetic is the CPU's, and the rules on where tensors may meet are CUDA's.

torch's own fake CUDA tensors cannot be indexed, fed to a layer or given a generator in a build without CUDA,
and they hold no values.
"""

import contextlib
import weakref

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

CARD, CPU = torch.device("cuda", 0), torch.device("cpu")
aten = torch.ops.aten
INDEXING = {aten.index.Tensor, aten.index_put_.default, aten.index_put.default, aten._index_put_impl_.default}
_storages = weakref.WeakSet()


def is_on_card(tensor):
    return tensor.untyped_storage() in _storages


def _tensors(*values):
    return [value for value in tree_leaves(values) if isinstance(value, torch.Tensor)]


def _put(values, on_card):
    for tensor in _tensors(values):
        (_storages.add if on_card else _storages.discard)(tensor.untyped_storage())
    return values


def _device_among(values):
    named = [value for value in values if isinstance(value, torch.device) or value in ("cpu", "cuda", "cuda:0")]
    return torch.device(named[0]).type if named else None


class _Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self.is_on_card = torch.device(device).type == "cuda"


class _Operations(TorchDispatchMode):
    """Below autograd, so the backward pass is checked too."""

    makes_on_card = False  # inside a call that makes tensors of its own, on its input's device

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        inputs = _tensors(args, kwargs)
        on_card = any(map(is_on_card, inputs)) or (self.makes_on_card and not inputs)
        if function in INDEXING and is_on_card(args[0]):  # indices may come from the CPU
            inputs = _tensors(args[0], args[2:])
        if function is aten.copy_.default:
            return function(*args, **kwargs or {})
        if on_card and any(each.ndim and not is_on_card(each) for each in inputs):  # a scalar may come from the CPU
            raise RuntimeError(f"{function} has tensors on both cuda and cpu")
        result = function(*args, **kwargs or {})
        return _put(result, True) if on_card else result


class _Calls(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        if function == torch.Tensor.device.__get__:
            return CARD if is_on_card(args[0]) else function(*args)
        if name in ("numpy", "__array__") and is_on_card(args[0]) and not kwargs.get("force"):
            raise TypeError("cannot convert a cuda tensor to NumPy")
        target = (
            "cpu" if name == "cpu" else _device_among([each for each in (*args, *kwargs.values()) if _is_name(each)])
        )
        if name not in ("device", "_parse_to"):  # these only name a device
            args, kwargs = tree_map(
                lambda each: CPU if _is_name(each) and _device_among([each]) == "cuda" else each, (args, kwargs)
            )
        _Operations.makes_on_card = name == "scaled_dot_product_attention" and is_on_card(args[0])
        try:
            result = function(*args, **kwargs)
        finally:
            _Operations.makes_on_card = False
        if name == "__deepcopy__":
            _put(result, is_on_card(args[0]))
        elif target and isinstance(result, torch.Tensor) and is_on_card(result) != (target == "cuda"):
            result = _put(result.clone(), target == "cuda")
        generator = kwargs.get("generator")
        if generator and getattr(generator, "is_on_card", False) != is_on_card(result):
            raise RuntimeError(f"{name} has a generator of another device")
        return result


def _is_name(value):
    return isinstance(value, str | torch.device)


@contextlib.contextmanager
def pretend_card():
    with pytest.MonkeyPatch.context() as patch, _Operations(), _Calls():
        patch.setattr(torch, "Generator", _Generator)
        patch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: False)
        patch.setattr(torch.cuda, "get_rng_state", lambda device: None)
        patch.setattr(torch.cuda, "set_rng_state", lambda state, device: None)
        yield CARD
