"""Deciding the hidden settings: a flag, else the file's record, else the loss, else the layout's default, else ask."""

from collections.abc import Sequence
from typing import Any, NamedTuple, get_args

from letterpress.model.config import Activation, AttentionScale
from letterpress.model.errors import LetterpressError
from letterpress.model.importing.assembling import FusedOrder, Hidden
from letterpress.model.importing.evidence import CLEAR_LEAD, SMALL_LEAD, Evidence
from letterpress.model.importing.layouts import Layout
from letterpress.model.importing.recognising import Parts

FLAGS = ("heads", "activation", "attention_scale")
SMALLEST_HEAD, MOST_HEADS = 2, 32


class Question(NamedTuple):
    field: str  # of `Hidden`
    options: Sequence[Any]
    default: Any  # None if the layout has none
    lead: float  # that another option needs over the default


def questions(parts: Parts, layout: Layout, known: dict[str, Any]) -> list[Question]:
    width = len(parts.blocks[0].query_key_value.weight) // 3
    head_counts = [count for count in range(1, min(MOST_HEADS, width // SMALLEST_HEAD) + 1) if width % count == 0]
    asked = [
        Question("heads", head_counts or [1], layout.heads, SMALL_LEAD),
        Question("activation", get_args(Activation), layout.activation, SMALL_LEAD),
        Question("attention_scale", get_args(AttentionScale), layout.attention_scale, CLEAR_LEAD),
    ]
    if layout.is_loose:
        asked += [Question(field, (False, True), False, CLEAR_LEAD) for field in ("norms_swapped", "tokens_scaled")]
        asked += [Question("fused_order", get_args(FusedOrder), "query key value", CLEAR_LEAD)] * parts.fused
    return [question for question in asked if question.field not in known]


def first_guess(asked: list[Question], known: dict[str, Any]) -> Hidden:
    guess = {each.field: each.options[0] if each.default is None else each.default for each in asked}
    if "heads" in guess and not next(each.default for each in asked if each.field == "heads"):
        guess["heads"] = min(asked[0].options, key=lambda count: abs(count - 4))
    return Hidden(**guess | known)


def decide(
    asked: list[Question], hidden: Hidden, layout: Layout, evidence: Evidence | None
) -> tuple[Hidden, dict[str, str]]:
    """The settings, and the reason for each."""
    reasons = {}
    for question in asked:
        field, default = question.field, question.default
        options = {option: hidden._replace(**{field: option}) for option in question.options}
        if field == "attention_scale" and hidden.heads == 1:
            del options["width"]  # the same as head_size
            default = "head_size"
        left, figures = list(options), "no --corpus to check it"
        if evidence:
            left.sort(key=lambda option: evidence.loss(options[option]))
            figures = "loss " + ", ".join(f"{evidence.loss(options[option]):.4f} with {option}" for option in left[:4])
            best = options[left[0]]
            left = [
                option
                for option in left
                if not evidence.beats(best, options[option], question.lead if option == default else SMALL_LEAD)
            ]
            if default in left and evidence.loss(options[default]) - evidence.loss(best) > question.lead:
                default = None  # the evidence leans against it
        if default in left and len(left) > 1:
            choice, why = default, f"the default of {layout.name}" if layout.name != "unknown" else "the usual one"
        elif len(left) == 1:
            choice, why = left[0], "by loss"
        elif set(left) == {"gelu", "gelu_tanh"}:
            choice = "gelu_tanh" if evidence and evidence.reading.tokenizer.start is not None else "gelu"
            why = "a GELU by loss, and the usual one; the loss cannot tell the two apart, so see --activation"
        else:
            remedy = "" if evidence else "--corpus or "
            raise LetterpressError(
                f"the checkpoint does not record its {field.replace('_', ' ')}, which may be any of "
                f"{', '.join(map(str, left))} ({figures}); give {remedy}--{field.replace('_', '-')}"
                if field in FLAGS
                else f"the loss cannot tell this model's {field.replace('_', ' ')} ({figures}); give a longer --corpus"
            )
        hidden = options[choice]
        if field in FLAGS or choice != question.default:
            reasons[field] = f"{why} ({figures})"
    return hidden, reasons


def lowest_loss(asked: list[Question], hidden: Hidden, evidence: Evidence) -> Hidden:
    """One setting at a time until none moves. A matrix that is fused head by head shows only with the right count."""
    fields = {question.field: question.options for question in asked}
    moves = [[{field: option} for option in options] for field, options in fields.items()]
    if "fused_order" in fields and "heads" in fields:
        moves.insert(1, [{"heads": count, "fused_order": "head by head"} for count in fields["heads"]])
    before = None
    while hidden != before:
        before = hidden
        for changes in moves:
            best = min((hidden._replace(**change) for change in changes), key=evidence.loss)
            if evidence.beats(best, hidden, SMALL_LEAD):
                hidden = best
    return hidden
