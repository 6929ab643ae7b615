"""Token healing: the model backs up over the prompt's last tokens, and its first token must cover them."""

from typing import NamedTuple

from letterpress.model.sampling.grammar.cursor import Cursor, Grammar
from letterpress.model.sampling.grammar.preparing import possible_tokens
from letterpress.model.tokenizers.base import Tokenizer


class Healed(NamedTuple):
    backed_up: int  # tokens of the prompt
    grammar: Grammar  # for the same texts after them


def heal(tokenizer: Tokenizer, prompt: list[int], grammar: Grammar, max_tokens: int) -> Healed | None:
    """Back up over the most tokens that together begin a longer one that the grammar allows, if any do."""
    not_text, vocabulary = {tokenizer.start, *tokenizer.ends, *tokenizer.special}, grammar.vocabulary
    endings = [b""]
    for token in reversed(prompt):
        if token in not_text or not tokenizer.pieces[token] or len(endings[-1]) >= vocabulary.max_piece_bytes:
            break
        endings.append(tokenizer.pieces[token] + endings[-1])
    for count in range(len(endings) - 1, 0, -1):
        if candidates := vocabulary.tokens_beginning(endings[count]):
            behind = grammar.changed(healed=len(endings[count]))
            tokens = possible_tokens(Cursor(behind, max_tokens), candidates, with_endings=1)
            if len(tokens) and vocabulary.pieces[tokens[-1]] != endings[count]:
                mask = vocabulary.mask_of(tokens)
                return Healed(count, behind.changed(mask=mask, healing_token=tokens[0], can_end=False))
    return None
