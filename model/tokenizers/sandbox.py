"""Jinja's sandbox, which keeps a template from Python's objects, with limits on its steps and its values' sizes."""

import json
from collections.abc import Sized
from datetime import datetime
from functools import lru_cache
from typing import Any, NoReturn, cast

from jinja2 import Template, TemplateError, nodes, pass_context
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

BASE_ALLOWANCE = 100_000  # steps, and characters in a value, whatever the input
ALLOWANCE_PER_CHARACTER = 20
CHARACTERS_PER_STEP = 100
BUDGET = "the budget"  # a variable that no template can name
# Each can make a huge value in one step, and no chat needs it.
PADDING_CALLS = {"center", "ljust", "rjust", "zfill", "expandtabs", "to_bytes", "batch", "slice"}


class Budget:
    def __init__(self, input_size: int) -> None:
        self.largest = self._steps_left = BASE_ALLOWANCE + ALLOWANCE_PER_CHARACTER * input_size

    def spend(self, size: int) -> None:
        """One step that makes a value of this size."""
        self._steps_left -= 1 + size // CHARACTERS_PER_STEP
        if size > self.largest or self._steps_left < 0:
            raise TemplateError("it does far more work than a chat needs")


def render(source: str, variables: dict[str, Any], input_size: int) -> str:
    budget, parts, length = Budget(input_size), [], 0
    for part in _compile(source).generate(variables | {BUDGET: budget}):
        parts.append(part)
        length += len(part)
        if length > budget.largest:
            raise TemplateError("it writes far more than a chat needs")
    return "".join(parts)


@lru_cache(maxsize=16)
def _compile(source: str) -> Template:
    """With the options and helpers that transformers gives a template."""
    sandbox = _Sandbox(trim_blocks=True, lstrip_blocks=True, optimized=False, extensions=[loopcontrols, _Generation])
    sandbox.filters |= {"metered": _metered, "tojson": _to_json}
    del sandbox.globals["lipsum"]
    sandbox.globals |= {"raise_exception": _raise_exception, "strftime_now": _strftime_now}
    return sandbox.from_string(_Metering().visit(sandbox.parse(source)).set_environment(sandbox))


class _Generation(Extension):
    """{% generation %} marks the assistant's words for training. In a prompt it only writes its body."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(["*", "**"])

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        """These two are paid for before they are computed."""
        if operator == "**":
            context[BUDGET].spend(_size(left) * abs(int(right)))
        elif isinstance(left, Sized) != isinstance(right, Sized):
            repeated, count = (left, right) if isinstance(left, Sized) else (right, left)
            context[BUDGET].spend(len(repeated) * max(0, count))
        return super().call_binop(context, operator, left, right)


class _Metering(NodeTransformer):
    """Passes each value that a template computes, and each turn of a loop, through the `metered` filter."""

    def generic_visit(self, node: nodes.Node, *arguments: Any, **keywords: Any) -> nodes.Node:
        node = super().generic_visit(node)
        name = getattr(node, "attr", None) or getattr(node, "name", None)
        if isinstance(node, nodes.Getattr | nodes.Filter) and name in PADDING_CALLS:
            raise TemplateError(f"it uses {name}")
        if isinstance(node, nodes.For):
            node.test = _through_meter(node.test or nodes.Const(True))
        if isinstance(node, nodes.CallBlock):  # Jinja needs a bare call here, so the meter takes the block's text
            meter = cast(nodes.Filter, node.call)
            node.call, meter.node = cast(nodes.Call, meter.node), None
            return nodes.FilterBlock([node], meter, lineno=node.lineno)
        is_computed = isinstance(node, nodes.Concat | nodes.BinExpr | nodes.Filter | nodes.Call)
        return _through_meter(node) if is_computed else node


def _through_meter(value: nodes.Node) -> nodes.Filter:
    return nodes.Filter(value, "metered", [], [], None, None, lineno=value.lineno)


@pass_context
def _metered(context: Context, value: Any) -> Any:
    context[BUDGET].spend(_size(value))
    return value


def _size(value: Any) -> int:
    if isinstance(value, int):
        return value.bit_length()
    return len(value) if isinstance(value, str | list | tuple | dict) else 0


def _to_json(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    """Jinja's own escapes HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def _strftime_now(format: str) -> str:
    return datetime.now().strftime(format)


def _raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)
