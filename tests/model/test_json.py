"""JSON schemas, against the jsonschema package and pydantic."""

import datetime
import ipaddress
import json
from typing import Annotated, Literal

import jsonschema
import pydantic
import pytest
import referencing
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from letterpress.model.sampling.distribution import token_mask
from letterpress.model.sampling.grammar.errors import GrammarError
from letterpress.model.storage.folder import read_model
from tests.harness import random_model
from tests.model.steered import BYTES, accepts, compile_for, generate, vocabulary
from tests.model.test_sampling import start

SIZE = len(BYTES.pieces)
STRING, INTEGER = {"type": "string"}, {"type": "integer"}
# The first has no wish to close anything, and the second likes JSON's punctuation.
BIASES = [token_mask(SIZE), token_mask(SIZE, bias=dict.fromkeys(b'"{}[],:', 10))]


@pytest.fixture(scope="module")
def backend(tmp_path_factory):
    letters = [chr(0x100 + token) for token in range(SIZE)]
    return start(read_model(random_model(tmp_path_factory.mktemp("bytes") / "model", letters)), "kernel")


def an_object(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def grammar_of(schema, **rules):
    return compile_for(BYTES, schema=json.dumps(schema), **rules)


def samples(backend, grammar, count=8):
    """Each must be closed, from the fewest tokens that are enough up to many."""
    for seed in range(count):
        utf8, result = generate(
            backend, BYTES, grammar, seed, grammar.shortest_json + 2 * seed**2, mask=BIASES[seed % 2]
        )
        assert result.ended, utf8
        yield utf8.decode()


def assert_valid(schema, texts):
    kind = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
    validator = kind(schema, format_checker=kind.FORMAT_CHECKER, registry=referencing.Registry())  # fetches nothing
    for text in texts:
        validator.validate(json.loads(text))


TREE = an_object(leaf={"type": "boolean"}, kids={"type": "array", "items": {"$ref": "#"}})
ZOD_EMAIL = r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"
ZOD_UUID = r"^([0-9a-fA-F]{8}-[0-9a-fA-F]{4}-[1-8][0-9a-fA-F]{3}-[89abAB][0-9a-fA-F]{3}-[0-9a-fA-F]{12})$"
ZOD_DATE = r"^(?:\d\d[2468][048]-02-29|\d{4}-(?:(?:0[13578]|1[02])-(?:0[1-9]|[12]\d|3[01])|02-(?:0[1-9]|1\d|2[0-8])))$"
DRAFT_4, DRAFT_7 = (f"http://json-schema.org/draft-0{number}/schema#" for number in (4, 7))
SERVED = {
    "any object": {"type": "object"},
    "tree": TREE,
    "escapes": an_object(**{'a"\\é': {"enum": ['x"', 1.5, None]}, "b": {}, "c": {"const": {'"': [True]}}}),
    "bounds": an_object(age=INTEGER | {"minimum": 0, "maximum": 2**63}, p={"type": "number", "exclusiveMinimum": 0}),
    "draft 4": {"$schema": DRAFT_4, "type": "number", "minimum": 1, "exclusiveMinimum": True, "maximum": 2},
    "enum and minimum": {"type": "integer", "enum": [1, 5, 9], "minimum": 4},
    "multiples": an_object(a=INTEGER | {"multipleOf": 100, "minimum": 1}, b={"type": "number", "multipleOf": 0.5}),
    "patterns": an_object(a=STRING | {"pattern": "^(a|b.)$"}, b=STRING | {"pattern": r"\d{3}-\W\S+"}),
    "pattern and length": STRING | {"pattern": "^[a-z]+@$", "minLength": 5, "maxLength": 8},
    "formats": an_object(**{name: STRING | {"format": name} for name in ("date", "date-time", "time", "uuid", "ipv6")}),
    "addresses": an_object(a=STRING | {"format": "email"}, b=STRING | {"format": "uri", "maxLength": 2083}),
    "made-up format": STRING | {"format": "colour"},
    "references": {
        "$defs": {"a/b": {"const": 1}},
        "properties": {"x": {"$ref": "#/$defs/a~1b"}},
        "required": ["x", "y"],
    },
    "few items": {"type": "array", "items": INTEGER, "minItems": 2, "maxItems": 10**9, "uniqueItems": False},
    "long string": STRING | {"maxLength": 2000},
    "20 strings": an_object(**{f"s{number}": STRING | {"maxLength": 100} for number in range(20)}),
    "50 optional": {"type": "object", "properties": {f"p{number}": STRING for number in range(50)}},
    "allOf": {"allOf": [{"type": "object", "properties": {name: STRING}, "required": [name]} for name in "ab"]},
    "closed allOf": {
        "allOf": [{"properties": {"a": STRING}, "additionalProperties": False}, {"properties": {"b": {}}}]
    },
    "oneOf values": {"oneOf": [{"const": 1, "title": "one"}, {"enum": [2, 3]}]},
    "oneOf types": {"$defs": {"a": an_object(a={})}, "oneOf": [{"$ref": "#/$defs/a"}, STRING, False]},
    "zod email": STRING | {"format": "email", "pattern": ZOD_EMAIL},
    "zod uuid": STRING | {"format": "uuid", "pattern": ZOD_UUID},
    "zod date": STRING | {"format": "date", "pattern": ZOD_DATE},
    "zod record": {"type": "object", "propertyNames": STRING, "additionalProperties": INTEGER},
    "zod tuple": {"type": "array", "prefixItems": [STRING, INTEGER], "items": {"type": "null"}},
    "zod tuple, draft 7": {"$schema": DRAFT_7, "type": "array", "items": [STRING, INTEGER], "minItems": 2},
    "its own options": {"x-guidance": {"item_separator": ";"}, "type": "array", "minItems": 2},
}


@pytest.mark.parametrize("name", SERVED)
def test_a_random_model_writes_valid_json_in_time(backend, name):
    assert_valid(SERVED[name], samples(backend, grammar_of(SERVED[name])))


def test_hundreds_of_required_properties_are_served():
    schema = an_object(**{f"p{number}": INTEGER for number in range(300)})
    assert_valid(schema, [grammar_of(schema).example])


class Cat(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"
    friends: list[Annotated["Cat | Dog", pydantic.Field(discriminator="kind")]]


class Dog(pydantic.BaseModel):
    kind: Literal["dog"] = "dog"


class Visit(pydantic.BaseModel, extra="forbid"):
    id: pydantic.UUID4
    length: datetime.timedelta
    address: ipaddress.IPv4Address
    when: datetime.datetime
    link: pydantic.HttpUrl
    pet: Cat | Dog = pydantic.Field(discriminator="kind")


def test_pydantic_reads_what_its_schema_gives(backend):
    visits = list(map(Visit.model_validate_json, samples(backend, grammar_of(Visit.model_json_schema()), count=12)))
    assert {visit.pet.kind for visit in visits} == {"cat", "dog"}


NAMES = st.sampled_from(["a", "ab", "b", 'é"'])
NUMBERS = st.sampled_from([-3, 0, 0.5, 1, 7, 120])
LEAVES = st.one_of(
    st.sampled_from([True, {"type": "null"}, {"type": ["boolean", "string"]}, {"$ref": "#"}]),
    st.fixed_dictionaries(
        {"type": st.sampled_from(["integer", "number"])},
        optional=dict.fromkeys(["minimum", "exclusiveMaximum"], NUMBERS) | {"multipleOf": st.sampled_from([2, 0.25])},
    ),
    st.fixed_dictionaries(
        {"type": st.just("string")},
        optional=dict.fromkeys(["minLength", "maxLength"], st.integers(0, 12))
        | {"pattern": st.sampled_from(["^a", r"\d$", r"^\w+$", r'["\\]', r"^\D\s"]), "format": st.just("date")},
    ),
    st.fixed_dictionaries({"enum": st.lists(NUMBERS | NAMES | st.just([]), min_size=1, max_size=3)}),
)


def containers(inner):
    some, counts = st.lists(inner, min_size=1, max_size=3), st.integers(0, 3)
    return st.one_of(
        st.fixed_dictionaries(
            {"type": st.just("object"), "properties": st.dictionaries(NAMES, inner, max_size=3)},
            optional={
                "required": st.lists(NAMES, max_size=2, unique=True),
                "additionalProperties": st.just(False) | inner,
                "patternProperties": st.fixed_dictionaries({"^a": inner}),
                "minProperties": counts,
            },
        ),
        st.fixed_dictionaries(
            {"type": st.just("array")},
            optional={"items": inner, "prefixItems": some, "minItems": counts, "maxItems": counts},
        ),
        st.dictionaries(st.sampled_from(["anyOf", "oneOf", "allOf"]), some, min_size=1, max_size=2),
    )


@settings(max_examples=100)
@given(st.recursive(LEAVES, containers, max_leaves=6))
def test_no_sample_breaks_its_schema(backend, inner):
    schema = {"type": "array", "items": inner, "minItems": 1}
    try:
        grammar = grammar_of(schema)
    except GrammarError:
        assume(False)
    assert_valid(schema, samples(backend, grammar, count=6))


@pytest.mark.parametrize(
    ("schema", "shortest"),
    [
        (an_object(name=STRING, city=STRING, job=STRING), '{"name":"","city":"","job":""}'),
        ({"type": "object", "properties": {"long": TREE, "z": {}}, "required": ["z"]}, '{"z":0}'),
        ({"anyOf": [an_object(a=STRING | {"minLength": 30}), an_object(b={"enum": ["a" * 20, "b"]})]}, '{"b":"b"}'),
        (an_object(a=STRING | {"pattern": "ab+c"}, b={"type": "number", "exclusiveMinimum": 0}), '{"a":"abc","b":1}'),
        ({"anyOf": [an_object(a={"$ref": "#"}), an_object(leaf={})]}, '{"leaf":0}'),
        (
            {"anyOf": [an_object(op={"const": "add"}, x={"$ref": "#"}, y={"$ref": "#"}), an_object(op={"const": "z"})]},
            '{"op":"z"}',
        ),
    ],
)
def test_json_closes_in_as_many_tokens_as_its_shortest_has_bytes(backend, schema, shortest):
    grammar = grammar_of(schema)
    assert len(grammar.example) == len(shortest)
    assert_valid(schema, [shortest, *samples(backend, grammar)])


def test_longer_tokens_count_when_closing(backend):
    grammar = grammar_of(an_object(a=STRING))
    assert grammar.shortest_json == 5  # {" a ": " "}
    assert list(json.loads(generate(backend, BYTES, grammar, 0, count=5)[0])) == ["a"]
    assert not generate(backend, BYTES, grammar, 0, count=4)[1].ended


@pytest.mark.parametrize(
    ("schema", "taken", "refused"),
    [
        (STRING | {"pattern": "^https://"}, '"https://example.org"', '"http://"'),
        (STRING | {"pattern": r"\.json$"}, '"a.b.json"', '"a.json.b"'),
        (STRING | {"pattern": r"^\d\w$"}, '"1a"', '"1é"'),
        ({"type": "number", "exclusiveMaximum": 1}, "0.95", "0." + "9" * 20),
        ({"type": "number", "exclusiveMinimum": 0}, "0.001", "0." + "0" * 400 + "1"),
        ({"properties": {"a": INTEGER, "b": TREE["properties"]["leaf"]}}, '{"a": 1, "b": true}', '{"a":1,"c":2}'),
        ({"type": "object"}, '{"a":[[[[{"b":{"c":[1.5,"x"]}}]]]]}', '{"a":  1}'),
        (SERVED["50 optional"], '{"p7":"a","p49":"b"}', '{"p49":"b","p7":"a"}'),
        (an_object(a={"type": "array", "items": STRING | {"format": "email"}}), '{"a":["x.y@z.org"]}', '{"a":["x"]}'),
    ],
)
def test_the_model_has_the_choices_that_the_schema_leaves(schema, taken, refused):
    grammar = grammar_of(schema)
    assert (accepts(BYTES, grammar, taken), accepts(BYTES, grammar, refused)) == (True, False)


def test_json_avoids_banned_strings_and_letters_that_the_model_lacks(backend):
    letters = vocabulary([*'{}":,abcé1', *[""] * (SIZE - 10)])
    schema = an_object(a={"enum": ["ax", "abc", "aé"]}, b=STRING | {"minLength": 2}, c={"type": ["null", "integer"]})
    grammar = compile_for(letters, schema=json.dumps(schema), banned=("bc", '""'))
    texts = [generate(backend, letters, grammar, seed, count=28 + seed)[0].decode() for seed in range(12)]
    assert_valid(schema, texts)
    assert not any("bc" in text or '""' in text for text in texts)


def doubling(depth):
    """Written out, it would hold 2**depth schemas."""
    inner = [{"type": "object", "$ref": f"#/$defs/{level + 1}"} for level in range(depth)]
    definitions = {str(level): an_object(a=each, b=each) for level, each in enumerate(inner)}
    return {"$defs": definitions | {str(depth): {}}, "$ref": "#/$defs/0"}


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"type": "object", "unevaluatedProperties": False}, "unevaluatedProperties"),
        ({"type": "array", "uniqueItems": True}, "uniqueItems"),
        ({"not": STRING}, '"not"'),
        ({"type": "number", "multipleOf": 0.1}, "multipleOf"),
        ({"type": "object", "minProperties": 2}, "minProperties"),
        ({"oneOf": [{"properties": {name: {}}, "required": [name], "type": "object"} for name in "ab"]}, "oneOf"),
        ({"const": 2**53 + 1}, "a float cannot hold"),
        (STRING | {"pattern": "("}, "whose pattern is not a valid"),
        (STRING | {"pattern": "(?!a)"}, "whose pattern has a lookahead"),
        ({"$ref": "other.json#/a"}, "not a path inside it"),
        ({"allOf": [STRING, {"type": "null"}]}, "no JSON"),
        ({"type": "integer", "minimum": 2, "maximum": 1}, "no JSON"),
        (an_object(again={"$ref": "#"}), "cannot be met"),
        ({"type": "text"}, "Invalid type: text"),
        ({"properties": {"a": 5}}, "malformed"),
        ({"type": "number", "minimum": "few"}, "malformed"),
        ({"type": "array", "minItems": 10**9}, "too large"),
        ({"patternProperties": {f"^{number}x": {} for number in range(900)}}, "too large"),
        (doubling(40), "too large"),
        (doubling(200), "nested over"),
    ],
)
def test_a_keyword_is_kept_or_refused_by_name(schema, cause):
    with pytest.raises(GrammarError, match=cause):
        grammar_of(schema)


ODD_STRINGS = ["#/items", "1/0", "\ud800", "\0"]
KEYWORDS = ["type", "properties", "required", "items", "anyOf", "oneOf", "$ref", "enum", "pattern", "minimum", "format"]
KEYWORDS += ["maxItems", "multipleOf", "discriminator", "const", "patternProperties"]
VALUES = ["object", "array", "string", "integer", "#", *ODD_STRINGS, 0, -2, 1e30, None, True]
NONSENSE = st.recursive(
    st.sampled_from(VALUES),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYWORDS + ODD_STRINGS), inner),
    max_leaves=6,
)


@settings(max_examples=200)
@given(st.dictionaries(st.sampled_from(KEYWORDS), NONSENSE, max_size=3))
def test_a_nonsensical_schema_gives_json_or_one_line(schema):
    try:
        json.loads(grammar_of(schema).example)
    except GrammarError as error:
        assert len(str(error).encode().splitlines()) == 1
