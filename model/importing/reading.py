"""Reading a checkpoint without running anything in it."""

import pickle
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
import torch
from torch import Tensor

from letterpress.model.errors import LetterpressError

USUAL_KEYS = ("model", "model_state_dict", "state_dict", "model_state", "net")
DEEPEST = 4  # levels of wrapping
SAVE_AGAIN = "where it was trained, run torch.save(model.state_dict(), 'weights.pt') and import that"


class Checkpoint(NamedTuple):
    tensors: dict[str, Tensor]
    records: list[tuple[str, Any]]  # everything saved beside them, as (lower-case key, value), outermost first
    note: str  # on which weights were taken, if there was a choice


class Inert:
    """Stands in for every class and function that a pickle names, so that a saved config can still be read."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state


def read_checkpoint(path: Path) -> Checkpoint:
    content = _load(path)
    entries = [("", content), *_walk(content, DEEPEST)]
    found = {key: value for key, value in entries if _is_state_dict(value)}
    if not found:
        raise LetterpressError(f"{path} holds no model weights; {SAVE_AGAIN}")
    key = next((key for key in ("", *USUAL_KEYS) if key in found), None if len(found) > 1 else next(iter(found)))
    if key is None:
        raise LetterpressError(
            f"{path} holds several sets of weights ({', '.join(found)}); save the one you want alone"
        )
    tensors = {name: _checked(name, value) for name, value in found[key].items() if isinstance(value, Tensor)}
    others = ", ".join(other for other in found if other != key)
    return Checkpoint(tensors, entries[1:], f"those under {key!r}, not {others}" if others else "")


def check_is_real(path: Path) -> bytes:
    """Refuse the things that failed downloads leave behind. Returns the file's first bytes."""
    with path.open("rb") as file:
        head = file.read(64)
    if head.startswith(b"version https://git-lfs"):
        raise LetterpressError(
            f"{path} is a Git LFS pointer, not the file itself; run `git lfs pull` in its repository"
        )
    if head.lstrip().lower().startswith((b"<!doctype", b"<html")):
        raise LetterpressError(f"{path} is a web page; download the raw file")
    if not head:
        raise LetterpressError(f"{path} is empty; copy or download it again")
    return head


def _load(path: Path) -> Any:
    head = check_is_real(path)
    truncated = LetterpressError(f"{path} is truncated or damaged; copy or download it again")
    if head[8:9] == b"{":
        try:
            with safetensors.safe_open(path, "pt", backend="pread") as file:
                return (file.metadata() or {}) | {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except safetensors.SafetensorError:
            raise truncated from None
    if not head.startswith((b"PK", b"\x80")):
        raise LetterpressError(f"{path} is neither a torch.save file nor a safetensors file; {SAVE_AGAIN}")
    try:
        foreign = _foreign_names(path) if head.startswith(b"PK") else []
        stand_ins: list[Any] = [(type("Inert", (Inert,), {}), name) for name in foreign]
        with torch.serialization.safe_globals(stand_ins), warnings.catch_warnings(action="ignore"):
            return torch.load(path, map_location="cpu", weights_only=True)
    except LetterpressError:
        raise
    except pickle.UnpicklingError:
        raise LetterpressError(f"{path} holds Python objects that cannot be read safely; {SAVE_AGAIN}") from None
    except Exception:  # torch reports damage in a dozen ways
        raise truncated from None


def _foreign_names(path: Path) -> list[str]:
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
    if not any(member.filename.endswith("/data.pkl") for member in members):
        raise LetterpressError(f"{path} is a zip archive, not a checkpoint; unpack it and import the file inside")
    if sum(member.file_size for member in members) > 100 * path.stat().st_size:
        raise LetterpressError(f"{path} unpacks to an absurd size; {SAVE_AGAIN}")
    names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    if any(name.startswith(("torch.nn.modules.", "__torch__")) for name in names):
        raise LetterpressError(f"{path} is a whole pickled module, and loading one runs its code; {SAVE_AGAIN}")
    return names


def _walk(value: Any, depth: int) -> Iterator[tuple[str, Any]]:
    value = getattr(value, "state", None) if isinstance(value, Inert) else value
    if isinstance(value, list | tuple) and len(value) < 8:
        value = {str(index): item for index, item in enumerate(value)}
    if isinstance(value, dict) and depth:
        entries = [(key.lower(), item) for key, item in value.items() if isinstance(key, str) and "optim" not in key]
        yield from entries
        for _, item in entries:
            yield from _walk(item, depth - 1)


def _is_state_dict(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and all(isinstance(name, str) for name in value)
        and any(isinstance(item, Tensor) and item.ndim == 2 and item.is_floating_point() for item in value.values())
    )


def _checked(name: str, tensor: Tensor) -> Tensor:
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_complex() or tensor.is_meta:
        raise LetterpressError(
            f"the tensor {name} is sparse, quantised, complex or without data; save plain float weights"
        )
    if tensor.numel() * tensor.element_size() > tensor.untyped_storage().nbytes() or not tensor.numel():
        raise LetterpressError(f"the tensor {name} claims the absurd shape {tuple(tensor.shape)}; {SAVE_AGAIN}")
    return tensor.detach()
