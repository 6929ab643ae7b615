"""A pattern in Python's syntax, rewritten for outlines-core.

Its own syntax is Rust's, which reads some of the same text differently. So Python parses the pattern, and says which
characters each class holds. Only the model's characters count, which keeps the automaton small.
"""

import re
from array import array
from bisect import bisect_right
from itertools import starmap
from re import _parser  # type: ignore[attr-defined]
from typing import Any

from letterpress.model.sampling.patterns.protocol import PatternError

MARKER = "\U0010ffff"  # a noncharacter, in no alphabet

CATEGORIES = {"DIGIT": r"\d", "NOT_DIGIT": r"\D", "SPACE": r"\s", "NOT_SPACE": r"\S", "WORD": r"\w", "NOT_WORD": r"\W"}
UNSUPPORTED = {
    "ASSERT": "a lookahead or lookbehind",
    "ASSERT_NOT": "a lookahead or lookbehind",
    "GROUPREF": "a backreference",
    "GROUPREF_EXISTS": "a conditional group",
    "ATOMIC_GROUP": "an atomic group",
    "POSSESSIVE_REPEAT": "a possessive quantifier",
}


def alphabet_of(pieces: list[bytes]) -> str:
    """The characters that the pieces can write, in order. With parts of characters among them, that is all."""
    try:
        return "".join(sorted(set("".join([piece.decode() for piece in pieces])) - {MARKER}))
    except UnicodeDecodeError:
        code_points = array("I", range(0xD800)) + array("I", range(0xE000, ord(MARKER)))
        return code_points.tobytes().decode("utf-32")


def lengths_of(pattern: str) -> tuple[int, int]:
    """The least and the most characters in a match."""
    return _parser.parse(pattern).getwidth()


class Translator:
    """Its results mean the same in both syntaxes. None stands for a pattern that nothing matches."""

    def __init__(self, segments: list[str]) -> None:
        """`segments` are stretches of an alphabet. No range in a result crosses from one to the next."""
        self._segments = segments
        self._classes: dict[tuple[str, int], str | None] = {}
        self.range_ends: set[str] = set()  # in all results
        self.lacking: list[str] = []  # letters and classes of which the alphabet has none

    def translate(self, pattern: str) -> str | None:
        try:
            tree = _parser.parse(pattern)
        except (re.error, OverflowError, ValueError) as error:
            raise PatternError(f"is not a valid regular expression: {error}") from None
        return self._sequence(tree, tree.state.flags, first=True, last=True)

    def _sequence(self, nodes: Any, flags: int, first: bool, last: bool) -> str | None:
        """`first` and `last` say that no letter can come before it, or after it."""
        wide = [index for index, (kind, _) in enumerate(nodes) if kind.name != "AT"] or [len(nodes), -1]
        parts = [
            self._node(kind.name, value, flags, first and index <= wide[0], last and index >= wide[-1])
            for index, (kind, value) in enumerate(nodes)
        ]
        return None if None in parts else "".join(filter(None, parts))

    def _node(self, kind: str, value: Any, flags: int, first: bool, last: bool) -> str | None:
        match kind:
            case "LITERAL":
                return self._class([(_parser.LITERAL, value)], flags)
            case "NOT_LITERAL":
                return self._class([(_parser.NEGATE, None), (_parser.LITERAL, value)], flags)
            case "ANY":
                return self._characters(".", flags, highest=MARKER)
            case "IN":
                return self._class(value, flags)
            case "BRANCH":
                branches = [self._sequence(branch, flags, first, last) for branch in value[1]]
                possible = [branch for branch in branches if branch is not None]
                return f"(?:{'|'.join(possible)})" if possible else None
            case "SUBPATTERN":
                _, flags_on, flags_off, nodes = value
                if flags_on & _parser.TYPE_FLAGS:  # ASCII and UNICODE replace each other
                    flags &= ~_parser.TYPE_FLAGS
                return self._sequence(nodes, (flags | flags_on) & ~flags_off, first, last)
            case "MAX_REPEAT" | "MIN_REPEAT":  # for a whole match, it makes no difference
                least, most, nodes = value
                body = self._sequence(nodes, flags, first and most <= 1, last and most <= 1)
                if body is None:
                    return None if least else ""
                return f"(?:{body}){{{least},{'' if most == _parser.MAXREPEAT else most}}}"
            case "AT":
                if "BOUNDARY" in value.name:
                    raise PatternError(r"has \b or \B, which is not supported")
                if not (first if "BEGINNING" in value.name else last):
                    raise PatternError("has ^ or $ away from its ends, which is not supported")
                return ""
            case "FAILURE":
                return None
        raise PatternError(f"has {UNSUPPORTED.get(kind, kind)}, which is not supported")

    def _class(self, items: list[tuple[Any, Any]], flags: int) -> str | None:
        source, highest = "", MARKER if flags & re.IGNORECASE else ""
        for kind, value in items:
            if kind.name in ("LITERAL", "RANGE"):
                ends = [chr(value)] if kind.name == "LITERAL" else list(map(chr, value))
                source += "-".join(map(re.escape, ends))
                highest = max(highest, *ends)
            else:
                source += "^" if kind.name == "NEGATE" else CATEGORIES[value.name.removeprefix("CATEGORY_")]
                highest = MARKER
        is_literal = len(items) == 1 and items[0][0].name == "LITERAL"
        return self._characters(source if is_literal else f"[{source}]", flags, highest)

    def _characters(self, source: str, flags: int, highest: str) -> str | None:
        """The characters that one class matches, as plain ranges. The search ends after `highest`."""
        if (source, flags) not in self._classes:
            finder = re.compile(f"{source}+", flags & (re.ASCII | re.IGNORECASE | re.DOTALL))
            ranges = [
                (segment[run.start()], segment[run.end() - 1])
                for segment in self._segments
                for run in finder.finditer(segment, 0, bisect_right(segment, highest))
            ]
            self.range_ends.update(*ranges)
            self._classes[source, flags] = f"[{''.join(starmap(_range, ranges))}]" if ranges else None
            if not ranges:
                self.lacking.append(repr(source if source.startswith("[") else source[-1]))
        return self._classes[source, flags]


def _range(low: str, high: str) -> str:
    return rf"\U{ord(low):08x}" if low == high else rf"\U{ord(low):08x}-\U{ord(high):08x}"
