"""What transformers' tokenizer classes do to a tokenizer.json.

Three of them keep only the file's vocabulary and merges, and bring their own rules for splitting text.
Any other class takes the file as it is.
"""

from typing import Any

from letterpress.model.tokenizers.pieces import has_step
from letterpress.model.tokenizers.subwords import END_OF_TEXT

CLASS_OF_TYPE = {"gpt2": "GPT2Tokenizer", "qwen2": "Qwen2Tokenizer", "qwen3": "Qwen2Tokenizer"}
DEFAULT_TOKENS = {
    "GPT2Tokenizer": dict.fromkeys(("bos_token", "eos_token", "unk_token"), END_OF_TEXT),
    "Qwen2Tokenizer": dict.fromkeys(("eos_token", "unk_token", "pad_token"), END_OF_TEXT),
    "LlamaTokenizer": {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"},
}
QWEN2_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def class_with_own_rules(config: dict[str, Any], options: dict[str, Any], definition: dict[str, Any]) -> str | None:
    """The class that AutoTokenizer picks, if it is one of the three.

    A file of another kind than its class is taken as it is. The class would make nonsense of it.
    """
    kind = config.get("model_type", "")
    declared = None if kind == "qwen2" else options.get("tokenizer_class") or config.get("tokenizer_class")
    name = (declared or CLASS_OF_TYPE.get(kind, "")).removesuffix("Fast")
    is_of_its_kind = "merges" in definition["model"] and has_step(definition, "ByteLevel") != (name == "LlamaTokenizer")
    return name if name in DEFAULT_TOKENS and is_of_its_kind else None


def apply_rules(name: str, library: Any, options: dict[str, Any]) -> None:
    """Make the tokenizers.Tokenizer split text as that class does. `options` are tokenizer_config.json's."""
    from tokenizers import Regex, decoders, normalizers, pre_tokenizers

    is_llama, adds_space = name == "LlamaTokenizer", options.get("add_prefix_space")
    model = library.model
    model.unk_token, model.ignore_merges, model.byte_fallback, model.fuse_unk = None, False, is_llama, is_llama
    library.normalizer = normalizers.NFC() if name == "Qwen2Tokenizer" else None
    if is_llama:
        scheme = "never" if adds_space is False else "always" if options.get("legacy") else "first"
        library.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)
        library.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    elif name == "Qwen2Tokenizer":
        words = pre_tokenizers.Split(Regex(QWEN2_WORDS), "isolated")
        as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=bool(adds_space), use_regex=False)
        library.pre_tokenizer = pre_tokenizers.Sequence([words, as_bytes])
    else:
        library.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=bool(adds_space))
