"""Convert another library's tokenizer, and check that the result splits text as the original does."""

import contextlib
import json
import operator
import random
from collections.abc import Callable
from functools import partial
from typing import Any

from letterpress.model.errors import DoesNotFit, LetterpressError
from letterpress.model.importing.foreign_tokenizers.from_sentencepiece import are_equally_likely, from_sentencepiece
from letterpress.model.importing.foreign_tokenizers.from_tiktoken import from_tiktoken
from letterpress.model.importing.hugging_face.tokenizer import from_transformers, listed_ends
from letterpress.model.tokenizers.chat import default_template
from letterpress.model.tokenizers.custom.codec import Codec
from letterpress.model.tokenizers.custom.tokenizer import CustomTokenizer
from letterpress.model.tokenizers.subwords import END_OF_TEXT, SubwordTokenizer, load_library, wrapping_tokens
from letterpress.model.tokenizers.words import from_definition

ORDINARY_TEXTS = (
    "The quick brown fox jumps over the lazy dog.",
    " Once upon a time, there was a little girl.  She didn't know; WE'LL see! ",
    'ROMEO:\nWho goes there?\n\n"Nobody," she said... (and left).\n',
    "In 1999 it cost $1,234.50, or 12345678 cents: 7% more.",
    "def add(a, b):\r\n\treturn a + b  \n  \n    # done  \n",
    "A naïve café in Zürich — “Привет”, 日本語 😀",
)
RANDOM_TEXTS, RANDOM_TEXT_TOKENS = 50, 8  # made of the vocabulary's own tokens, so they are in its language
END_ATTRIBUTES = ("eos_token_id", "eos_id", "eot_token")  # transformers', SentencePiece's and tiktoken's


def is_sentencepiece(vocabulary: Any) -> bool:
    return hasattr(vocabulary, "serialized_model_proto")


def convert(vocabulary: Any, size: int, model: Any) -> SubwordTokenizer | None:
    """The tokenizer for a `model` with `size` logits, or None if `vocabulary` is of no library that we know."""
    if hasattr(vocabulary, "backend_tokenizer"):
        ours = _converted(lambda: from_transformers(vocabulary, size, _generation_ends(model)), size)
        return _checked(ours, partial(vocabulary.encode, add_special_tokens=False))
    if hasattr(vocabulary, "token_byte_values"):
        ours = _converted(lambda: from_tiktoken(vocabulary), size)
        return _checked(ours, partial(vocabulary.encode, allowed_special="all"))
    if is_sentencepiece(vocabulary):
        ours = _converted(lambda: from_sentencepiece(vocabulary), size)
        encode = partial(vocabulary.encode, add_bos=False, add_eos=False, enable_sampling=False)
        return _checked(ours, encode, partial(are_equally_likely, vocabulary))
    if hasattr(vocabulary, "to_str"):  # a tokenizers.Tokenizer, which is run by its own library and needs no check
        return _converted(lambda: from_tokenizer_json(json.loads(vocabulary.to_str())), size)
    return None


def from_tokenizer_json(definition: dict[str, Any]) -> SubwordTokenizer:
    """With no other file to name an end token, it is the one that is put after every text, or else GPT-2's."""
    library = load_library(definition)
    start, end = wrapping_tokens(library)
    end = library.token_to_id(END_OF_TEXT) if end is None else end
    return from_definition(json.loads(library.to_str()), start, [] if end is None else [end])


def as_custom(vocabulary: Any, codec: Codec, model: Any) -> CustomTokenizer:
    """A vocabulary that is not converted keeps its end token and chat template, if it has them under usual names."""
    ends = _generation_ends(model) if hasattr(vocabulary, "eos_token_id") else []
    ends = [token for token in ends if token in range(codec.size)] or _named_ends(vocabulary, codec.size)
    named = getattr(vocabulary, "special_tokens_map", {})
    template = default_template(getattr(vocabulary, "chat_template", None), named)
    return CustomTokenizer(codec, ends, template)


def _named_ends(vocabulary: Any, size: int) -> list[int]:
    for name in END_ATTRIBUTES:
        with contextlib.suppress(AttributeError, KeyError):  # tiktoken raises KeyError if it has no end token
            value = getattr(vocabulary, name)
            if (token := value() if callable(value) else value) in range(size):
                return [token]
    return []


def _generation_ends(model: Any) -> list[int]:
    """The tokens at which a transformers model's `generate` stops."""
    config = getattr(model, "generation_config", None)
    return listed_ends(getattr(config, "eos_token_id", None))


def _converted(conversion: Callable[[], SubwordTokenizer], size: int) -> SubwordTokenizer:
    try:
        ours = conversion()
    except Exception as error:  # the other library's object can be in any state
        raise DoesNotFit(f"the vocabulary cannot be converted: {error}") from error
    if len(ours.pieces) > size:
        raise LetterpressError(
            f"the vocabulary has {len(ours.pieces):,} tokens, but the model has {size:,}; give its own vocabulary"
        )
    return ours


def _checked(
    ours: SubwordTokenizer, encode: Callable[[str], list[int]], agree: Callable[[Any, Any], bool] = operator.eq
) -> SubwordTokenizer:
    generator, tokens = random.Random(0), sorted(set(range(len(ours.pieces))) - ours.special)
    random_texts = [ours.decode(generator.choices(tokens, k=RANDOM_TEXT_TOKENS)) for _ in range(RANDOM_TEXTS)]
    for text in (*ORDINARY_TEXTS, f"the{ours.decode(ours.ends)}the", *random_texts):
        expected, found = _tokens_or_none(encode, text), _tokens_or_none(ours.encode, text)
        if not agree(expected, found):
            raise DoesNotFit(f"the vocabulary splits {text!r} into {expected}, and its conversion into {found}")
    return ours


def _tokens_or_none(encode: Callable[[str], list[int]], text: str) -> list[int] | None:
    try:
        return encode(text)
    except Exception:  # a vocabulary with no token for the unknown refuses words that it lacks
        return None
