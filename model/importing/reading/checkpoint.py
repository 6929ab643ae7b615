"""The weights in a checkpoint file, and everything that was saved beside them."""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from letterpress.model.errors import LetterpressError
from letterpress.model.importing.reading.files import check_is_real
from letterpress.model.importing.reading.pickles import STORAGE_TYPES, StandIn, StoredTensor, is_pickle, load_pickle
from letterpress.model.storage.tensors import LazyTensors, SafetensorsFile

USUAL_KEYS = ("model", "model_state_dict", "state_dict", "model_state", "net")
DEEPEST = 4  # levels of wrapping
MAX_MODULES, MAX_RECORDS = 1 << 16, 1 << 21  # a pickle's objects may hold each other in a circle
SAVE_AGAIN = "where it was trained, run torch.save(model.state_dict(), 'weights.pt') and import that"

type Records = list[tuple[str, Any]]  # (lower-case key, value), outermost first


class Checkpoint(NamedTuple):
    tensors: Mapping[str, np.ndarray]
    records: Records  # all that is not a weight; each module of a pickled model is there, and its attributes too
    note: str = ""  # on which weights were taken, if there was a choice


def read_checkpoint(path: Path) -> Checkpoint:
    head = check_is_real(path)
    if head[8:9] == b"{" and not head.startswith((b"PK\3\4", b"\x80\2", b"\x80\4\x95")):
        file = SafetensorsFile(path)
        return Checkpoint(file.tensors, [(key.lower(), value) for key, value in file.metadata.items()])
    if not head.startswith((b"PK", b"\x80")) and not is_pickle(path.read_bytes()):
        raise LetterpressError(f"{path} is neither a torch.save file nor a safetensors file; {SAVE_AGAIN}")

    content = load_pickle(path)
    records = records_in(content)
    found = {key: value for key, value in [("", content), *records] if _holds_weights(value)}
    key = _key_of_weights(path, list(found))
    state = found[key]
    if isinstance(state, StandIn):
        modules = list(islice(_modules_in(state), MAX_MODULES))
        state = {prefix + name: tensor for prefix, module in modules for name, tensor in _own_tensors(module).items()}
        records += [record for _, module in modules for record in [("module", module), *records_in(module, depth=2)]]
    others = ", ".join(other for other in found if other != key)
    note = f"those under {key!r}, not {others}" if key and others else ""
    return Checkpoint(
        LazyTensors({name: partial(_read, name, state[name]) for name in _tensor_names(state)}), records, note
    )


def records_in(content: Any, depth: int = DEEPEST) -> Records:
    return list(islice(_walk(content, depth), MAX_RECORDS))


def _walk(value: Any, depth: int) -> Iterator[tuple[str, Any]]:
    if isinstance(value, StandIn):  # a module's private attributes are its tensors, children and hooks
        value = {key: item for key, item in value.attributes.items() if not (_is_module(value) and key[:1] == "_")}
    if isinstance(value, list | tuple) and len(value) < 8:
        value = {str(index): item for index, item in enumerate(value)}
    if isinstance(value, dict) and depth:
        entries = [(key.lower(), item) for key, item in value.items() if isinstance(key, str) and "optim" not in key]
        yield from entries
        for _, item in entries:
            yield from _walk(item, depth - 1)


def _key_of_weights(path: Path, keys: list[str]) -> str:
    if not keys:
        raise LetterpressError(f"{path} holds no model weights; {SAVE_AGAIN}")
    likely = [key for key in ("", *USUAL_KEYS) if key in keys][:1] or keys
    if len(likely) > 1:
        raise LetterpressError(f"{path} holds several sets of weights ({', '.join(keys)}); save the one you want alone")
    return likely[0]


def _holds_weights(value: Any) -> bool:
    """A state dict, or a pickled module with something in it."""
    if _is_module(value):
        return bool(value.attributes["_modules"])
    return (
        isinstance(value, dict)
        and all(isinstance(name, str) for name in value)
        and any(isinstance(item, StoredTensor) and len(item.shape) == 2 for item in value.values())
    )


def _is_module(value: Any) -> bool:
    return isinstance(value, StandIn) and isinstance(value.attributes.get("_modules"), dict)


def _modules_in(root: StandIn) -> Iterator[tuple[str, StandIn]]:
    """Each with the prefix that its tensors would have in a state dict."""
    waiting = [("", root)]
    while waiting:
        prefix, module = waiting.pop()
        yield prefix, module
        children = [(f"{prefix}{name}.", child) for name, child in module.attributes["_modules"].items()]
        waiting += [(path, child) for path, child in reversed(children) if _is_module(child) and len(path) < 1000]


def _own_tensors(module: StandIn) -> dict[str, Any]:
    return {**module.attributes.get("_parameters", {}), **module.attributes.get("_buffers", {})}


def _tensor_names(state: dict[str, Any]) -> list[str]:
    for name, value in state.items():
        is_odd_storage = isinstance(value, StoredTensor) and value.storage.kind not in STORAGE_TYPES
        if is_odd_storage or (isinstance(value, StandIn) and value.name.startswith("torch._utils._rebuild")):
            raise LetterpressError(f"the tensor {name} is sparse, quantised or without data; save plain float weights")
    return [name for name, value in state.items() if isinstance(value, StoredTensor)]


def _read(name: str, tensor: StoredTensor) -> np.ndarray:
    try:
        return tensor.read()
    except Exception as error:  # numpy checks the tensor against its storage, and zipfile the storage's checksum
        raise LetterpressError(f"the tensor {name} is damaged: {error}") from None
