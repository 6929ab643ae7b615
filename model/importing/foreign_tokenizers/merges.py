"""BPE merges for a library that keeps only a ranking of its tokens."""

from collections.abc import Sequence


def merges_of(ranked_tokens: Sequence[str]) -> list[tuple[str, str]]:
    """Such a library joins the two neighbours that make the best token. So every split of a token is a merge."""
    known = set(ranked_tokens)
    splits = ((token[:cut], token[cut:]) for token in ranked_tokens for cut in range(1, len(token)))
    return [(left, right) for left, right in splits if left in known and right in known]
