"""GPT-2 and its fine-tunes, from the Hugging Face hub or a folder in its format. Needs the `gpt2` extra."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from letterpress.model.config import NORM_EPSILON
from letterpress.model.errors import LetterpressError
from letterpress.model.importing.assembling import Hidden, assemble
from letterpress.model.importing.layouts import recorded_activation
from letterpress.model.importing.reading import check_is_real, read_checkpoint
from letterpress.model.importing.recognising import recognise
from letterpress.model.storage.folder import Model
from letterpress.model.tokenizers.subwords import MISSING_EXTRA, SubwordTokenizer

GPT2 = "openai-community/gpt2"
MOST_PADDING = 1024  # rows of the token table beyond the tokenizer's
REQUIRED = {"layer_norm_epsilon": NORM_EPSILON, "scale_attn_by_inverse_layer_idx": False, "add_cross_attention": False}

Fetch = Callable[[str], Path | None]  # a model's file by name, or None if it has none


def read_folder(folder: Path) -> Model:
    return _convert(folder.resolve().name, lambda name: folder / name if (folder / name).exists() else None)


def from_hub(repository: str) -> Model:
    return _convert(repository, _hub(repository))


def gpt2_tokenizer() -> SubwordTokenizer:
    return _tokenizer(GPT2, _hub(GPT2), None)


def _hub(repository: str) -> Fetch:
    """Files come from the hub's local cache once they are there, so later starts need no network."""
    try:
        import huggingface_hub as hub
    except ImportError:
        raise LetterpressError(MISSING_EXTRA) from None

    def fetch(name: str) -> Path | None:
        try:
            cached = hub.try_to_load_from_cache(repository, name)
            if cached is not None:
                return Path(cached) if isinstance(cached, str) else None
            return Path(hub.hf_hub_download(repository, name))
        except hub.errors.RemoteEntryNotFoundError:
            return None
        except Exception as error:
            cause = str(error).partition("\n")[0][:200]
            raise LetterpressError(
                f"{repository} is not a folder, and the Hugging Face hub did not give it: {cause}"
            ) from None

    return fetch


def _json(name: str, path: Path | None) -> Any:
    if path is None:
        raise LetterpressError(f"there is no {name}")
    check_is_real(path)
    try:
        return json.loads(path.read_bytes())
    except ValueError:
        raise LetterpressError(f"{name} is damaged; download it again") from None


def _convert(name: str, fetch: Fetch) -> Model:
    config = _json(f"config.json in {name}", fetch("config.json"))
    if config.get("model_type") != "gpt2":
        raise LetterpressError(
            f"{name} is a {config.get('model_type')} model; Letterpress serves the gpt2 architecture only"
        )
    for option, value in REQUIRED.items():
        if config.get(option, value) != value:
            raise LetterpressError(f"{name} sets {option} to {config[option]}, and Letterpress serves only {value}")
    activation = recorded_activation(list(config.items())) or "gelu_tanh"
    hidden = Hidden(
        config.get("n_head", 12), activation, "head_size" if config.get("scale_attn_weights", True) else "one"
    )
    tokenizer = _tokenizer(name, fetch, config.get("eos_token_id"))

    files = [fetch("model.safetensors")]
    if not files[0] and (index := fetch("model.safetensors.index.json")):
        files = [fetch(shard) for shard in sorted(set(_json(f"the index of {name}", index)["weight_map"].values()))]
    elif not files[0]:
        files = [fetch("pytorch_model.bin")]
    tensors = {}
    for file in files:
        if file is None:
            raise LetterpressError(f"{name} has neither a whole model.safetensors nor a pytorch_model.bin")
        tensors.update(read_checkpoint(file).tensors)

    parts, size = recognise(tensors), len(tokenizer.pieces)
    if not 0 <= len(parts.token_table) - size < MOST_PADDING:
        raise LetterpressError(
            f"the tokenizer of {name} has {size:,} tokens, but its weights have {len(parts.token_table):,}"
        )
    architecture, ours = assemble(parts, hidden, size, len(parts.position_table))
    return Model(architecture, tokenizer, ours, {"decisions": {"layout": f"GPT-2, as recorded in {name}"}}, name)


def _tokenizer(name: str, fetch: Fetch, end: int | None) -> SubwordTokenizer:
    if whole := fetch("tokenizer.json"):
        return SubwordTokenizer.from_definition(_json(f"tokenizer.json in {name}", whole), end)
    vocabulary, merges, added = fetch("vocab.json"), fetch("merges.txt"), fetch("added_tokens.json")
    if not vocabulary or not merges:
        raise LetterpressError(f"{name} has no tokenizer; save it there with tokenizer.save_pretrained")
    extra = _json(f"added_tokens.json in {name}", added) if added else {}
    return SubwordTokenizer.from_merges(vocabulary, merges, sorted(extra, key=extra.__getitem__), end)
