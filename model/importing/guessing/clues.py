"""What is known about each setting before any text is read: from the layout, the file and the flags."""

import contextlib
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from letterpress.model.errors import LetterpressError
from letterpress.model.importing.guessing.layouts import Layout
from letterpress.model.importing.hugging_face.architectures import activation_named
from letterpress.model.importing.reading.checkpoint import Records
from letterpress.model.importing.reading.pickles import StandIn
from letterpress.model.importing.recognising.layers import Layer, NotServed
from letterpress.model.importing.recognising.parts import Parts

HEAD_KEYS = ("n_head", "n_heads", "num_heads", "num_head", "nhead", "nheads", "heads", "num_attention_heads")
WINDOW_KEYS = (
    *("block_size", "context_length", "context_size", "context_len", "context_window", "window"),
    *("max_seq_len", "max_seq_length", "n_positions", "n_ctx", "max_position_embeddings"),
)
EPSILON_KEYS = ("norm_eps", "norm_epsilon", "rms_norm_eps", "layer_norm_eps", "layer_norm_epsilon")
BASE_KEYS = ("rope_theta", "rope_base", "rotary_base")
ACTIVATION_KEYS = ("activation", "activation_function", "hidden_act", "act", "act_fn")
TORCH_ACTIVATIONS, TORCH_NORMS = "torch.nn.modules.activation.", "torch.nn.modules.normalization."
NOT_ACTIVATIONS = ("MultiheadAttention", "Softmax", "LogSoftmax")  # torch keeps them in that module too
ROW_ORDERS = ("qkv_order", "qkv_grouping", "attention_norm", "gate")  # what names fix beyond doubt


class Clue(NamedTuple):
    value: Any
    reason: str
    is_certain: bool  # if not, a clear lead in the loss overrules it


def gather_clues(parts: Parts, layout: Layout, records: Records, flags: Mapping[str, Any]) -> dict[str, Clue]:
    """By setting. Each source overrules those before it."""
    if (heads := parts.shown.get("heads")) and flags.get("heads", heads) != heads:
        raise LetterpressError(f"--heads is {flags['heads']}, but the file has a module for each of {heads} heads")
    clues = {
        field: Clue(value, f"as in {layout.name}", field in ROW_ORDERS) for field, value in layout.settings.items()
    }
    for source, reason, is_certain in (
        (_suggested_by_tensors(parts), "suggested by the tensors", False),
        (_from_classes(records, flags), "from the classes that the file names", False),
        (_recorded(records, flags), "recorded in the file", True),
        (parts.shown, "shown by the tensors", True),
        (flags, "by flag", True),
    ):
        clues |= {field: Clue(value, reason, is_certain) for field, value in source.items()}
    return clues


def recorded_number(records: Records, keys: tuple[str, ...]) -> float | None:
    """The outermost positive one. A safetensors file keeps its numbers as text."""
    for key, value in records:
        if key in keys and type(value) in (int, float, str):
            with contextlib.suppress(ValueError, OverflowError):
                if 0 < float(value) < math.inf:
                    return float(value)
    return None


def _suggested_by_tensors(parts: Parts) -> dict[str, Any]:
    suggested = {}
    if parts.position_table is not None:
        suggested["positions"] = "table"
    if parts.block_norms[0].bias is not None:
        suggested["norm"] = "layer"
    if any(norm.bias is not None for norm in parts.blocks[0].qk_norms):
        suggested["qk_norm"] = "layer"
    if not all(map(_is_untrained, parts.block_norms)):  # then a norm that never moved was never called
        if idle := list(filter(_is_untrained, parts.block_norms)):
            raise NotServed("a norm in a block was never trained, so the model's code does not call it", idle)
        if parts.final_norm is not None:
            suggested["final_norm"] = "unused" if _is_untrained(parts.final_norm) else "used"
    return suggested


def _is_untrained(norm: Layer) -> bool:
    return bool((norm.weight == 1).all()) and (norm.bias is None or not norm.bias.any())


def _recorded(records: Records, flags: Mapping[str, Any]) -> dict[str, Any]:
    heads = recorded_number(records, HEAD_KEYS)
    norm_first = next((value for key, value in records if key == "norm_first" and isinstance(value, bool)), None)
    activation = next((value for key, value in records if key in ACTIVATION_KEYS and isinstance(value, str)), None)
    recorded = {
        "heads": heads and int(heads),
        "activation": activation_named(activation) if activation and "activation" not in flags else None,
        "norm_epsilon": recorded_number(records, EPSILON_KEYS),
        "norm_place": {True: "before", False: "after", None: None}[norm_first],
        "position_base": recorded_number(records, BASE_KEYS),
    }
    return {field: value for field, value in recorded.items() if value}


def _from_classes(records: Records, flags: Mapping[str, Any]) -> dict[str, Any]:
    """A pickled module names the class of each of its parts, and a config may hold an activation's."""
    named = [(key, value) for key, value in records if _is_named_object(value)]
    activations = {_activation_of(value) for key, value in named if _is_activation(key, value.name)}
    norms = [value for key, value in named if key == "module" and "Norm" in value.name.rpartition(".")[2]]
    kinds = {norm.name.removeprefix(TORCH_NORMS) for norm in norms}
    epsilons = {_epsilon_of(norm) for norm in norms}
    found: dict[str, Any] = {}
    if len(activations) == 1 and "activation" not in flags:
        found["activation"] = activation_named(activations.pop())
    if kinds == {"LayerNorm"} or (kinds and all("RMS" in kind for kind in kinds)):
        found["norm"] = "layer" if kinds == {"LayerNorm"} else "rms"
    if len(epsilons) == 1 and None not in epsilons:
        found["norm_epsilon"] = epsilons.pop()
    return found


def _is_named_object(value: Any) -> bool:
    return isinstance(value, StandIn) or (isinstance(value, type) and issubclass(value, StandIn))


def _is_activation(key: str, name: str) -> bool:
    is_class = name.startswith(TORCH_ACTIVATIONS) and not name.endswith(NOT_ACTIVATIONS)
    return is_class or (key in ACTIVATION_KEYS and name.startswith(("torch.nn.functional.", "torch._C._nn.")))


def _activation_of(named: Any) -> str:
    is_approximate = getattr(named, "attributes", {}).get("approximate") == "tanh"
    return "gelu_tanh" if is_approximate else named.name.rpartition(".")[2]


def _epsilon_of(norm: StandIn) -> float | None:
    epsilon = norm.attributes.get("eps")
    if epsilon is None and norm.name == f"{TORCH_NORMS}RMSNorm":
        return float(np.finfo(np.float32).eps)
    return epsilon if isinstance(epsilon, float) else None
