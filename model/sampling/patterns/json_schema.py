"""A pattern for the JSON that a schema allows.

outlines-core lays out objects, arrays and literals. It ignores some keywords and mistakes others, so the schema is
first rewritten into the part that it gets right, and a keyword that cannot be kept is refused by name.
"""

import json
import re
from typing import Any
from urllib.parse import unquote

from outlines_core.json_schema import build_regex_from_schema

from letterpress.model.sampling.patterns.numbers import BOUNDS, bounded_number
from letterpress.model.sampling.patterns.protocol import PatternError
from letterpress.model.sampling.patterns.regex import MARKER, Translator, lengths_of

Schema = dict[str, Any]

MOST_RECURSIONS = 3  # of a definition inside itself; a pattern cannot count brackets
FREE_DEPTH = 2  # of arrays and objects, in a value that may be anything
SCALARS = ["string", "number", "boolean", "null"]
NEEDS_ESCAPE = r'["\\\x00-\x1f]'
ANNOTATIONS = {"title", "description", "default", "examples", "deprecated", "$comment", "$defs", "definitions"}
UNSUPPORTED = (
    *("not", "if", "multipleOf", "uniqueItems", "contains", "patternProperties", "propertyNames"),
    *("minProperties", "maxProperties", "dependentRequired", "dependentSchemas", "dependencies", "$dynamicRef"),
)

DATE = r"[1-9]\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
TIME = r"([01]\d|2[0-3]):[0-5]\d:[0-5]\dZ"
HOST = r"[a-z0-9]{1,30}\.[a-z]{2,6}"
FORMATS = {
    "date": DATE,
    "time": TIME,
    "date-time": f"{DATE}T{TIME}",
    "uuid": r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    "email": rf"[a-z0-9]{{1,30}}(\.[a-z0-9]{{1,30}})?@{HOST}",
    "uri": rf"https?://(www\.)?{HOST}(/[\w.~-]{{0,20}}){{0,3}}",
}


def schema_to_pattern(text: str, alphabet: str) -> str:
    root = json.loads(text)
    rewriter = _Rewriter(root, alphabet)
    try:
        schema = rewriter.rewrite(root, references=())
        if schema is None:
            raise PatternError("has a schema that no JSON in this model's letters satisfies")
        pattern = build_regex_from_schema(json.dumps(schema))
        return re.sub(f'"{MARKER}([0-9]+)"', lambda place: rewriter.patterns[int(place[1])], pattern)
    except (ValueError, TypeError, AttributeError, LookupError, ArithmeticError) as error:
        raise PatternError(f"has a malformed schema: {error}") from None


class _Rewriter:
    """None stands for a schema that nothing satisfies. `references` are those that lead to a schema."""

    def __init__(self, root: Schema, alphabet: str) -> None:
        self._root = root
        self._inside_strings = Translator(re.split(NEEDS_ESCAPE, alphabet))
        self.patterns: list[str] = []  # of our own, for which placeholders stand in the schema

    def rewrite(self, schema: Schema | bool, references: tuple[str, ...]) -> Schema | None:
        if isinstance(schema, bool):
            return _anything(FREE_DEPTH) if schema else None
        if not isinstance(schema, dict):
            raise TypeError(f"{schema!r} is not an object")
        for keyword in UNSUPPORTED:
            if schema.get(keyword, False) is not False:
                raise PatternError(f"has a schema with {keyword}, which is not supported")

        if "$ref" in schema:
            reference = schema["$ref"]
            if references.count(reference) == MOST_RECURSIONS:
                return None
            return self.rewrite(_merged(schema, "$ref", self._look_up(reference)), (*references, reference))
        if "allOf" in schema:
            return self.rewrite(_merged(schema, "allOf", *schema["allOf"]), references)
        for keyword in ("anyOf", "oneOf"):
            if keyword in schema:
                return _any_of([self.rewrite(_merged(schema, keyword, each), references) for each in schema[keyword]])
        if "const" in schema:
            return self._literal(schema["const"])
        if "enum" in schema:
            return _any_of([self._literal(value) for value in schema["enum"]])

        kinds = schema.get("type", "object" if "properties" in schema else [*SCALARS, "array", "object"])
        return _any_of([self._of_type(kind, schema, references) for kind in _listed(kinds)])

    def _look_up(self, reference: str) -> Any:
        schema: Any = self._root
        document, *path = unquote(reference).split("/")
        try:
            for name in path:
                schema = schema[int(name) if isinstance(schema, list) else name.replace("~1", "/").replace("~0", "~")]
        except LookupError:
            schema = None
        if schema is None or document != "#":
            raise PatternError(f"has a schema with the $ref {reference!r}, which is not inside it")
        return schema

    def _of_type(self, kind: str, schema: Schema, references: tuple[str, ...]) -> Schema | None:
        match kind:
            case "object":
                return self._object(schema, references)
            case "array":
                return self._array(schema, references)
            case "string":
                return self._string(schema)
            case "integer" | "number" if schema.keys() & BOUNDS:
                return self._placeholder(bounded_number(schema, is_integer=kind == "integer"))
            case "integer" | "number" | "boolean" | "null":
                return {"type": kind}
        raise ValueError(f"{kind!r} is not a type")

    def _object(self, schema: Schema, references: tuple[str, ...]) -> Schema | None:
        required, others = schema.get("required", []), schema.get("additionalProperties", True)
        named = dict(schema.get("properties", {}))
        named |= {name: others for name in required if name not in named}
        if not named:
            values = self.rewrite(others, references)
            return {"type": "object", "additionalProperties": values} if values else {"const": {}}

        properties = {name: self.rewrite(each, references) for name, each in named.items()}
        if any(properties[name] is None for name in required):
            return None
        return {
            "type": "object",
            "properties": {_escaped(name): each for name, each in properties.items() if each},
            "required": list(map(_escaped, required)),
        }

    def _array(self, schema: Schema, references: tuple[str, ...]) -> Schema | None:
        least, most = _lengths(schema, "minItems", "maxItems")
        if "prefixItems" in schema:
            items = [self.rewrite(each, references) for each in schema["prefixItems"]]
            if not least <= len(items) <= most:
                raise PatternError("has a schema with more or fewer items than its prefixItems, which is not supported")
            return None if None in items else {"type": "array", "prefixItems": items}
        item = self.rewrite(schema.get("items", True), references)
        if least > most or item is None:
            return None if least else {"const": []}
        return {"type": "array", "items": item} | _only(schema, "minItems", "maxItems")

    def _string(self, schema: Schema) -> Schema | None:
        rules = _only(schema, "pattern", "format", "minLength", "maxLength")
        least, most = _lengths(schema, "minLength", "maxLength")
        if not rules.keys() & {"pattern", "format"}:
            return {"type": "string"} | rules if least <= most else None
        if "format" in rules and rules["format"] not in FORMATS:
            raise PatternError(f"has a string of the format {rules['format']!r}; there are {', '.join(FORMATS)}")
        pattern = rules["pattern"] if "pattern" in rules else FORMATS[rules["format"]]
        try:
            inside = self._inside_strings.translate(f"(?a){pattern}")  # in JSON Schema, \d and \w are ASCII
        except PatternError as error:
            raise PatternError(f"has a string whose pattern {error}") from None
        if inside is None:
            return None
        shortest, longest = lengths_of(inside)
        if shortest < least or longest > most or rules.keys() >= {"pattern", "format"}:
            raise PatternError(f"has a string with {' and '.join(rules)} together, which is not supported")
        return self._placeholder(f'"{inside}"')

    def _literal(self, value: Any) -> Schema | None:
        return self._placeholder(re.escape(json.dumps(value, ensure_ascii=False)))

    def _placeholder(self, pattern: str | None) -> Schema | None:
        if pattern is None:
            return None
        self.patterns.append(f"(?:{pattern})")
        return {"const": f"{MARKER}{len(self.patterns) - 1}"}


def _anything(depth: int) -> Schema:
    options: list[Schema] = [{"type": kind} for kind in SCALARS]
    if depth:
        inner = _anything(depth - 1)
        options += [{"type": "array", "items": inner}, {"type": "object", "additionalProperties": inner}]
    return {"anyOf": options}


def _any_of(options: list[Schema | None]) -> Schema | None:
    possible = [option for option in options if option is not None]
    return {"anyOf": possible} if len(possible) > 1 else next(iter(possible), None)


def _merged(schema: Schema, keyword: str, *parts: Schema | bool) -> Schema | bool:
    """The schema, with the parts' keywords in place of one of its own."""
    merged = {name: value for name, value in schema.items() if name != keyword}
    for part in parts:
        if part is False:
            return False
        for name, value in () if part is True else part.items():
            if merged.setdefault(name, value) != value and name not in ANNOTATIONS:
                raise PatternError(f"has a schema that gives {name} twice, through {keyword}, which is not supported")
    return merged


def _lengths(schema: Schema, least: str, most: str) -> tuple[float, float]:
    for name, length in _only(schema, least, most).items():
        if type(length) is not int or not 0 <= length < 2**32:
            raise ValueError(f"{name} must be a whole number below 2**32")
    return schema.get(least, 0), schema.get(most, float("inf"))


def _only(schema: Schema, *keywords: str) -> Schema:
    return {keyword: schema[keyword] for keyword in keywords if keyword in schema}


def _listed(kinds: str | list[str]) -> list[str]:
    return kinds if isinstance(kinds, list) else [kinds]


def _escaped(name: str) -> str:
    return json.dumps(name, ensure_ascii=False)[1:-1]
