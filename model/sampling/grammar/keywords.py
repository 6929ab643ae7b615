"""The keywords of one JSON schema that llguidance must not get as they stand."""

from fractions import Fraction
from typing import Any

from letterpress.model.sampling.grammar.errors import GrammarError
from letterpress.model.sampling.grammar.regex import respell, weight_of

type Schema = dict[str, Any]

MAX_ITEMS = 1000  # llguidance writes a rule for each
MAX_EXACT = 2**53 - 1  # llguidance holds numbers as floats
MARGIN, MARGIN_AT_ZERO = 1e-12, 1e-30  # inside an exclusive bound, since 0.99999999999999999 is read as 1

# llguidance's own formats allow the year 0, leap seconds and hosts that clients refuse. These are what all accept.
DATE = r"[1-9]\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
TIME = r"([01]\d|2[0-3]):[0-5]\d:[0-5]\dZ"
HOST = r"[a-z0-9]{1,30}\.[a-z]{2,6}"
EMAIL = rf"[a-z0-9]{{1,30}}(\.[a-z0-9]{{1,30}})?@{HOST}"
URI = rf"https?://(www\.)?{HOST}(/[\w.~-]{{0,20}}){{0,3}}"
FORMATS = {
    "date": DATE,
    "time": TIME,
    "date-time": f"{DATE}T{TIME}",
    "duration": r"P\d{1,3}[DW]|PT\d{1,4}[HMS]",
    "uuid": r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    **{
        f"uuid{n}": rf"[0-9a-f]{{8}}-[0-9a-f]{{4}}-{n}[0-9a-f]{{3}}-[89ab][0-9a-f]{{3}}-[0-9a-f]{{12}}"
        for n in "1345678"
    },
    **dict.fromkeys(["email", "idn-email"], EMAIL),
    **dict.fromkeys(["hostname", "idn-hostname"], HOST),
    **dict.fromkeys(["uri", "url", "iri", "uri-reference", "iri-reference", "uri-template"], URI),
    "json-pointer": r"(/\w*)*",
    "relative-json-pointer": r"\d(/\w*)*",
    "regex": r"[\w .]*",
}
ADDRESS_FORMATS = {"ipv4", "ipv6"}
LLGUIDANCE_FORMATS = {"date", "time", "date-time", "duration", "email", "hostname", "uuid", "uri", *ADDRESS_FORMATS}
NO_STRAY_DOTS = r"^(?!\.)(?!.*\.\.)"  # begins zod's pattern for an email, and the format says as much


def narrow_keywords(node: Schema) -> None:
    """Change a schema in place, apart from the schemas inside it."""
    for keyword in ("$id", "id"):  # every reference is a path from the root
        if isinstance(node.get(keyword), str):
            del node[keyword]
    if node.get("uniqueItems") is False:
        del node["uniqueItems"]
    if not isinstance(node.get("required", []), list):
        del node["required"]  # draft 3's flag
    _narrow_string(node)
    _narrow_number(node)
    if node.get("minItems", 0) > MAX_ITEMS:
        raise GrammarError(f"is too large: minItems is over {MAX_ITEMS:,}")
    if node.get("maxItems", 0) > MAX_ITEMS:
        node["maxItems"] = MAX_ITEMS
    if node.get("minProperties", 0) > len(node.get("required", ())) + 1:  # llguidance may repeat a name
        raise GrammarError("has a schema whose minProperties asks for several unnamed ones, which is not supported")
    if node.get("propertyNames") in (True, {}, {"type": "string"}):
        del node["propertyNames"]


def _narrow_string(node: Schema) -> None:
    """A format that JSON Schema does not define is only a note, as in a validator."""
    name = node.pop("format", None)
    if "pattern" in node and name == "email" and node["pattern"].startswith(NO_STRAY_DOTS):
        node["pattern"] = "^" + node["pattern"].removeprefix(NO_STRAY_DOTS)
    if name in FORMATS and not node.keys() & {"pattern", "enum", "const"}:
        node["pattern"] = f"^({FORMATS[name]})$"
    elif name in LLGUIDANCE_FORMATS:  # the wider ones leave room for the schema's own rules
        node["format"] = name
    if "pattern" in node:
        try:
            node["pattern"] = respell(node["pattern"], narrow="dws")
            weight_of(node["pattern"])
        except GrammarError as error:
            raise GrammarError(f"has a string whose pattern {error}") from None


def _narrow_number(node: Schema) -> None:
    step = node.get("multipleOf", 1)
    if Fraction(str(step)) != step:
        raise GrammarError(f"has a schema with multipleOf {step}, which is not supported since a float cannot hold it")
    for value in [node.get("const"), *node.get("enum", ())]:
        if isinstance(value, int) and abs(value) > MAX_EXACT:
            raise GrammarError(f"has a schema with the value {value}, which a float cannot hold")
    for inclusive, exclusive, inwards in (("minimum", "exclusiveMinimum", 1), ("maximum", "exclusiveMaximum", -1)):
        for keyword in node.keys() & {inclusive, exclusive}:
            bound = node[keyword]
            if isinstance(bound, bool):  # draft 4's flag
                continue
            if bound * inwards >= MAX_EXACT:
                raise GrammarError(f"has a schema with the {keyword} {bound}, which is beyond a float's whole numbers")
            if abs(bound) > MAX_EXACT:
                node[keyword] = -inwards * MAX_EXACT
            elif node.get("type") != "integer" and (keyword == exclusive or node.get(exclusive) is True):
                node[keyword] = bound + inwards * (abs(bound) * MARGIN or MARGIN_AT_ZERO)
