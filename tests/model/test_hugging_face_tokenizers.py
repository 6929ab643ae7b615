"""A Hugging Face folder's tokens, chat prompt and end token, against transformers over generated texts."""

import json
from pathlib import Path

import pytest
import transformers
from tokenizers import normalizers, pre_tokenizers

from letterpress.model.errors import LetterpressError
from letterpress.model.importing.hugging_face.files import FolderFiles
from letterpress.model.importing.hugging_face.tokenizer import read_tokenizer
from letterpress.model.locating import open_model
from letterpress.model.tokenizers.spelling import UnknownLetters
from letterpress.model.tokenizers.words import from_definition
from tests.model.vocabularies import byte_level, chat_tokens, generated_texts, llama_2

NAMES = ["<s>", "</s>", "<|endoftext|>", "<image>", "<turn>"]
TEXTS = ["the</s>the", " the", "the end the", *generated_texts(150, NAMES)]
TEMPLATE = "{{ bos_token }}{% for m in messages %}[{{ m.role }}] {{ m.content }}{{ eos_token }}{% endfor %}"
STYLES = {
    "byte-level": byte_level,
    "byte-level with own steps": lambda: byte_level(
        normalizer=normalizers.Lowercase(),
        pre_tokenizer=pre_tokenizers.Sequence([pre_tokenizers.Digits(True), pre_tokenizers.ByteLevel()]),
    ),
    "llama 2": llama_2,
    "metaspace": lambda: llama_2("always"),
    "metaspace with no prefix": lambda: llama_2("never"),
}
LLAMA, PLAIN = {"tokenizer_class": "LlamaTokenizer"}, {"tokenizer_class": "PreTrainedTokenizerFast"}
STRIPPING_END = {"content": "</s>", "lstrip": True, "rstrip": True, "normalized": False, "special": True}


def both(library, kind, options):
    library.save("tokenizer.json")
    Path("config.json").write_text(json.dumps({"model_type": kind, "bos_token_id": 0, "eos_token_id": 0}))
    Path("tokenizer_config.json").write_text(json.dumps({"chat_template": TEMPLATE} | options))
    return read_tokenizer(FolderFiles(Path()), 1000), transformers.AutoTokenizer.from_pretrained(Path.cwd())


def assert_same_chats(ours, theirs, texts=TEXTS[:30]):
    for system, user, assistant in zip(texts[::3], texts[1::3], texts[2::3], strict=True):
        turns = {"system": system, "user": user, "assistant": assistant}
        messages = [{"role": role, "content": turns[role]} for role in (*turns, "user")]
        assert (
            chat_tokens(ours, messages) == theirs.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        )


def assert_same_tokens(ours, theirs, texts=TEXTS):
    start = [] if ours.start is None else [ours.start]
    assert {text: start + ours.encode(text) for text in texts} == {text: theirs.encode(text) for text in texts}


@pytest.mark.parametrize(
    ("style", "kind", "options"),
    [
        ("byte-level", "gpt2", {}),
        ("byte-level", "gpt2", {"add_prefix_space": True, "bos_token": None}),
        ("byte-level", "llama", PLAIN | {"add_prefix_space": True, "eos_token": "<|endoftext|>"}),
        ("byte-level", "llama", LLAMA | {"eos_token": "<|endoftext|>"}),
        ("byte-level", "qwen2", PLAIN),
        ("byte-level", "qwen3", {"additional_special_tokens": ["<turn>"], "extra_special_tokens": {}}),
        ("byte-level with own steps", "gpt2", {}),
        ("byte-level with own steps", "gpt2", PLAIN | {"eos_token": "</s>"}),
        ("byte-level with own steps", "llama", {"tokenizer_class": "GPT2Tokenizer"}),
        ("byte-level with own steps", "qwen3", {"tokenizer_class": "Qwen2Tokenizer"}),
        ("llama 2", "llama", {"eos_token": "</s>"}),
        ("llama 2", "llama", LLAMA),
        ("llama 2", "llama", LLAMA | {"legacy": False}),
        ("llama 2", "llama", LLAMA | {"legacy": True}),
        ("llama 2", "llama", LLAMA | {"legacy": None, "add_prefix_space": None}),
        ("llama 2", "llama", LLAMA | {"added_tokens_decoder": {"2": STRIPPING_END}}),
        ("llama 2", "gpt2", {"tokenizer_class": "LlamaTokenizerFast", "extra_special_tokens": ["<turn>"]}),
        ("metaspace", "llama", LLAMA | {"add_prefix_space": False}),
        ("metaspace", "llama", PLAIN | {"add_prefix_space": False, "eos_token": "</s>"}),
        ("metaspace with no prefix", "llama", LLAMA),
        ("metaspace with no prefix", "llama", PLAIN | {"eos_token": "</s>"}),
    ],
)
def test_tokens_text_prompt_and_end(style, kind, options):
    ours, theirs = both(STYLES[style](), kind, options)
    assert_same_tokens(ours, theirs)
    assert_same_chats(ours, theirs)
    assert ours.ends == (theirs.eos_token_id,)
    prompt = ours.encode("the")
    for tokens in map(ours.encode, TEXTS):
        assert theirs.decode(prompt) + ours.decode(tokens) == theirs.decode(prompt + tokens)


@pytest.mark.hub
@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_real_tokenizers(name):
    ours, theirs = open_model(name).tokenizer, transformers.AutoTokenizer.from_pretrained(name)
    assert_same_tokens(ours, theirs, generated_texts(2000, [*NAMES, "<|im_end|>"]))
    if theirs.chat_template:
        assert_same_chats(ours, theirs)


@pytest.mark.parametrize(
    "template",
    [
        """{% set last = 'none' %}{% for m in messages %}
            {%- generation %}{{ loop.index }}{% set last = m.role %}{{ m.content }}{% endgeneration -%}
            {{ last }}
        {% endfor %}""",
        """{% macro turn(role) %}<{{ role }}>{{ caller(role | upper) }}</{{ role }}>{% endmacro %}
        {% for m in messages %}{% call(loud) turn(m.role) %}{{ loud }}: {{ m.content }}{% endcall %}{% endfor %}""",
        "{% if strftime_now is defined %}{{ strftime_now('%Y')[:2] }}{% else %}no date{% endif %}",
        "{{ image_token }}{{ messages[1].content }}{{ end_of_turn }}{{ pad_token is defined }}",
        "{{ messages | tojson(false, 1) }}{{ messages[0] | tojson(sort_keys=true) }}",
        [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": TEMPLATE}],
    ],
)
@pytest.mark.parametrize("style", ["byte-level", "llama 2"])
def test_chat_templates(style, template):
    names = {"image_token": "<image>", "extra_special_tokens": {"end_of_turn": "<turn>"}}
    ours, theirs = both(STYLES[style](), "llama", LLAMA | names | {"chat_template": template})
    assert_same_chats(ours, theirs)


def test_an_option_that_is_not_followed_is_refused():
    with pytest.raises(LetterpressError, match="split_special_tokens"):
        both(byte_level(), "gpt2", {"split_special_tokens": True})


@pytest.mark.parametrize("style", ["byte-level", "llama 2", "metaspace with no prefix"])
def test_offsets_are_the_tokens_places_in_the_text(style):
    ours, theirs = both(STYLES[style](), "llama", LLAMA | {"legacy": True, "add_prefix_space": "no" not in style})
    assert ours.puts_a_space_first == (style == "llama 2")
    for text in ("the end the", " the end", "the</s>the café"):
        encoded = theirs(text, add_special_tokens=False, return_offsets_mapping=True)
        assert ours.offsets(text, encoded.input_ids) == [start for start, _ in encoded.offset_mapping]


def test_a_byte_level_tokenizer_names_the_letters_that_it_lacks():
    library = byte_level(whole_alphabet=False)
    ours = from_definition(json.loads(library.to_str()), None, [])
    with pytest.raises(UnknownLetters, match="'7' at position 4, '😀' at position 5, '<' at position 7"):
        ours.spell("the 7😀 <")
    assert ours.spell("the Zebra<|endoftext|>").replaced == {"Z": "z"}
    for text in TEXTS:
        spelling = ours.spell(text, skip_unknown=True)
        assert library.decode(ours.encode(spelling.text), skip_special_tokens=False) == spelling.text
        survives = library.decode(library.encode(text).ids, skip_special_tokens=False) == text
        assert survives == (not spelling.replaced and not spelling.skipped)
