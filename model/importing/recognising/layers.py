"""Tensors as layers: each weight with its bias, apart from the constants that only tell us something."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from letterpress.model.errors import DoesNotFit, LetterpressError
from letterpress.model.storage.tensors import is_finite

WEIGHT_NAMES = {"weight", "gamma", "scale", "gain", "alpha", "g", "w", "a_2"}
BIAS_NAMES = {"bias", "beta", "shift", "b", "b_2"}
NO_WEIGHT = np.empty((0, 0), np.float32)  # of a tied head, whose bias alone was saved


class Layer(NamedTuple):
    name: str
    weight: np.ndarray
    bias: np.ndarray | None = None

    @property
    def is_norm(self) -> bool:
        return self.weight.ndim == 1

    def times(self, factor: float) -> "Layer":
        """The layer whose outputs are this one's times `factor`."""
        if factor == 1:
            return self
        scale = np.float32(factor)
        return Layer(self.name, self.weight * scale, None if self.bias is None else self.bias * scale)


class NotServed(DoesNotFit):
    """The model's layers are not those of a design that the kernel has. The cause names the first few."""

    def __init__(self, problem: str, layers: Sequence[Layer] = ()) -> None:
        names = [layer.name for layer in layers]
        listed = f" ({', '.join(names[:8])}{', ...' if len(names) > 8 else ''})" if names else ""
        super().__init__(problem + listed)


def norms_in(layers: Sequence[Layer]) -> list[Layer]:
    return [layer for layer in layers if layer.is_norm]


def matrices_in(layers: Sequence[Layer]) -> list[Layer]:
    return [layer for layer in layers if not layer.is_norm]


def words_of(name: str) -> list[str]:
    return re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower())


def layers_of(tensors: Mapping[str, np.ndarray]) -> list[Layer]:
    """In the order of each layer's first tensor."""
    found: dict[str, dict[str, np.ndarray]] = {}
    vectors_in = Counter(name.rpartition(".")[0] for name, tensor in tensors.items() if tensor.squeeze().ndim == 1)
    modules = {name.rpartition(".")[0] for name in tensors}
    for name, tensor in tensors.items():
        tensor = _checked(name, tensor)
        # in_proj_weight belongs to a layer in_proj. But head_weight, beside a module named head, is another tensor.
        joined = re.fullmatch("(.+)_(weight|bias)", name)
        if joined and joined[1] not in modules:
            module, last = joined.groups()
        else:
            module, _, last = name.rpartition(".")
        if last in WEIGHT_NAMES | BIAS_NAMES:
            layer, kind = module, "bias" if last in BIAS_NAMES else "weight"
        elif tensor.ndim == 1 and vectors_in[module] <= 2:  # a home-made norm has its gain and then its bias
            layer, kind = module, "bias" if "weight" in found.get(module, ()) else "weight"
        else:
            layer, kind = name, "weight"
        if kind in found.setdefault(layer, {}):
            raise NotServed(f"the kernel has no place for the tensor {name}")
        found[layer][kind] = tensor
    return [Layer(name, own.get("weight", NO_WEIGHT), own.get("bias")) for name, own in found.items()]


def _checked(name: str, tensor: np.ndarray) -> np.ndarray:
    if tensor.dtype.kind != "f" or not tensor.size or not 1 <= tensor.squeeze().ndim <= 2:
        raise NotServed(f"the kernel has no place for the tensor {name}, {tensor.shape} of {tensor.dtype}")
    if not is_finite(tensor):
        raise LetterpressError(f"the tensor {name} holds NaN or infinity: training diverged; use an earlier checkpoint")
    return tensor.squeeze().astype(np.float32, copy=False)


def is_causal_mask(tensor: np.ndarray) -> bool:
    size = tensor.shape[-1] if tensor.ndim >= 2 else 0
    if size < 2 or tensor.size != size * size or tensor.shape[-2] != size:
        return False
    square = tensor.reshape(size, size)
    past, future = square[0, 0], square[0, 1]
    rows_fit = ((row[:seen] == past).all() and (row[seen:] == future).all() for seen, row in enumerate(square, 1))
    return bool(past != future) and all(rows_fit)


def causal_mask_size(tensors: Iterable[np.ndarray]) -> int | None:
    return min((tensor.shape[-1] for tensor in tensors if is_causal_mask(tensor)), default=None)


def is_rotary_constant(name: str, tensor: np.ndarray) -> bool:
    """Cosines come with sines, which are what tell the base."""
    is_cosines = "cos" in words_of(name) and tensor.squeeze().ndim == 2 and bool((tensor.squeeze()[0] == 1).all())
    return is_cosines or rotary_base_of(name, tensor) is not None


def rotary_base_of(name: str, tensor: np.ndarray) -> float | None:
    """If this is a list of rotary frequencies, or a table of their sines or turns by position."""
    tensor = tensor.squeeze()
    if not re.search("freq|sin|rope|rotary|theta", name.lower()) or tensor.ndim not in (1, 2) or not tensor.size:
        return None
    if tensor.ndim == 2:
        tensor = np.angle(tensor[1]) if tensor.dtype.kind == "c" else np.arcsin(tensor[1].clip(-1, 1))
    frequencies = np.unique(np.abs(tensor))[::-1].astype(np.float64)
    if len(frequencies) < 2 or not frequencies[-1] > 0:
        return None
    exponents = -np.arange(len(frequencies)) / len(frequencies)
    base = float(f"{frequencies[-1] ** (1 / exponents[-1]):.4g}")
    return base if np.allclose(frequencies, base**exponents, rtol=1e-2, atol=0) else None


def is_sinusoidal(table: np.ndarray) -> bool:
    """Its first row is all sines and cosines of 0."""
    return set(table[0].tolist()) == {0, 1}
