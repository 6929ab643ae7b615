"""From a model's files to a `Model` whose tensors are converted one at a time, when they are asked for."""

import dataclasses
import hashlib
import re
from functools import partial
from typing import Any

import numpy as np

from letterpress.model.config import Architecture
from letterpress.model.errors import DoesNotFit, LetterpressError
from letterpress.model.importing.hugging_face.architectures import Translation, translate
from letterpress.model.importing.hugging_face.files import FolderFiles
from letterpress.model.importing.hugging_face.tokenizer import listed_ends, read_tokenizer
from letterpress.model.storage.folder import cause_of
from letterpress.model.storage.model import Defaults, Model
from letterpress.model.storage.tensors import LazyTensors
from letterpress.model.window import largest_stride

CONSTANTS = re.compile(r"\.(attn\.bias|attn\.masked_bias|inv_freq)$")  # old checkpoints keep what the config implies


def read_hugging_face(files: FolderFiles, window: int | None = None) -> Model:
    try:
        return _convert(files, window)
    except DoesNotFit as error:
        raise DoesNotFit(f"cannot read the model {files.name}: {error.cause}") from error
    except Exception as error:  # files that are damaged, or half copied, can fail in any way
        raise LetterpressError(f"cannot read the model {files.name}: {cause_of(error)}") from error


def _convert(files: FolderFiles, window: int | None) -> Model:
    config = files.json("config.json")
    if not config:
        raise LetterpressError("it has no config.json")
    translation = translate(config)
    recorded = translation.architecture
    if window and window > recorded.window:
        raise LetterpressError(f"--window is {window:,}, but this model's can be at most {recorded.window:,}")

    tokenizer = read_tokenizer(files, recorded.vocabulary_size, _end_tokens(files, config, translation))
    size = len(tokenizer.pieces)
    if size > recorded.vocabulary_size:
        raise LetterpressError(f"its tokenizer has {size:,} tokens, but its weights have {recorded.vocabulary_size:,}")

    weights = _Weights(files.tensors(), translation)
    architecture = dataclasses.replace(
        recorded, vocabulary_size=size, window=window or recorded.window, tied=weights.is_tied()
    )
    return Model(
        architecture,
        tokenizer,
        weights.as_ours(architecture),
        {"decisions": {"layout": f"{config['model_type']}, as recorded in {files.name}"}},
        name=files.name,
        # transformers has no loop past the window to match, and a stride of 1 would cost a whole window a token.
        defaults=Defaults(stride=largest_stride(architecture.window), sampler="multinomial"),
        verification="recorded_config",
        padding_ids=recorded.vocabulary_size - size,
    )


def _end_tokens(files: FolderFiles, config: dict[str, Any], translation: Translation) -> list[int]:
    ends = files.json("generation_config.json").get("eos_token_id")
    if ends is None:
        ends = config.get("eos_token_id", translation.default_end)
    return listed_ends(ends)


class _Weights:
    def __init__(self, stored: LazyTensors, translation: Translation) -> None:
        self._translation = translation
        # As in transformers, a head for another task is left out, such as the v_head of reinforcement learning.
        own_modules = {"transformer", "model", translation.block_prefix, *translation.layers.values()}
        self._stored = {
            name.removeprefix("transformer.").removeprefix("model."): read
            for name, read in stored.readers.items()
            if name.partition(".")[0] in own_modules and not CONSTANTS.search(name)
        }
        self._table, self._head = (self._sources(f"{layer}.weight")[0] for layer in ("token_table", "head"))

    def is_tied(self) -> bool:
        """A file may keep either of two tied matrices. As in transformers, two that differ are not tied."""
        if self._table in self._stored and self._head in self._stored:
            table, head = (hashlib.sha256(self._stored[name]().data).digest() for name in (self._table, self._head))
            return table == head
        return self._translation.architecture.tied

    def as_ours(self, architecture: Architecture) -> LazyTensors:
        shapes = architecture.tensor_shapes()
        if architecture.tied and self._head in self._stored:
            self._stored.setdefault(self._table, self._stored.pop(self._head))
        needed = {source for name in shapes for source in self._sources(name)}
        if missing := sorted(name for name in needed - self._stored.keys() if name.endswith(".weight")):
            raise LetterpressError(f"its weights lack {missing[0]}, which its config calls for")
        if extra := sorted(self._stored.keys() - needed):
            raise LetterpressError(f"its weights hold {extra[0]}, which has no place in the model of its config")
        return LazyTensors({name: partial(self._read, name, shape) for name, shape in shapes.items()})

    def _sources(self, name: str) -> list[str]:
        """Their names for one of our tensors."""
        *block, layer, kind = name.split(".")
        prefix = f"{self._translation.block_prefix}.{block[1]}." if block else ""
        return [f"{prefix}{theirs}.{kind}" for theirs in self._translation.layers[layer].split()]

    def _read(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        sources, recorded = self._sources(name), self._translation.architecture
        if sources[0] not in self._stored:  # one field of ours gives both attention and the MLP their biases
            return np.zeros(shape, np.float32)
        parts = [self._stored[source]() for source in sources]
        tensor = parts[0] if len(parts) == 1 else np.concatenate(parts)
        if tensor.dtype.kind != "f":
            raise LetterpressError(f"the tensor {sources[0]} is quantised; Letterpress reads plain floats")
        if not name.startswith("blocks."):
            is_table_of_tokens = name in ("token_table.weight", "head.weight")
            if is_table_of_tokens and len(tensor) != recorded.vocabulary_size:
                raise LetterpressError(f"{sources[0]} has {len(tensor):,} rows, which is not its config's vocab_size")
            tensor = tensor[: shape[0]] if tensor.ndim == 2 else tensor  # padding ids, or a shorter window
        elif self._translation.transposed:
            tensor = tensor.T
        tensor = np.ascontiguousarray(tensor, np.float32)
        if ".query_key_value." in name:
            tensor[: recorded.attention_width] *= self._translation.query_factor(int(name.split(".")[1]))
        return tensor
