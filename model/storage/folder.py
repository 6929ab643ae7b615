"""Read and write a model folder: config.json beside model.safetensors."""

import contextlib
import dataclasses
import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from pydantic import BaseModel, ConfigDict, ValidationError

from letterpress.model.config import Architecture, SamplerName
from letterpress.model.errors import LetterpressError
from letterpress.model.storage.files import make_folder, write_draft
from letterpress.model.storage.fingerprint import fingerprint
from letterpress.model.tokenizers.base import Tokenizer
from letterpress.model.tokenizers.letters import LetterTokenizer
from letterpress.model.tokenizers.subwords import SubwordTokenizer

FORMAT_VERSION = 1
CONFIG, WEIGHTS = "config.json", "model.safetensors"
SHIPPED = Path(__file__).parents[2] / "weights"


@dataclass(frozen=True)
class Defaults:
    """Request fields whose default belongs to the model."""

    stride: int = 1
    sampler: SamplerName = "cumulative"


@dataclass
class Model:
    """Everything that a model folder holds."""

    architecture: Architecture
    tokenizer: Tokenizer
    tensors: dict[str, np.ndarray]  # float32, named as in `Architecture.tensor_shapes`
    origin: dict[str, Any] = field(default_factory=dict)
    name: str = ""
    defaults: Defaults = Defaults()
    checksum: str = field(init=False)  # SHA-256 of the tensors' bytes, in name order

    def __post_init__(self) -> None:
        if len(self.tokenizer.pieces) != self.architecture.vocabulary_size:
            raise LetterpressError(
                f"the vocabulary has {len(self.tokenizer.pieces):,} tokens "
                f"and the weights have {self.architecture.vocabulary_size:,}"
            )
        shapes, digest = self.architecture.tensor_shapes(), hashlib.sha256()
        for name in sorted(shapes.keys() | self.tensors.keys()):
            tensor = self.tensors.get(name)
            if tensor is None or tensor.shape != shapes.get(name) or tensor.dtype != np.float32:
                raise LetterpressError(f"the tensor {name} does not fit the architecture")
            if not np.isfinite(tensor).all():
                raise LetterpressError(f"the tensor {name} holds NaN or infinity")
            self.tensors[name] = np.ascontiguousarray(tensor)
            digest.update(self.tensors[name].data)
        self.checksum = digest.hexdigest()

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two models that give the same text."""
        return fingerprint(self.checksum, self.architecture, self.tokenizer)


class Config(BaseModel):
    """config.json."""

    model_config = ConfigDict(extra="forbid")

    format_version: int
    architecture: Architecture
    origin: dict[str, Any] = {}
    start_token: int | None = None
    end_token: int | None = None
    vocabulary: list[str] = []
    subwords: dict[str, Any] | None = None


def shipped_names() -> list[str]:
    return sorted(path.parent.name for path in SHIPPED.glob(f"*/{CONFIG}"))


def is_hugging_faces(folder: Path) -> bool:
    """That format has files of the same names."""
    with contextlib.suppress(OSError, ValueError, TypeError):
        return "model_type" in json.loads((folder / CONFIG).read_bytes())
    return False


def read_model(folder: Path) -> Model:
    if not folder.is_dir():
        raise LetterpressError(f"there is no model folder at {folder}")
    try:
        config = _read_config(folder)
        tokenizer = (
            SubwordTokenizer.from_definition(config.subwords, config.end_token)
            if config.subwords
            else LetterTokenizer(config.vocabulary, config.start_token, config.end_token)
        )
        # pread, since a memory map would change under us if the file were overwritten.
        with safetensors.safe_open(folder / WEIGHTS, "np", backend="pread") as file:
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            checksum = (file.metadata() or {}).get("sha256")
        model = Model(config.architecture, tokenizer, tensors, config.origin, folder.resolve().name)
        if model.checksum != checksum:
            raise LetterpressError(f"{WEIGHTS} does not match its checksum")
    except Exception as error:  # safetensors and tokenizers raise plain Exceptions
        raise LetterpressError(f"cannot read the model in {folder}: {_first_line(error)}") from error
    return model


def _read_config(folder: Path) -> Config:
    try:
        content = json.loads((folder / CONFIG).read_bytes())
    except ValueError as error:
        raise LetterpressError(f"{CONFIG} is not JSON ({error})") from error
    if not isinstance(content, dict) or "format_version" not in content:
        raise LetterpressError(f"{CONFIG} is not Letterpress's; `letterpress import` converts checkpoints")
    if content["format_version"] != FORMAT_VERSION:
        raise LetterpressError(f"its format version is {content['format_version']!r}, which needs a newer Letterpress")
    return Config.model_validate(content)


def _first_line(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{CONFIG}: {'.'.join(map(str, first['loc']))}: {first['msg']}"
    if isinstance(error, safetensors.SafetensorError):
        return f"{WEIGHTS} is damaged ({error})"
    return str(error).partition("\n")[0]


def check_vacant(folder: Path) -> None:
    """Refuse to write over a model, or over another program's files of the same names."""
    if folder.exists() and not folder.is_dir():
        raise LetterpressError(f"{folder} is a file; --out names a folder")
    if (folder / CONFIG).exists() or (folder / WEIGHTS).exists():
        raise LetterpressError(f"{folder} already holds a model; choose another --out, or replace it with --force")


def write_model(model: Model, folder: Path, replace: bool = False) -> None:
    """Write so that a crash at any point leaves no half-written file, and no config beside another model's weights."""
    if not replace:
        check_vacant(folder)
    config = {
        "format_version": FORMAT_VERSION,
        "architecture": dataclasses.asdict(model.architecture),
        "origin": model.origin,
        **model.tokenizer.to_json(),
    }
    make_folder(folder)
    weights_draft = write_draft(folder / WEIGHTS, safetensors.numpy.save(model.tensors, {"sha256": model.checksum}))
    config_draft = write_draft(folder / CONFIG, json.dumps(config, indent=1).encode() + b"\n")
    if not _holds_same_kind(folder, Config.model_validate(config)):
        (folder / CONFIG).unlink(missing_ok=True)
    weights_draft.replace(folder / WEIGHTS)
    config_draft.replace(folder / CONFIG)


def _holds_same_kind(folder: Path, config: Config) -> bool:
    try:
        return _read_config(folder).model_copy(update={"origin": config.origin}) == config
    except (OSError, ValidationError, LetterpressError):
        return False
