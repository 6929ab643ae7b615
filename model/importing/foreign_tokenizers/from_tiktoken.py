"""A tiktoken.Encoding as a byte-level BPE."""

import json
import re
from typing import Any

from letterpress.model.importing.foreign_tokenizers.merges import merges_of
from letterpress.model.tokenizers.pieces import byte_alphabet
from letterpress.model.tokenizers.subwords import END_OF_TEXT, SubwordTokenizer


def from_tiktoken(encoding: Any) -> SubwordTokenizer:
    """A special token's name in a prompt is read as that token, as with tiktoken's allowed_special="all"."""
    from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers

    letter_of = {byte: letter for letter, byte in byte_alphabet().items()}
    plain = {
        encoding.encode_single_token(utf8): "".join(map(letter_of.__getitem__, utf8))
        for utf8 in encoding.token_byte_values()
    }
    special = {encoding.encode_single_token(name): name for name in sorted(encoding.special_tokens_set)}
    # A tokenizer.json has no gaps among its ids.
    special |= {token: f"<|unused_{token}|>" for token in set(range(encoding.n_vocab)) - plain.keys() - special.keys()}

    ids = {name: token for token, name in (plain | special).items()}
    library = Tokenizer(models.BPE(ids, merges_of([plain[token] for token in sorted(plain)]), ignore_merges=True))
    library.add_special_tokens([special[token] for token in sorted(special)])
    # tiktoken has no public name for its pattern. If this one goes, the conversion is refused.
    words = pre_tokenizers.Split(Regex(_in_oniguruma(encoding._pat_str)), "removed", invert=True)
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    library.pre_tokenizer, library.decoder = pre_tokenizers.Sequence([words, as_bytes]), decoders.ByteLevel()
    ends = [token for token, name in special.items() if name == END_OF_TEXT]
    return SubwordTokenizer(json.loads(library.to_str()), ends=ends)


def _in_oniguruma(pattern: str) -> str:
    """The tokenizers library's regular expressions take {1,3}+ for a repetition, and $ for the end of any line."""
    pattern = re.sub(r"(\{\d+,?\d*\})\+", r"\1", pattern)
    return re.sub(r"(?<!\\)\$(?=\||$)", r"\\z", pattern)
