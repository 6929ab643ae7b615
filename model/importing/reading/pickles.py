"""Reading pickles, torch.save's among them, without running their code.

No class or function that a file names is imported. Dictionaries and tensors are rebuilt here, and all else
becomes a `StandIn`, which only keeps the name and the attributes.
"""

import io
import math
import pickle
import pickletools
import zipfile
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from letterpress.model.errors import LetterpressError
from letterpress.model.storage.tensors import load_bfloat16

OLD_TORCH_MAGIC = 0x1950A86A20F9469CFC6C
STORAGE_TYPES = {
    "torch.DoubleStorage": "<f8",
    "torch.FloatStorage": "<f4",
    "torch.HalfStorage": "<f2",
    "torch.BFloat16Storage": "<u2",
    "torch.ComplexFloatStorage": "<c8",
    "torch.LongStorage": "<i8",
    "torch.IntStorage": "<i4",
    "torch.ShortStorage": "<i2",
    "torch.CharStorage": "i1",
    "torch.ByteStorage": "u1",
    "torch.BoolStorage": "?",
}


class StandIn:
    """Each name in a pickle gets a subclass. It takes whatever the pickle does to the real thing."""

    name = ""  # such as torch.nn.modules.activation.GELU

    def __new__(cls, *arguments: Any, **keywords: Any) -> "StandIn":
        self = super().__new__(cls)
        self.attributes = {}
        return self

    attributes: dict[Any, Any]

    def __setstate__(self, state: Any) -> None:
        for part in state if isinstance(state, tuple) else [state]:  # a class with slots has two
            self.attributes |= part if isinstance(part, dict) else {}

    def __setitem__(self, key: Any, value: Any) -> None:
        self.attributes[key] = value

    def __call__(self, *arguments: Any) -> "StandIn":
        return StandIn()

    def append(self, item: Any) -> None:
        self.attributes[len(self.attributes)] = item


@dataclass
class Storage:
    kind: str
    read: Callable[[], bytes] = bytes


@dataclass
class StoredTensor:
    storage: Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements, like the offset

    def read(self) -> np.ndarray:
        """Raises ValueError if the storage does not hold what the tensor claims."""
        content, dtype = self.storage.read(), np.dtype(STORAGE_TYPES[self.storage.kind])
        if math.prod(self.shape) * dtype.itemsize > len(content):
            raise ValueError(f"it claims the absurd shape {self.shape}")
        strides = [stride * dtype.itemsize for stride in self.strides]
        tensor = np.ndarray(self.shape, dtype, content, self.offset * dtype.itemsize, strides).copy()
        if self.storage.kind == "torch.BFloat16Storage":
            return tensor.view(load_bfloat16()).astype(np.float32)
        return tensor


def is_pickle(content: bytes) -> bool:
    """The oldest protocols have no mark at their start, so this goes by whether the whole is well formed."""
    if content.startswith(b"\x80"):
        return True
    try:
        *_, (_, _, last_place) = pickletools.genops(content)
    except ValueError:
        return False
    return last_place == len(content) - 1 and content.startswith((b"(", b"}", b"]", b"c"))


def load_pickle(path: Path) -> Any:
    """The content of a torch.save file of either format, or of a plain pickle."""
    try:
        with path.open("rb") as file:
            if file.read(2) == b"PK":
                return _load_archive(path)
            file.seek(0)
            return _load_stream(file)
    except (LetterpressError, PermissionError):
        raise
    except Exception:  # damage shows in a dozen ways
        raise LetterpressError(f"{path} is truncated or damaged; copy or download it again") from None


def _load_archive(path: Path) -> Any:
    archive = zipfile.ZipFile(path)  # it stays open while any of its tensors may be read
    names = archive.namelist()
    root = next((name.removesuffix("data.pkl") for name in names if name.endswith("/data.pkl")), None)
    if root is None:
        raise LetterpressError(f"{path} is a zip archive, not a checkpoint; unpack it and import the file inside")
    if f"{root}constants.pkl" in names:
        raise LetterpressError(f"{path} is TorchScript; save model.state_dict() and import that")
    if sum(member.file_size for member in archive.infolist()) > 100 * path.stat().st_size:
        raise LetterpressError(f"{path} unpacks to an absurd size")
    reader = _Unpickler(io.BytesIO(archive.read(f"{root}data.pkl")))
    content = reader.load()
    for key, storage in reader.storages.items():
        storage.read = partial(archive.read, f"{root}data/{key}")
    return content


def _load_stream(file: IO[bytes]) -> Any:
    """torch's old format is five pickles and then each storage's length and bytes."""
    first = _Unpickler(file).load()
    if not isinstance(first, int) or first != OLD_TORCH_MAGIC:
        return first
    _protocol, _machine = _Unpickler(file).load(), _Unpickler(file).load()
    reader = _Unpickler(file)
    content = reader.load()
    for key in _Unpickler(file).load():
        storage = reader.storages[key]
        size = int.from_bytes(file.read(8), "little") * np.dtype(STORAGE_TYPES[storage.kind]).itemsize
        stored = file.read(size)
        if len(stored) < size:
            raise EOFError
        storage.read = partial(bytes, stored)
    return content


def _tensor(storage: Storage, offset: int, shape: Any, strides: Any, *flags: Any) -> StoredTensor:
    return StoredTensor(storage, offset, tuple(shape), tuple(strides))


def _first(wrapped: Any, *others: Any) -> Any:
    return wrapped


REBUILDERS: dict[str, Callable[..., Any]] = {
    "collections.OrderedDict": OrderedDict,
    "collections.defaultdict": lambda *factory: OrderedDict(),
    "copyreg._reconstructor": lambda kind, *base_and_state: kind(),
    "copy_reg._reconstructor": lambda kind, *base_and_state: kind(),
    "_codecs.encode": lambda text, encoding: text.encode("latin-1"),  # how old protocols write bytes
    "torch.storage._load_from_bytes": lambda content: _load_stream(io.BytesIO(content)),
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_parameter": _first,
    "torch._utils._rebuild_parameter_with_state": _first,
    "torch._utils._rebuild_device_tensor_from_cpu_tensor": _first,
    "torch._tensor._rebuild_from_type_v2": lambda rebuild, kind, arguments, state: rebuild(*arguments),
}


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.storages: dict[str, Storage] = {}

    def find_class(self, module: str, name: str) -> Any:
        """Always a new object, since a pickle can set attributes on what it gets."""
        whole_name = f"{module}.{name}"
        if whole_name in REBUILDERS:
            return partial(REBUILDERS[whole_name])
        return type("StandIn", (StandIn,), {"name": whole_name})

    def persistent_load(self, identity: Any) -> Any:
        what, kind, key, *_ = identity
        if what == "module":  # the old format keeps a class's source beside it
            return kind
        return self.storages.setdefault(key, Storage(kind.name))
