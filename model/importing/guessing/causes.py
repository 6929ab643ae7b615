"""Naming the part of a live model that the kernel lacks. This is asked only once a model has been refused."""

import re
from itertools import pairwise

from letterpress.model.errors import DoesNotFit
from letterpress.model.importing.guessing.tracing import Trace

MIN_MATRICES = 4  # in a numbered module, for it to be taken for a block
FOREIGN_CALLS = {
    **dict.fromkeys(("lstm", "lstm_cell"), "an LSTM"),
    **dict.fromkeys(("gru", "gru_cell"), "a GRU"),
    **dict.fromkeys(("rnn_tanh", "rnn_relu", "rnn_tanh_cell", "rnn_relu_cell"), "a recurrent layer"),
    "conv1d": "a convolution",
    "topk": "a top-k choice, as among experts",
    **dict.fromkeys(("relu, square", "relu, pow"), "a squared ReLU"),
    "linear, tanh": "the activation tanh",
    "div, tanh": "a cap on its logits or its attention scores",
    **{name: f"the activation {name}" for name in ("leaky_relu", "prelu", "elu", "selu", "mish", "softplus")},
    **{name: f"a {name.replace('_', ' ')}" for name in ("batch_norm", "group_norm")},
}


def foreign_part(traced: Trace) -> DoesNotFit | None:
    """A refusal that names a part, if the forward pass shows one. That says more than shapes or logits do."""
    part = next((part for call, part in FOREIGN_CALLS.items() if call in traced.calls), None)
    inputs = [traced.earlier_weights[name] for name in _gains(traced)]
    if not part and any(one and one == other for one, other in pairwise(inputs)):  # two norms read the same vectors
        part = "attention and the MLP side by side"
    return DoesNotFit(f"the model uses {part}, which the kernel does not have") if part else None


def odd_norm_count(traced: Trace) -> DoesNotFit | None:
    """A refusal of blocks with more or fewer norms than two, where the weights' names number the blocks."""
    numbers = {name: match[1] for name in traced.tensors if (match := re.search(r"\.(\d+)\.", name))}
    blocks, matrices = len(set(numbers.values())), sum(traced.tensors[name].ndim == 2 for name in numbers)
    if not blocks or matrices < MIN_MATRICES * blocks:
        return None
    count, rest = divmod(sum(name in numbers for name in _gains(traced)), blocks)
    if count == 2 or rest:
        return None
    return DoesNotFit(f"the kernel's blocks have 2 norms with weights, and the model's have {count}")


def _gains(traced: Trace) -> list[str]:
    """The name of the first tensor of each norm that is as wide as the model."""
    width = next((tensor.shape[-1:] for tensor in traced.tensors.values()), None)
    first_of_module = {name.rpartition(".")[0]: name for name in reversed(traced.tensors)}.values()
    return [name for name, tensor in traced.tensors.items() if name in first_of_module and tensor.shape == width]
