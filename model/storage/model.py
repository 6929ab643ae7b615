"""Everything that a model folder holds."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from letterpress.model.config import LARGEST, Architecture, SamplerName
from letterpress.model.errors import LetterpressError
from letterpress.model.storage.fingerprint import fingerprint
from letterpress.model.storage.known_lines import KnownLines
from letterpress.model.storage.tensors import is_finite
from letterpress.model.tokenizers.base import Tokenizer
from letterpress.model.window import largest_stride

# Why an imported model is taken to compute what its owner's code does, the strongest reason first.
Verification = Literal["live_model", "recorded_config", "corpus", "known_layout", "flags"]


@dataclass(frozen=True)
class Defaults:
    """Request fields whose default belongs to the model."""

    stride: int = 1
    sampler: SamplerName = "cumulative"


@dataclass
class Model:
    architecture: Architecture
    tokenizer: Tokenizer
    # Float32, named as in `Architecture.tensor_shapes`. Each look-up may read the tensor from its file.
    tensors: Mapping[str, np.ndarray]
    origin: dict[str, Any] = field(default_factory=dict)
    name: str = ""
    defaults: Defaults = Defaults()
    verification: Verification | None = None  # None for a model that was trained here, and for format 1
    known_lines: KnownLines | None = None
    # Ids that the owner's logits have beyond the vocabulary. They are cut off, but torch.multinomial draws for them.
    padding_ids: int = 0
    checksum: str = field(init=False)  # SHA-256 of the tensors' bytes, in name order

    def __post_init__(self) -> None:
        shape = self.architecture
        if len(self.tokenizer.pieces) != shape.vocabulary_size:
            raise LetterpressError(
                f"the vocabulary has {len(self.tokenizer.pieces):,} tokens "
                f"and the weights have {shape.vocabulary_size:,}"
            )
        if not 1 <= self.defaults.stride <= largest_stride(shape.window):
            raise LetterpressError(f"the default stride must be from 1 to {largest_stride(shape.window):,}")
        if not 0 <= self.padding_ids <= LARGEST["vocabulary_size"]:
            raise LetterpressError(f"a model cannot have {self.padding_ids:,} padding ids")
        shapes, digest = shape.tensor_shapes(), hashlib.sha256()
        for name in sorted({*shapes, *self.tensors}):
            digest.update(self._checked_tensor(name, shapes.get(name)).data)
        self.checksum = digest.hexdigest()

    def _checked_tensor(self, name: str, shape: tuple[int, ...] | None) -> np.ndarray:
        tensor = self.tensors.get(name)
        if tensor is None or tensor.shape != shape or tensor.dtype != np.float32:
            raise LetterpressError(f"the tensor {name} does not fit the architecture")
        if not is_finite(tensor):
            raise LetterpressError(f"the tensor {name} holds NaN or infinity")
        return np.ascontiguousarray(tensor)

    @property
    def logits_width(self) -> int:
        """How many logits the owner's model gives."""
        return self.architecture.vocabulary_size + self.padding_ids

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two models that give the same text for the same request fields."""
        return fingerprint(self.checksum, self.architecture, self.tokenizer, self.padding_ids)
