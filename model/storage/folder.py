"""Read and write a model folder: config.json beside model.safetensors."""

import contextlib
import dataclasses
import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, ConfigDict, ValidationError

from letterpress.model.config import Architecture
from letterpress.model.errors import LetterpressError
from letterpress.model.storage.files import exists, make_folder
from letterpress.model.storage.known_lines import KnownLines
from letterpress.model.storage.model import Defaults, Model, Verification
from letterpress.model.storage.pair import CONFIG, WEIGHTS, read_pair, write_pair
from letterpress.model.storage.tensors import LazyTensors, SafetensorsFile
from letterpress.model.tokenizers.base import Tokenizer
from letterpress.model.tokenizers.chat import ChatTemplate
from letterpress.model.tokenizers.letters import LetterTokenizer
from letterpress.model.tokenizers.words import from_definition

FORMAT_VERSION = 3  # the newest that is read
KNOWN_LINES = "known_lines"  # the one tensor that is not a weight
EDITABLE = ("defaults", "origin")  # what the checksum leaves out
SHIPPED = Path(__file__).parents[2] / "weights"


class Config(BaseModel):
    """config.json. Format 1 has some of these keys, with the same meanings."""

    model_config = ConfigDict(extra="forbid")

    format_version: int
    architecture: Architecture
    defaults: Defaults = Defaults()
    verification: Verification | None = None
    origin: dict[str, Any] = {}
    padding_ids: int = 0
    start_token: int | None = None
    end_token: int | None = None
    other_end_tokens: list[int] = []
    chat_template: ChatTemplate | None = None
    vocabulary: list[str] = []
    subwords: dict[str, Any] | None = None  # a tokenizer.json, even one of whole words

    def tokenizer(self) -> Tokenizer:
        if not self.subwords:
            return LetterTokenizer(self.vocabulary, self.start_token, self.end_token)
        ends = [] if self.end_token is None else [self.end_token, *self.other_end_tokens]
        return from_definition(self.subwords, self.start_token, ends, self.chat_template)


def shipped_names() -> list[str]:
    return sorted(path.parent.name for path in SHIPPED.glob(f"*/{CONFIG}"))


def name_of(folder: Path) -> str:
    """A model is named after its folder as the user wrote it, so a link keeps its name wherever it points."""
    return folder.resolve().name if folder.name in ("", "..") else folder.name


def is_hugging_faces(folder: Path) -> bool:
    """That format has files of the same names."""
    return "model_type" in _config_keys(folder)


def _config_keys(folder: Path) -> set[str]:
    with contextlib.suppress(OSError, ValueError, AttributeError, RecursionError):
        return set(json.loads((folder / CONFIG).read_bytes()).keys())
    return set()


def cause_of(error: Exception) -> str:
    """Why a model's files could not be read, in one line."""
    if isinstance(error, PermissionError):
        return f"this user may not read {error.filename}; as its owner, run chmod -R a+rX on the model's folder"
    if isinstance(error, FileNotFoundError):
        return f"there is no {error.filename}"
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{CONFIG}: {'.'.join(map(str, first['loc']))}: {first['msg']}"
    return str(error).partition("\n")[0]


def read_model(folder: Path) -> Model:
    """The weights are checked here one at a time, and stay on the disk until a backend asks for them."""
    try:
        if not (exists(folder) and folder.is_dir()):
            raise LetterpressError("there is no model folder of that name")
        return _read_model(folder)
    except Exception as error:  # a folder that is damaged, or half copied, can fail in any way
        raise LetterpressError(f"cannot read the model in {folder}: {cause_of(error)}") from error


def _read_model(folder: Path) -> Model:
    content, file = read_pair(folder)
    config = _parse_config(content)
    readers = dict(file.tensors.readers)
    known_lines = KnownLines(readers.pop(KNOWN_LINES)()) if KNOWN_LINES in readers else None
    model = Model(
        config.architecture,
        config.tokenizer(),
        LazyTensors(readers),
        config.origin,
        name=name_of(folder),
        defaults=config.defaults,
        verification=config.verification,
        known_lines=known_lines,
        padding_ids=config.padding_ids,
    )
    if model.checksum != file.metadata.get("sha256"):
        raise LetterpressError(f"{WEIGHTS} does not match its checksum")
    expected = _config_checksum(content, known_lines) if config.format_version > 1 else None
    if file.metadata.get("config_sha256") != expected:
        raise LetterpressError(
            f"{CONFIG} does not match the checksum in {WEIGHTS}: it belongs to another model, "
            f"or more than its {' and '.join(EDITABLE)} were edited"
        )
    return model


def _parse_config(content: bytes) -> Config:
    try:
        keys = json.loads(content)
    except ValueError as error:
        raise LetterpressError(f"{CONFIG} is not JSON ({error})") from error
    if not isinstance(keys, dict) or "format_version" not in keys:
        raise LetterpressError(f"{CONFIG} is not Letterpress's; `letterpress import` converts checkpoints")
    if keys["format_version"] not in range(1, FORMAT_VERSION + 1):
        raise LetterpressError(f"its format version is {keys['format_version']!r}, which needs a newer Letterpress")
    return Config.model_validate(keys)


def _config_checksum(content: bytes, known_lines: KnownLines | None) -> str:
    """Of the values and not their spelling, since an editor may indent them anew or write 10000.0 as 10000."""
    fixed = {key: value for key, value in json.loads(content, parse_int=float).items() if key not in EDITABLE}
    lines = b"" if known_lines is None else known_lines.digests.tobytes()
    return hashlib.sha256(json.dumps(fixed, sort_keys=True).encode() + lines).hexdigest()


def check_vacant(folder: Path, replace: bool = False, how_to_replace: str = "--force") -> None:
    """Refuse to write over a model unasked, and ever to write over another program's files of the same names."""
    if folder.exists() and not folder.is_dir():
        raise LetterpressError(f"{folder} is a file; name a folder to write the model to")
    present = [name for name in (CONFIG, WEIGHTS) if exists(folder / name)]
    for name in present:
        if not _is_ours(folder, name):
            raise LetterpressError(
                f"{folder / name} is not part of a Letterpress model, so it will not be replaced; "
                "move it, or choose another folder"
            )
    if present and not replace:
        raise LetterpressError(f"{folder} already holds a model; choose another, or replace it with {how_to_replace}")


def _is_ours(folder: Path, name: str) -> bool:
    if name == WEIGHTS:
        with contextlib.suppress(LetterpressError):  # damaged weights are ours if the config is
            return "sha256" in SafetensorsFile(folder / WEIGHTS).metadata
    return {"format_version", "architecture"} <= _config_keys(folder)


def write_model(model: Model, folder: Path, replace: bool = False) -> None:
    """At whatever moment the process dies, the folder holds the model that it had or this one."""
    if not model.tokenizer.can_be_stored:
        raise LetterpressError("the model's vocabulary is code, and a folder holds no code")
    config = {
        # The oldest format that holds the model, so that earlier releases read all that they can run.
        "format_version": 2 if model.architecture.qk_norm == "none" else 3,
        "architecture": model.architecture.to_json(),
        "defaults": dataclasses.asdict(model.defaults),
        "verification": model.verification,
        "origin": model.origin,
        "padding_ids": model.padding_ids,
        **model.tokenizer.to_json(),
    }
    content = json.dumps(config, indent=1).encode() + b"\n"
    tensors = {name: np.ascontiguousarray(tensor) for name, tensor in model.tensors.items()}
    if model.known_lines is not None:
        tensors[KNOWN_LINES] = model.known_lines.digests
    checksums = {"sha256": model.checksum, "config_sha256": _config_checksum(content, model.known_lines)}
    try:
        check_vacant(folder, replace)
        make_folder(folder)
        write_pair(folder, content, safetensors.numpy.save(tensors, checksums), checksums)
    except OSError as error:
        raise LetterpressError(f"cannot write the model to {folder}: {error.strerror}") from error
