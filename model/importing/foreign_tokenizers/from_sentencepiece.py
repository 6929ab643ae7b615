"""A SentencePieceProcessor as a tokenizer.json with the same pieces and the same treatment of spaces."""

import json
import math
import re
from typing import Any

from letterpress.model.errors import LetterpressError
from letterpress.model.importing.foreign_tokenizers.merges import merges_of
from letterpress.model.importing.foreign_tokenizers.sentencepiece_settings import Settings, read_settings
from letterpress.model.tokenizers.subwords import SubwordTokenizer

# SentencePiece never reads <s> or <unk> from a text. With this before their names, neither does the conversion.
UNTYPED = "\0"
PRIVATE_USE = 0x10F000


def from_sentencepiece(processor: Any) -> SubwordTokenizer:
    from tokenizers import Regex, Tokenizer, pre_tokenizers

    settings = read_settings(processor.serialized_model_proto())
    tokens = range(processor.get_piece_size())
    special = [token for token in tokens if processor.is_control(token) or processor.is_unknown(token)]
    names = [(UNTYPED if token in special else "") + processor.id_to_piece(token) for token in tokens]

    library = Tokenizer(_model(processor, names, settings))
    library.add_special_tokens([names[token] for token in special])
    library.normalizer, library.decoder = _normalizer(settings), _decoder(processor, names)
    if symbols := settings.user_symbols:
        library.pre_tokenizer = pre_tokenizers.Split(Regex("|".join(map(re.escape, symbols))), "isolated")

    start = processor.bos_id() if processor.bos_id() in processor.encode("", out_type=int) else None
    ends = [processor.eos_id()] if processor.eos_id() >= 0 else []
    return SubwordTokenizer(json.loads(library.to_str()), start, ends)


def are_equally_likely(processor: Any, one: list[int], other: list[int]) -> bool:
    """Whether two splits of a text are the same, or tie, as l+ll and ll+l do.

    A unigram model settles a tie by the rounding of its float32 sums, which the tokenizers library does not repeat.
    """
    spellings = {"".join(map(processor.id_to_piece, split)) for split in (one, other)}
    scores = (sum(map(processor.get_score, split)) for split in (one, other))
    return len(spellings) == 1 and math.isclose(*scores, rel_tol=1e-6)


def _model(processor: Any, names: list[str], settings: Settings) -> Any:
    from tokenizers import models

    scores, unknown = list(map(processor.get_score, range(len(names)))), processor.unk_id()
    has_bytes = any(map(processor.is_byte, range(len(names))))
    if settings.model_type == "unigram":
        return models.Unigram(list(zip(names, scores, strict=True)), unknown, has_bytes)
    if settings.model_type == "word":
        raise LetterpressError("it is a SentencePiece model of whole words")
    ids = {name: token for token, name in enumerate(names)}
    merges = merges_of(sorted(names, key=lambda name: -scores[ids[name]]))
    options = {"byte_fallback": has_bytes, "fuse_unk": True, "ignore_merges": bool(settings.user_symbols)}
    return models.BPE(ids, merges, unk_token=names[unknown], **options)


def _normalizer(settings: Settings) -> Any:
    from tokenizers import Regex, normalizers

    steps: list[Any] = []
    if settings.character_map:
        mapping = normalizers.Precompiled(settings.character_map)
        # The map does not apply to the owner's symbols, such as a newline. A private-use character stands in for each.
        exempt = [symbol for symbol in settings.user_symbols if mapping.normalize_str(symbol) != symbol]
        pairs = [(symbol, chr(PRIVATE_USE + rank)) for rank, symbol in enumerate(exempt)]
        steps += [normalizers.Replace(symbol, stand_in) for symbol, stand_in in pairs]
        steps += [mapping, *(normalizers.Replace(stand_in, symbol) for symbol, stand_in in pairs)]
    if settings.removes_extra_spaces:
        steps += [normalizers.Replace(Regex(" {2,}"), " "), normalizers.Replace(Regex(r"\A | \z"), "")]
    if settings.adds_first_space:
        steps.append(normalizers.Prepend("▁"))
    return normalizers.Sequence([*steps, normalizers.Replace(" ", "▁")])


def _decoder(processor: Any, names: list[str]) -> Any:
    """SentencePiece writes nothing for a control token, and a mark of its own for an unknown one."""
    from tokenizers import Regex, decoders

    unknown = decoders.Replace(names[processor.unk_id()], processor.decode([processor.unk_id()]))
    control = decoders.Replace(Regex(r"\A\x00.+"), "")
    return decoders.Sequence([unknown, control, decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
