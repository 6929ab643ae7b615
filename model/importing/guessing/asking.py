"""Asking for all that nothing decides, at once."""

from collections.abc import Mapping, Sequence
from typing import Any

from letterpress.model.errors import LetterpressError
from letterpress.model.importing.guessing.deciding import Verdict
from letterpress.model.importing.guessing.layouts import Layout
from letterpress.model.importing.vocabulary import Reading

NUMBERS = ("window", "norm_epsilon", "position_base")  # their options are only examples


class Undecided(LetterpressError):
    """Every open question, in one message that ends with the command to complete."""

    def __init__(self, questions: Mapping[str, Verdict], command: str, has_corpus: bool) -> None:
        names = [name.replace("_", " ") + (f" ({why})" if why else "") for name, (_, why, _) in questions.items()]
        ways = "letterpress.export" if has_corpus else "--corpus, or letterpress.export,"
        flags = " ".join(_flag_with_choices(name, verdict.open_options) for name, verdict in questions.items())
        super().__init__(
            f"nothing decides these settings: {', '.join(names)}. Use {ways} to find them out, or take them from "
            f"the model's code and run: {command} {flags}"
        )


def _flag_with_choices(name: str, options: Sequence[Any]) -> str:
    """In a form that fails if it is pasted before a choice is made."""
    if name == "lines":
        return "(--lines|--no-lines)"
    flag = "--" + name.replace("_", "-")
    if name in NUMBERS:
        return f"{flag} NUMBER"
    choices = ",".join(map(str, sorted(options) if name == "heads" else options))
    return f"{flag} {{{choices}}}"


def questions_without_corpus(candidates: list[Reading], layout: Layout, is_causal: bool) -> dict[str, Verdict]:
    """Those that a corpus would have answered, besides the settings."""
    questions = {}
    first = candidates[0].tokenizer
    looks_like_a_list = layout.may_read_lines or b" " not in first.pieces
    if len(candidates) > 1 and looks_like_a_list and (first.pieces[0] in (b"\n", b".") or 0 in first.special):
        questions["lines"] = Verdict(None, "whether token 0 starts and ends each sample")
    if not is_causal:
        reason = "torch's attention also needs a mask, and its input batch first"
        questions["causal"] = Verdict(None, reason, ("yes", "no"))
    return questions
