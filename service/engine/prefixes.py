"""How much of a cached text a new one may reuse.

Reuse is exact, but it shows in a reply's timing. If every matching token counted, a client could read another's
prompt by guessing it a letter at a time. So between requests, reuse ends at one of a few checkpoints.
"""

from collections.abc import Sequence

BLOCK = 32  # tokens
MAX_WORD_TOKENS = 16


def common_length(one: list[int], other: list[int]) -> int:
    """By bisection, since comparing slices is far faster than a loop in Python."""
    same, unsure = 0, min(len(one), len(other))
    if one[:unsure] == other[:unsure]:
        return unsure
    while unsure - same > 1:
        middle = (same + unsure) // 2
        if one[same:middle] == other[same:middle]:
            same = middle
        else:
            unsure = middle
    return same


def last_checkpoint(cached: list[int], prompt_length: int, common: int, pieces: Sequence[bytes]) -> int:
    """The most of `common` tokens that another request may reuse.

    That is whole blocks, or the cached text or its prompt, each with or without its last word. Those serve a
    keystroke, a backspace, a chat's next turn and a repeated prompt.
    """
    checkpoint = common - common % BLOCK
    for end in (len(cached), min(prompt_length, len(cached))):
        if end <= common:
            checkpoint = max(checkpoint, end)
        elif (word := _last_word_start(cached, end, pieces)) <= common:
            checkpoint = max(checkpoint, word)
    return checkpoint


def _last_word_start(tokens: list[int], end: int, pieces: Sequence[bytes]) -> int:
    earliest = max(end - MAX_WORD_TOKENS, 0)
    for at in range(end - 1, earliest, -1):
        if pieces[tokens[at]][:1].isspace():
            return at
    return earliest
