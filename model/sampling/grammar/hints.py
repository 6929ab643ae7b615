"""The moves that the search for an ending tries first in JSON. They only make it shorter and quicker."""

import json
import math
from collections.abc import Iterable
from typing import Any

from letterpress.model.sampling.grammar.schema import CHOICES, PreparedSchema

MAX_HINTS = 512  # of each kind
MAX_ROUNDS = 8


def outside_strings(schema: PreparedSchema) -> list[str]:
    """Close what is open, or else write a short value, or else go for the object that takes the least text."""
    sizes = _min_sizes(schema)
    names, strings = [], []
    for node in sorted(schema.nodes, key=lambda node: sizes[id(node)]):
        names += [f"{_as_json(name)}:" for name in node.get("required", ())]
        for value in node.get("properties", {}).values():
            choices = value.get("enum") or [value.get("const")] if isinstance(value, dict) else []
            strings += sorted([_as_json(each) for each in choices if isinstance(each, str)], key=len)[:1]
    return ["}", "]", ",", ":", '""', "[]", "{}", "null", "true", *_some(names), *_some(strings), ".1"]


def inside_strings(examples: list[str]) -> list[str]:
    """Close the string, or else finish it as an example of one of the schema's patterns ends."""
    whole = [_as_json(example)[1:] for example in examples]
    parts = [_as_json(example[start:])[1:] for example in examples for start in range(1, min(len(example), MAX_HINTS))]
    return sorted(_some(['"', *whole, *parts]), key=len)


def _min_sizes(schema: PreparedSchema) -> dict[int, float]:
    """Roughly the length of each node's shortest JSON, by the node's id. It tells the way out of a recursion."""
    sizes = {id(node): math.inf for node in schema.nodes}

    def size_of(node: Any) -> float:
        return sizes.get(id(node), 1)

    for _ in range(MAX_ROUNDS):
        before = sizes.copy()
        for node in reversed(schema.nodes):
            parts = [
                len(str(name)) + size_of(node.get("properties", {}).get(name)) for name in node.get("required", ())
            ]
            parts += [min(map(size_of, node[keyword]), default=1) for keyword in CHOICES if keyword in node]
            parts += map(size_of, node.get("allOf", ()))
            parts += [size_of(schema.look_up(node["$ref"]))] if "$ref" in node else []
            parts += [size_of(node.get("items"))] if node.get("minItems") else []
            sizes[id(node)] = 1 + sum(parts)
        if sizes == before:
            break
    return sizes


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _some(hints: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(hints))[:MAX_HINTS]
