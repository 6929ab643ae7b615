"""Python's regular expressions in llguidance's spelling, which is Rust's.

llguidance does the parsing. This only respells the tokens that Rust would refuse or would read in another way.
"""

import functools
import re
import unicodedata
from collections.abc import Iterable, Iterator

from letterpress.model.sampling.grammar.errors import GrammarError

ESCAPE = r"\\(?:[NpPx]\{[\w =-]*\}|x\w\w|u\w{4}|U\w{8}|0[0-7]{,2}|[0-7]{3}|.)"
CLASS = r"\[\^?+\]?+(?:\\.|[^\]\\])*+\]?"
GROUP = r"\(\?(?:\#[^)]*+\)?|P<\w+>|[a-z-]*+[:)]|<?[=!]|P=|[>(])"
REPEAT = r"(?:[*+?]|\{(?:\d++,?\d*+|,\d*+)\})[?+]?"
TOKEN = re.compile(f"{ESCAPE}|{CLASS}|{GROUP}|(?P<repeat>{REPEAT})|.", re.DOTALL)
CLASS_ITEM = re.compile(f"({ESCAPE}|.)(?:-({ESCAPE}|.))?", re.DOTALL)
UNSUPPORTED = {
    "a lookahead or lookbehind": re.compile(r"\(\?<?[=!]"),
    "a backreference": re.compile(r"\\[1-9]|\(\?P=|\(\?\("),
    "an atomic group": re.compile(r"\(\?>"),
    "a possessive quantifier": re.compile(r"[*+?{].*\+"),
    r"\b or \B": re.compile(r"\\[bB]"),
}
ASCII = {"d": "0-9", "w": "0-9A-Za-z_", "s": r"\t-\r\x20"}
UNICODE = {"d": r"\p{Nd}", "w": r"\p{L}\p{N}_", "s": r"\p{White_Space}\x1c-\x1f"}
BEGINNINGS, ENDS = ("^", r"\A"), ("$", r"\Z", r"\z")
RECENT = 32  # patterns whose results are kept, since the same formats come again and again

# A group or a repeat weighs 1. A class weighs more if it covers much of Unicode, and most if its case is ignored too.
MAX_WEIGHT, UNICODE_CLASS_WEIGHT, FOLDED_CLASS_WEIGHT = 2000, 4, 50
UNICODE_CLASS = re.compile(r"\\[wWDpP]")
MAY_BE_WIDE = re.compile(r"\\[WDSpP]|-(?:\\[uUxN]|[^\x00-\u07ff])")


@functools.lru_cache(RECENT)
def respell(pattern: str, narrow: str = "d", shortest: bool = False) -> str:
    r"""Rust's spelling of a pattern. With `shortest`, everything repeats as few times as it may.

    `narrow` names those of \d, \w and \s on which readers disagree. They match only what does in ASCII and in Unicode.
    """
    parts = []
    for token, flags in _tokens(pattern):
        text = token[0]
        if token["repeat"]:
            least = {"*": "0", "?": "0", "+": "1"}.get(text[0]) or text[1:].rstrip("}?").split(",")[0] or "0"
            parts.append(f"{{{least}}}" if shortest else text.replace("{,", "{0,"))
        elif text[0] == "(":
            on, _, off = text[2:-1].partition("-") if text[-1] in ":)" else ("", "", "")
            on, off = re.sub("[aumx]", "", on), re.sub("[aumx]", "", off)
            changes = f"{on}-{off}".rstrip("-")
            parts.append(f"(?{changes}:" if text[-1] != ")" else f"(?{changes})" if changes else "")
        elif text in BEGINNINGS + ENDS:
            parts.append("^" if text in BEGINNINGS else "$")
        elif text in ")|.":
            parts.append(text)
        elif text[0] == "[":
            parts.append(_class(text, flags, narrow))
        else:
            parts.append(_atom(text, flags, narrow))
    return "".join(parts)


@functools.lru_cache(RECENT)
def weight_of(pattern: str) -> int:
    """A measure of the work that llguidance does on a pattern before it starts to count. Refuses too heavy a one."""
    weight = 0
    for token, flags in _tokens(pattern):
        text = token[0]
        if "i" in flags and len(text) > 1 and MAY_BE_WIDE.search(text):
            weight += FOLDED_CLASS_WEIGHT
        elif UNICODE_CLASS.search(text) and "a" not in flags:
            weight += UNICODE_CLASS_WEIGHT
        elif token["repeat"] or text[0] == "(":
            weight += 1
    if weight > MAX_WEIGHT:
        raise GrammarError(f"is too large: its groups, repeats and Unicode classes weigh over {MAX_WEIGHT:,}")
    return weight


def literals_and_classes(pattern: str) -> list[str]:
    """The distinct tokens of a pattern that each match one character."""
    texts = [token[0] for token, _ in _tokens(pattern) if not token["repeat"] and token[0][0] not in "()|"]
    return [text for text in dict.fromkeys(texts) if text not in BEGINNINGS + ENDS]


def class_of(ranges: Iterable[tuple[str, str]], is_negated: bool = False) -> str:
    """Rust's class for these pairs of a first and a last character."""
    return f"[{'^' * is_negated}{''.join([f'{_literal(first)}-{_literal(last)}' for first, last in ranges])}]"


def _tokens(pattern: str) -> Iterator[tuple[re.Match[str], set[str]]]:
    """Each token but the comments, with the flags that apply to it."""
    scopes: list[set[str]] = [set()]
    position = 0
    while token := TOKEN.match(pattern, position):
        text, position = token[0], token.end()
        if "x" in scopes[-1] and text == "#":
            position = (pattern + "\n").index("\n", position)
            continue
        if text.startswith("(?#") or ("x" in scopes[-1] and text in " \t\n\r\v\f"):
            continue
        if text == "\\":
            raise GrammarError("is not a valid regular expression: it ends with a backslash")
        for name, construct in UNSUPPORTED.items():
            if construct.fullmatch(text):
                raise GrammarError(f"has {name}, which is not supported")
        if text[0] == "(":
            on, _, off = text[2:-1].partition("-") if text[-1] in ":)" else ("", "", "")
            flags = scopes[-1] - set(off) - (set("au") if set(on) & set("au") else set()) | set(on)
            scopes[len(scopes) - text.endswith(")") :] = [flags]
        elif text == ")":
            scopes.pop()
            if not scopes:
                raise GrammarError("is not a valid regular expression: a ) closes no group")
        yield token, scopes[-1]
    if len(scopes) > 1:
        raise GrammarError("is not a valid regular expression: a ( is never closed")


def _class(text: str, flags: set[str], narrow: str) -> str:
    """Every literal is escaped, because Rust gives [, && and -- a meaning inside a class."""
    is_negated = text.startswith("[^")
    inside = text[1 + is_negated : -1]
    if not inside or not text.endswith("]"):
        raise GrammarError("is not a valid regular expression: a [ is never closed")
    items = []
    for low, high in CLASS_ITEM.findall(inside):
        ends = [_atom(r"\x08" if end == r"\b" else end, flags, narrow, is_negated) for end in (low, high) if end]
        items.append((r"\-" if any(end[0] == "[" for end in ends) else "-").join(ends))
    return f"[{'^' * is_negated}{''.join(items)}]"


def _atom(text: str, flags: set[str], narrow: str, is_negated: bool = False) -> str:
    """A literal or an escape. `is_negated` says that it stands in a class that begins with ^."""
    if len(text) == 1 or not (text[1].isascii() and text[1].isalnum()):
        return _literal(text[-1])
    kind = text[1].lower()
    if kind in ASCII:
        is_narrowed = kind in narrow and "u" not in flags and text[1].isupper() == is_negated
        return f"[{'^' * text[1].isupper()}{(ASCII if is_narrowed or 'a' in flags else UNICODE)[kind]}]"
    try:
        if text[1] == "N":
            return _literal(unicodedata.lookup(text[3:-1]))
        return _literal(chr(int(text[1:], 8))) if text[1].isdigit() else text
    except (KeyError, TypeError, ValueError):
        raise GrammarError(f"is not a valid regular expression: {text} is no character") from None


def _literal(character: str) -> str:
    return character if character.isascii() and character.isalnum() else rf"\x{{{ord(character):x}}}"
