"""A JSON schema, made ready for llguidance.

llguidance compiles the schema. Each change here only narrows it: where llguidance would refuse what is common, would
allow JSON that validators refuse, or would take memory without limit.
"""

import json
import math
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from letterpress.model.sampling.grammar.errors import GrammarError
from letterpress.model.sampling.grammar.keywords import Schema, narrow_keywords
from letterpress.model.sampling.grammar.regex import weight_of

MAX_DEPTH = 100  # of schemas inside schemas, through references too
MAX_SIZE = 200_000  # schemas, once references are written out and combinations are multiplied out
MAX_TOTAL_WEIGHT, PAIR_WEIGHT = 10_000, 20  # of its patterns; llguidance compares patternProperties in pairs
OPTIONS = {"whitespace_flexible": False, "item_separator": ", ?", "key_separator": ": ?"}
TYPES = ["object", "array", "string", "number", "boolean", "null"]
CHOICES = ("anyOf", "oneOf")
HOLDING_SCHEMAS = {"items", "prefixItems", "additionalItems", "additionalProperties", "allOf", *CHOICES}
HOLDING_NAMED_SCHEMAS = {"properties", "patternProperties"}
ABOUT_PROPERTIES = {"required", "additionalProperties", "minProperties", "maxProperties", *HOLDING_NAMED_SCHEMAS}


class PreparedSchema:
    def __init__(self, text: str) -> None:
        self.root: Schema = json.loads(text)
        self.nodes: list[Schema] = []  # the root, and every schema that it leads to
        self._sizes: dict[int, int] = {}
        self._weight, self._combines_objects = 0, False
        try:
            self._visit(self.root, depth=0)
            for node in self.nodes:
                self._simplify_one_of(node)
        except (TypeError, ValueError, AttributeError, ArithmeticError) as error:
            raise GrammarError(f"has a malformed schema: {error}") from None
        self.root["x-guidance"] = OPTIONS

    @property
    def has_one_of(self) -> bool:
        return any("oneOf" in node for node in self.nodes)

    def forbid_unnamed_properties(self) -> None:
        """The model does not read the schema, so it would make up names. Combined objects need each other's."""
        for node in () if self._combines_objects else self.nodes:
            named = node.get("properties")
            if named and not node.keys() & {"patternProperties", "minProperties"}:
                others = node.get("additionalProperties", True)
                named |= {name: others for name in node.get("required", ()) if name not in named}
                node["additionalProperties"] = False

    def _visit(self, node: Any, depth: int) -> int:
        """Narrow a schema and those that it leads to, and return a bound on their size."""
        if isinstance(node, bool):
            return 1
        if not isinstance(node, dict):
            raise TypeError(f"{node!r} is not an object")
        if id(node) in self._sizes:
            return self._sizes[id(node)]
        if depth > MAX_DEPTH:
            raise GrammarError(f"is nested over {MAX_DEPTH} deep")
        self._sizes[id(node)] = 1  # for a reference to it from inside it
        self.nodes.append(node)
        narrow_keywords(node)

        names = list(node.get("patternProperties", ()))
        weight = sum(map(weight_of, [node.get("pattern", ""), *names])) + PAIR_WEIGHT * len(names) * (len(names) - 1)
        self._weight += weight
        if self._weight > MAX_TOTAL_WEIGHT:
            raise GrammarError(f"is too large: its patterns together weigh over {MAX_TOTAL_WEIGHT:,}")

        own, parts = 1 + max(node.get("minItems", 0), node.get("maxItems", 0), 0), []
        for keyword in node:
            sizes = [self._visit(child, depth + 1) for child in self._children(node, keyword)]
            if keyword in ("allOf", "$ref"):
                parts += sizes
            elif keyword in CHOICES:
                parts.append(sum(sizes))
            else:
                own += sum(sizes)
        self._combines_objects |= len(parts) + bool(node.keys() & ABOUT_PROPERTIES) > 1
        size = self._sizes[id(node)] = own * math.prod(parts) + len(node.get("enum", ())) + weight
        if size > MAX_SIZE:
            raise GrammarError(f"is too large: its references and combinations come to over {MAX_SIZE:,} schemas")
        return size

    def _children(self, node: Schema, keyword: str) -> Iterator[Any]:
        value = node[keyword]
        if keyword == "$ref":
            yield self.look_up(value)
        elif keyword in HOLDING_NAMED_SCHEMAS:
            yield from value.values()
        elif keyword in HOLDING_SCHEMAS:
            yield from value if isinstance(value, list) else [value]

    def look_up(self, reference: str) -> Any:
        document, *path = unquote(reference).split("/")
        found: Any = self.root if document == "#" else None
        try:
            for name in path:
                found = found[int(name) if isinstance(found, list) else name.replace("~1", "/").replace("~0", "~")]
        except (LookupError, TypeError, ValueError):
            found = None
        if found is None:
            raise GrammarError(f"has a schema with the $ref {reference!r}, which is not a path inside it")
        return found

    def _simplify_one_of(self, node: Schema) -> None:
        """llguidance takes oneOf if it can prove that the options exclude each other. It needs help with two cases."""
        options = node.get("oneOf", ())
        discriminator = node.pop("discriminator", None)  # llguidance takes no recursion with a keyword beside it
        tag = discriminator.get("propertyName") if isinstance(discriminator, dict) else None
        targets = [self._resolved(option) for option in options]
        tagged = [self._resolved(each.get("properties", {}).get(tag)) for each in targets] if tag else targets
        values = [[each["const"]] if "const" in each else each.get("enum", []) for each in tagged]
        flat = [value for some in values for value in some]
        are_plain = all(values) and not any(isinstance(value, dict | list) for value in flat)
        if options and "anyOf" not in node and are_plain and len(set(flat)) == len(flat):
            node["anyOf"] = node.pop("oneOf")
            for target in targets if tag else ():
                target["required"] = [*target.get("required", ()), tag]
                target.setdefault("type", "object")
        for option in node.get("oneOf", ()):
            if isinstance(option, dict) and "$ref" in option:
                option.setdefault("type", TYPES)  # it looks behind a reference only if a keyword stands beside it

    def _resolved(self, node: Any) -> Schema:
        target = self.look_up(node["$ref"]) if isinstance(node, dict) and "$ref" in node else node
        return target if isinstance(target, dict) else {}
